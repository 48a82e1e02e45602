//! Packed weights in this module's memory.
//!
//! Four rows make a *quad*, in which they take turns, so that a vector has the same word of each and no product needs a
//! sum across lanes. A matrix has room for whole quads. A quad has the same fields as the planes of [`Packing`], but in
//! the order in which they are read, which a processor can fetch ahead:
//!
//! | For each | Field | Holds, for each row in turn |
//! |---|---|---|
//! | Unit | Shared | The word of a group, or the f16 scale of several blocks, if the packing has either |
//! | Block of the unit | Low, then high bits | Words with as many runs of four weights as fit, a byte for each weight |
//! | | Scales | 16 or 32 bits, unless they are shared |

use core::arch::wasm32::*;

use half::f16;
use holdfast_cpu_protocol::{BlockType, IQ4_LEVELS, Levels, MatrixPart, Packing, Scales};

use crate::dense::Block;
use crate::memory::{Address, constant};
use crate::simd::{ZERO, lanes, madd};
use crate::view::Float;
use crate::{floats, words};

/// Kernels take an index of this list as a constant. It begins with the packings of [`BlockType::ALL`].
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

/// The sizes of a quad's fields.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The bits of a weight.
    pub low: u32,
    pub high: u32,
    /// The blocks of a unit.
    pub blocks: usize,
    /// The bytes of one row's.
    pub shared: usize,
    pub scales: usize,
}

impl Layout {
    pub const fn of(packing: Packing) -> Self {
        let low = if packing.bits == 1 { 0 } else { 1 << packing.bits.ilog2() };
        let (blocks, shared, scales) = match packing.scales {
            Scales::Bf16 | Scales::F16(1) => (1, 0, 2),
            Scales::F16(blocks) => (blocks as usize, 2, 0),
            Scales::F32 | Scales::F16Affine => (1, 0, 4),
            Scales::Affine | Scales::AffineHalves | Scales::Halves => (8, 4, 2),
        };
        Self { low, high: packing.bits - low, blocks, shared, scales }
    }

    /// Where a block's scales are, from its start.
    pub const fn scales_at(self) -> usize {
        16 * (self.low + self.high) as usize
    }

    /// Where a block is, from the start of its unit.
    pub const fn block_at(self, block: usize) -> usize {
        4 * self.shared + block * (self.scales_at() + 4 * self.scales)
    }

    pub const fn unit_bytes(self) -> usize {
        self.block_at(self.blocks)
    }

    /// The units of the quads of a part, from the one with this index on.
    pub fn quads(self, part: &MatrixPart, cols: usize, first: usize) -> Quads {
        let units = cols / 32 / self.blocks;
        let stride = units * self.unit_bytes();
        Quads { at: Address::from(part.at) + first * stride, units, stride }
    }
}

#[derive(Clone, Copy)]
pub struct Quads {
    pub at: Address,
    /// The units and the bytes of each.
    pub units: usize,
    pub stride: usize,
}

/// Reads the blocks of one unit.
#[derive(Clone, Copy)]
pub struct Reader<const P: usize> {
    unit: Address,
    group: [v128; 2],
}

impl<const P: usize> Reader<P> {
    const PACKING: Packing = PACKINGS[P];
    pub const LAYOUT: Layout = Layout::of(Self::PACKING);
    /// A weight is `scale * (STEP * code - MIDDLE)`, unless there are offsets.
    const STEP: f32 = if Self::PACKING.bits == 1 { 2.0 } else { 1.0 };
    const MIDDLE: f32 = match Self::PACKING.levels {
        Levels::FromMinusOne => 1.0,
        Levels::NonLinear => 128.0,
        _ => (1 << (Self::PACKING.bits - 1)) as f32,
    };

    #[inline(always)]
    pub fn new(unit: Address) -> Self {
        let half = |index: u32| from_f16(u32x4_shr(unit.load(), 16 * index));
        Self { unit, group: if Self::LAYOUT.shared == 4 { [half(0), half(1)] } else { [ZERO; 2] } }
    }

    /// Of the low and of the high bits in each byte, for [`codes`](Self::codes).
    #[inline(always)]
    pub fn masks() -> [v128; 2] {
        [
            words!(((1 << Self::LAYOUT.low) - 1) * 0x0101_0101),
            words!((((1 << Self::LAYOUT.high) - 1) << Self::LAYOUT.low) * 0x0101_0101),
        ]
    }

