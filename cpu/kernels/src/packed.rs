//! Packed weights in this module's memory.
//!
//! A row has the planes of [`Packing`], with plainer bits: each word of the low or the high plane holds as many runs of
//! four weights as fit, in their order, with a byte for each weight. Four rows then take turns word by word. So a
//! vector holds the same word of each row of such a *quad*, and no product needs a sum across lanes. Up to three last
//! rows stay apart.

use core::arch::wasm32::*;

use holdfast_cpu_protocol::{BlockType, IQ4_LEVELS, Levels, MatrixPart, Packing, Scales};

use crate::dense::Block;
use crate::memory::Address;
use crate::simd::{ZERO, lanes, madd};

/// Kernels take an index of this list as a constant.
pub const PACKINGS: [Packing; 18] = {
    let mut all = [Packing::FP8; 18];
    (all[14], all[15], all[16]) = (Packing::Q4, Packing::Q6, Packing::Q8);
    let mut index = 0;
    while index < BlockType::ALL.len() {
        all[index] = Packing::keeping(BlockType::ALL[index]);
        index += 1;
    }
    all
};

/// The instance of a generic function for a packing.
#[macro_export]
macro_rules! for_packing {
    ($packing:expr, $function:ident) => {
        $crate::for_packing!($packing, $function, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17)
    };
    ($packing:expr, $function:ident, $($index:literal)*) => {
        [$($function::<$index>),*][$crate::packed::PACKINGS.iter().position(|known| *known == $packing).unwrap()]
    };
}

/// The bits of a weight that are in the low plane.
pub const fn low_bits(packing: Packing) -> u32 {
    if packing.bits == 1 { 0 } else { 1 << packing.bits.ilog2() }
}

/// Where a row's first word is, and the bytes from each of its words to the next.
pub fn place_of_row(part: &MatrixPart, row_words: usize, row: usize) -> (Address, usize) {
    let start = Address::from(part.at);
    match row < part.rows as usize & !3 {
        true => (start + (row & !3) * 4 * row_words + 4 * (row % 4), 16),
        false => (start + row * 4 * row_words, 4),
    }
}

/// Four rows of a packed matrix.
#[derive(Clone, Copy)]
pub struct Quad {
    at: Address,
    pub blocks: usize,
    /// Where the high, the scales and the groups plane start.
    planes: [usize; 3],
}

impl Quad {
    /// The rows from `4 * index`. The last ones of a part may have to be put together in `spare`, of four rows.
    pub fn new(part: &MatrixPart, packing: Packing, cols: usize, index: usize, spare: &mut [u32]) -> Self {
        let [high, scales, groups, row_words] = packing.planes(cols as u32).map(|word| word as usize);
        let (mut at, step) = place_of_row(part, row_words, 4 * index);
        if step == 4 {
            let rows: &[u32] = at.slice(part.rows as usize % 4 * row_words);
            for (place, word) in spare[..4 * row_words].iter_mut().enumerate() {
                *word = rows.get(place % 4 * row_words + place / 4).copied().unwrap_or(0);
            }
            at = Address::of(spare);
        }
        Self { at, blocks: cols / 32, planes: [high, scales, groups] }
    }

    #[inline(always)]
    fn word(self, index: usize) -> v128 {
        (self.at + 16 * index).load()
    }

    /// Run `run` of a block's eight: four weights of each row, as unsigned bytes.
    #[inline(always)]
    pub fn codes(self, packing: Packing, block: usize, run: usize) -> v128 {
        let field = |plane: usize, width: u32, target: u32| {
            let (start, from) = (self.at + 16 * (plane + block * width as usize), run as u32 * width);
            let word = (start + 16 * (from / 8) as usize).load();
            let moved =
                if from % 8 > target { u32x4_shr(word, from % 8 - target) } else { u32x4_shl(word, target - from % 8) };
            v128_and(moved, u8x16_splat((((1 << width) - 1) << target) as u8))
        };
        let low = low_bits(packing);
        let codes = match (low, packing.bits - low) {
            (0, high) => field(0, high, 0),
            (low, 0) => field(0, low, 0),
            (low, high) => v128_or(field(0, low, 0), field(self.planes[0], high, low)),
        };
        match packing.levels {
            Levels::NonLinear => i8x16_swizzle(v128_xor(bytemuck::cast(IQ4_LEVELS), u8x16_splat(128)), codes),
            _ => codes,
        }
    }

