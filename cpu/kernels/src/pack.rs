//! Writes packed matrices, from floats or from the blocks of GGUF.

use core::arch::wasm32::*;

use holdfast_cpu_protocol::{BlockType, Format, Pack, Packing, Stored};

use crate::memory::Address;
use crate::packed::{Layout, PACKINGS, Reader};
use crate::plan::Plan;
use crate::simd::{self, ZERO, madd};
use crate::{for_packing, view};

/// 32 weights on their way to a packed row.
#[derive(Default)]
struct Unpacked {
    /// Unsigned, with a byte for each.
    codes: [u32; 8],
    scales: u32,
    group: u32,
}

impl Plan {
    pub fn pack(&mut self, op: Pack) {
        let Format::Packed(packing) = op.target.format else { unreachable!() };
        let work = op.cols as usize * if matches!(op.stored, Stored::Dense(_)) { 128 } else { 32 };
        let pack_row = for_packing!(packing, pack_row);
        self.each(op.count as usize, work, &[], move |index, _| pack_row(&op, index));
    }
}

/// Packs the stored row with this index.
fn pack_row<const P: usize>(op: &Pack, index: usize) {
    let (layout, row, blocks) = (Reader::<P>::LAYOUT, op.first_row as usize + index, op.cols as usize / 32);
    let quad = layout.quads(&op.target, op.cols as usize, row / 4).at;
    for block in 0..blocks {
        let unpacked = match BlockType::ALL.get(P) {
            Some(&kind) => from_gguf(kind, op.source.into(), index * blocks + block),
            None => read_block(op, PACKINGS[P], index * blocks + block),
        };
        let unit = quad + block / layout.blocks * layout.unit_bytes();
        write_block(&unpacked, layout, unit, [row % 4, block % layout.blocks]);
    }
}

/// The codes and the scales of FP8 come apart, so each leaves what the other has written.
#[inline(always)]
fn write_block(block: &Unpacked, layout: Layout, unit: Address, [row, index]: [usize; 2]) {
    let set = |field: Address, bytes: usize, bits: u32| match bytes {
        4 => (field + 4 * row).store((field + 4 * row).load::<u32>() | bits),
        2 => (field + 2 * row).store(bits as u16),
        _ => {}
    };
    let start = unit + layout.block_at(index);
    for word in 0..layout.low + layout.high {
        let (width, from) = if word < layout.low { (layout.low, 0) } else { (layout.high, layout.low) };
        let (mask, runs) = (((1 << width) - 1) * 0x0101_0101, 8 / width);
        let field = |run: u32| (block.codes[((word - from) * runs + run) as usize] >> from & mask) << (run * width);
        set(start + 16 * word as usize, 4, (0..runs).map(field).sum());
    }
    set(start + layout.scales_at(), layout.scales, block.scales);
    set(unit, layout.shared, if layout.scales == 0 { block.scales } else { block.group });
}

/// Block `index` of stored rows of floats.
fn read_block(op: &Pack, packing: Packing, index: usize) -> Unpacked {
    let source = Address::from(op.source);
    match op.stored {
        Stored::Dense(element) => {
            let mut values = [0.0; 32];
            view::read(element, source + 32 * index * element.bytes(), &mut values);
            quantise(&values, packing.bits)
        }
        Stored::Blocks => unreachable!(),
        Stored::Fp8 => Unpacked { codes: (source + 32 * index).load(), ..Unpacked::default() },
        Stored::Fp8Scales(run) => {
            Unpacked { scales: (source + index / (run as usize / 32) * 4).load(), ..Unpacked::default() }
        }
    }
}

/// Tries the same scales as `quantize.wgsl`, which explains them, and keeps the one that leaves the least error.
fn quantise(values: &[f32; 32], bits: u32) -> Unpacked {
    let (middle, step) = ((1 << (bits - 1)) as f32, (1 << (bits / 2)) as f32 / 32.0);
    let (highest, deepest) = (simd::maximum(values), simd::maximum(&values.map(|value| -value)));
    let extreme = if highest > deepest { highest } else { -deepest };
    if extreme.abs() < 1e-35 {
        return Unpacked::default();
    }
    let fours: [v128; 8] = bytemuck::cast(*values);
    let nearest = |steps| f32x4_pmin(f32x4_pmax(f32x4_nearest(steps), f32x4_splat(-middle)), f32x4_splat(middle - 1.0));
    let mut best = (f32::MAX, 1.0_f32);
    for trial in 0..16 {
        let exact = -extreme / (middle + 0.875 - step * trial as f32);
        let scale = f32::from_bits(exact.to_bits().wrapping_add(0x8000) & 0xffff_0000);
        let squares = fours.iter().fold(ZERO, |squares, &four| {
            let steps = f32x4_mul(four, f32x4_splat(scale.recip()));
            let miss = f32x4_sub(steps, nearest(steps));
            madd(miss, miss, squares)
        });
        let error = simd::total(squares) * (scale / extreme).powi(2);
        if error < best.0 {
            best = (error, scale);
        }
    }
    let codes = fours.map(|four| {
        let codes = simd::to_integers(f32x4_add(nearest(f32x4_div(four, f32x4_splat(best.1))), f32x4_splat(middle)));
        let shorts = i16x8_narrow_i32x4(codes, codes);
        u32x4_extract_lane::<0>(u8x16_narrow_i16x8(shorts, shorts))
    });
    Unpacked { codes, scales: best.1.to_bits() >> 16, group: 0 }
}