    /// Run `run` of a block's eight: four weights of each row, as unsigned bytes.
    #[inline(always)]
    pub fn codes(&self, block: usize, run: usize, masks: [v128; 2]) -> v128 {
        let start = self.unit + Self::LAYOUT.block_at(block);
        let field = |width: u32, target: u32, mask: v128| {
            let from = run as u32 * width;
            let (word, from) = ((start + 16 * (target + from / 8) as usize).load(), from % 8);
            let moved = if from > target { u32x4_shr(word, from - target) } else { u32x4_shl(word, target - from) };
            if width == 8 { word } else { v128_and(moved, mask) }
        };
        let codes = match (Self::LAYOUT.low, Self::LAYOUT.high) {
            (0, high) => field(high, 0, masks[1]),
            (low, 0) => field(low, 0, masks[0]),
            (low, high) => v128_or(field(low, 0, masks[0]), field(high, low, masks[1])),
        };
        match Self::PACKING.levels {
            Levels::NonLinear => i8x16_swizzle(constant(&UNSIGNED_IQ4_LEVELS), codes),
            _ => codes,
        }
    }

    /// For each half of a block, the scale and the offset that make its codes weights.
    #[inline(always)]
    pub fn scales(&self, block: usize) -> [[v128; 2]; 2] {
        let at = self.unit
            + if Self::LAYOUT.scales == 0 { 0 } else { Self::LAYOUT.block_at(block) + Self::LAYOUT.scales_at() };
        let own = if Self::LAYOUT.scales == 4 { at.load() } else { u32x4_extend_low_u16x8(u64x2(at.load(), 0)) };
        let field = |from: u32, bits: u32| f32x4_convert_i32x4(u32x4_shr(u32x4_shl(own, 32 - from - bits), 32 - bits));
        let centred = |scale| {
            [if Self::STEP == 1.0 { scale } else { f32x4_add(scale, scale) }, f32x4_mul(scale, floats!(-Self::MIDDLE))]
        };
        let affine = |from: u32, bits: u32| {
            [f32x4_mul(self.group[0], field(from, bits)), f32x4_mul(f32x4_neg(self.group[1]), field(from + bits, bits))]
        };
        let signed = |from| centred(f32x4_mul(self.group[0], f32x4_sub(field(from, 8), floats!(128.0))));
        match Self::PACKING.scales {
            Scales::Bf16 => [centred(u32x4_shl(own, 16)); 2],
            Scales::F16(_) if Self::PACKING.bits < 8 => [centred(from_normal_f16(own)); 2],
            Scales::F16(_) => [centred(from_f16(own)); 2],
            Scales::F32 => [[own, ZERO]; 2],
            Scales::F16Affine => [[from_normal_f16(own), from_normal_f16(u32x4_shr(own, 16))]; 2],
            Scales::Affine => [affine(0, 8); 2],
            Scales::AffineHalves => [affine(0, 4), affine(8, 4)],
            Scales::Halves => [signed(0), signed(8)],
        }
    }
}

static UNSIGNED_IQ4_LEVELS: v128 = {
    let (mut levels, mut index) = (IQ4_LEVELS, 0);
    while index < 16 {
        (levels[index], index) = (levels[index] ^ i8::MIN, index + 1);
    }
    bytemuck::must_cast(levels)
};

/// The f16 in the low half of each lane, as [`Float`] widens it. A subnormal one is right too, but on some processors
/// slow.
#[inline(always)]
fn from_normal_f16(bits: v128) -> v128 {
    f32x4_mul(v128_and(i32x4_shr(u32x4_shl(bits, 16), 3), words!(0x8fff_ffff)), floats!(f16::FACTOR))
}

/// The same where many are subnormal, with no subnormal f32 on the way. Of the two readings as a normal and as a
/// subnormal number, the right one is the lesser.
#[inline(always)]
fn from_f16(bits: v128) -> v128 {
    let normal = i32x4_add(u32x4_shr(u32x4_shl(bits, 17), 4), words!(112 << 23));
    let subnormal = f32x4_sub(f32x4_add(normal, normal), floats!(1.0 / 16384.0));
    v128_or(f32x4_pmin(normal, subnormal), u32x4_shl(u32x4_shr(bits, 15), 31))
}

/// Writes the first quad's weights as four rows of f32.
pub fn unpack<const P: usize>(quads: Quads, rows: Block) {
    let (packing, layout, masks) = (const { PACKINGS[P] }, Reader::<P>::LAYOUT, Reader::<P>::masks());
    for block in 0..quads.units * layout.blocks {
        let reader = Reader::<P>::new(quads.at + block / layout.blocks * layout.unit_bytes());
        let scales = reader.scales(block % layout.blocks).map(|half| half.map(lanes));
        for run in 0..8 {
            let (codes, [scale, offset]) = (reader.codes(block % layout.blocks, run, masks), scales[run / 4]);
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
    let sign = u32x4_shl(v128_and(codes, words!(0x80)), 8);
    f32x4_mul(from_f16(v128_or(sign, u32x4_shl(v128_and(codes, words!(0x7f)), 7))), floats!(256.0))
}