    /// For each half of a block, the scale and the offset that make its codes weights.
    #[inline(always)]
    pub fn scales(self, packing: Packing, block: usize) -> [[v128; 2]; 2] {
        let each = packing.blocks_a_scale_word() as usize;
        let word = self.word(self.planes[1] + block / each);
        let own = if each == 1 { word } else { u32x4_shr(word, (2 * block / each % 2 * 16) as u32) };
        let field =
            |from: u32, bits: u32| f32x4_convert_i32x4(v128_and(u32x4_shr(own, from), u32x4_splat((1 << bits) - 1)));
        let group = |half: u32| from_f16(u32x4_shr(self.word(self.planes[2] + block / 8), 16 * half));
        let centred = |scale: v128| {
            let [factor, zero] = match packing.levels {
                Levels::FromMinusOne => [(3 - packing.bits) as f32, 1.0],
                Levels::NonLinear => [1.0, 128.0],
                _ => [1.0, (1 << (packing.bits - 1)) as f32],
            };
            [f32x4_mul(scale, f32x4_splat(factor)), f32x4_mul(scale, f32x4_splat(-zero))]
        };
        let affine = |from: u32, bits: u32| {
            [f32x4_mul(group(0), field(from, bits)), f32x4_neg(f32x4_mul(group(1), field(from + bits, bits)))]
        };
        let signed = |from| centred(f32x4_mul(group(0), f32x4_sub(field(from, 8), f32x4_splat(128.0))));
        match packing.scales {
            Scales::Bf16 => [centred(u32x4_shl(own, 16)); 2],
            Scales::F16(_) => [centred(from_f16(own)); 2],
            Scales::F32 => [[own, ZERO]; 2],
            Scales::F16Affine => [[from_f16(own), from_f16(u32x4_shr(own, 16))]; 2],
            Scales::Affine => [affine(0, 8); 2],
            Scales::AffineHalves => [affine(0, 4), affine(8, 4)],
            Scales::Halves => [signed(0), signed(8)],
        }
    }
}

/// The f16 in the low half of each lane. Scales are often subnormal there, and some processors are slow on subnormal
/// f32, so none arises: of the readings as a normal and as a subnormal number, the right one is the lesser.
#[inline(always)]
fn from_f16(bits: v128) -> v128 {
    let normal = i32x4_add(u32x4_shr(u32x4_shl(bits, 17), 4), u32x4_splat(112 << 23));
    let subnormal = madd(normal, f32x4_splat(2.0), f32x4_splat(-1.0 / 16384.0));
    v128_or(f32x4_pmin(normal, subnormal), v128_and(u32x4_shl(bits, 16), u32x4_splat(1 << 31)))
}

/// Writes a quad's weights as four rows of f32.
pub fn unpack<const P: usize>(quad: Quad, rows: Block) {
    let packing = const { PACKINGS[P] };
    for block in 0..quad.blocks {
        let scales = quad.scales(packing, block).map(|half| half.map(lanes));
        for run in 0..8 {
            let (codes, [scale, offset]) = (quad.codes(packing, block, run), scales[run / 4]);
            let pairs = [u16x8_extend_low_u8x16(codes), u16x8_extend_high_u8x16(codes)];
            for row in 0..4 {
                let pair = pairs[row / 2];
                let codes = if row % 2 == 0 { u32x4_extend_low_u16x8(pair) } else { u32x4_extend_high_u16x8(pair) };
                let levels = if packing.levels == Levels::Fp8 { from_fp8(codes) } else { f32x4_convert_i32x4(codes) };
                let weights = madd(levels, f32x4_splat(scale[row]), f32x4_splat(offset[row]));
                (rows.row(row) + 128 * block + 16 * run).store(weights);
            }
        }
    }
}

/// E4M3 is a small f16, whose exponent has a bias that is less by 8.
#[inline(always)]
fn from_fp8(codes: v128) -> v128 {
    let sign = u32x4_shl(v128_and(codes, u32x4_splat(0x80)), 8);
    f32x4_mul(from_f16(v128_or(sign, u32x4_shl(v128_and(codes, u32x4_splat(0x7f)), 7))), f32x4_splat(256.0))
}