/// Block `index` of stored rows of `kind`. [`BlockType::decode`] spells out where each type keeps what.
#[inline(always)]
fn from_gguf(kind: BlockType, source: Address, index: usize) -> Unpacked {
    let each = kind.weights() as usize / 32;
    let (at, sub) = (source + index / each * kind.bytes() as usize, index % each);
    let byte = |offset: usize| u32::from((at + offset).load::<u8>());
    let half = |offset: usize| u32::from((at + offset).load::<u16>());
    let word = |offset: usize| (at + offset).load::<u32>();
    // The same bits of four bytes.
    let field = |offset: usize, from: usize, bits: u32| word(offset) >> from & (((1 << bits) - 1) * 0x0101_0101);
    // Four neighbouring fields, with a byte for each.
    let spread =
        |fields: u32, bits: u32| (0..4).map(|at| (fields >> (bits * at) & ((1 << bits) - 1)) << (8 * at)).sum::<u32>();
    let nibbles = |offset: usize, run: usize| field(offset + run % 4 * 4, run / 4 * 4, 4);
    let five_bits = |offset: usize, run: usize| nibbles(offset + 4, run) | spread(word(offset) >> (4 * run), 1) << 4;
    let two_bits = |offset: usize, run: usize| field(offset + sub / 4 * 32 + 4 * run, sub % 4 * 2, 2);
    let of_k = |offset: usize, run: usize| field(offset + sub / 2 * 32 + 4 * run, sub % 2 * 4, 4);
    let codes = simd::eight(
        #[inline(always)]
        |run| match kind {
            BlockType::Q1_0 => spread(word(2 + 4 * sub) >> (4 * run), 1),
            BlockType::Q2_0 => spread(byte(2 + 8 * sub + run), 2),
            BlockType::Q8_0 => word(2 + 4 * run) ^ 0x8080_8080,
            BlockType::Q4_0 | BlockType::Iq4Nl => nibbles(2, run),
            BlockType::Q4_1 => nibbles(4, run),
            BlockType::Q5_0 => five_bits(2, run),
            BlockType::Q5_1 => five_bits(4, run),
            BlockType::Iq4Xs => nibbles(8 + 16 * sub, run),
            BlockType::Q2K => two_bits(16, run),
            BlockType::Q3K => two_bits(32, run) | field(4 * run, sub, 1) << 2,
            BlockType::Q4K => of_k(16, run),
            BlockType::Q5K => of_k(48, run) | field(16 + 4 * run, sub, 1) << 4,
            BlockType::Q6K => {
                field(sub / 4 * 64 + sub % 2 * 32 + 4 * run, sub / 2 % 2 * 4, 4) | two_bits(128, run) << 4
            }
        },
    );
    // Signed scales count from 128 here, and those of six bits from 32 in the file.
    let (scales, group) = match kind {
        BlockType::Q4_1 | BlockType::Q5_1 => (word(0), 0),
        BlockType::Q2K => (half(2 * sub), word(80)),
        BlockType::Q3K => {
            let (low, high) = (field(96 + sub % 4 * 2, sub / 4 * 4, 4), field(104 + sub % 2 * 2, sub / 2 * 2, 2));
            (((low | high << 4) & 0xffff) + 0x6060, half(108))
        }
        BlockType::Q4K | BlockType::Q5K => {
            let [scale, offset] = [0, 4].map(|which| match sub {
                0..4 => byte(4 + which + sub) & 63,
                _ => (byte(8 + sub) >> which & 15) | byte(which + sub) >> 6 << 4,
            });
            (scale | offset << 8, word(0))
        }
        BlockType::Q6K => (half(192 + 2 * sub) ^ 0x8080, half(208)),
        BlockType::Iq4Xs => {
            ((((word(4) >> (4 * sub) & 15) | (half(2) >> (2 * sub) & 3) << 4) + 0x60) * 0x0101, half(0))
        }
        _ => (half(0), 0),
    };
    Unpacked { codes, scales, group }
}
