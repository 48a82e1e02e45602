//! Dot products of packed weights with inputs that are rounded to integers, in blocks of 32.
//!
//! Relaxed SIMD multiplies bytes by numbers of up to seven bits. Without it, and for weights of eight, inputs get 16
//! bits, which costs twice the instructions.

use core::arch::wasm32::*;
use std::array::from_fn;

use holdfast_cpu_protocol::{Levels, Packing, Scales};

use crate::dense::Block;
use crate::memory::Address;
use crate::packed::{PACKINGS, Quads, Reader};
use crate::simd::{ZERO, eight, greatest, madd, to_integers, total};
use crate::words;

/// A rounded block begins with four floats: its scale, the sums of its integers in each half, and their sum.
const HEADER: usize = 16;

/// Whether the inputs of such weights are rounded to bytes.
pub const fn takes_bytes(packing: Packing) -> bool {
    cfg!(target_feature = "relaxed-simd") && packing.bits < 8 && !matches!(packing.levels, Levels::NonLinear)
}

/// The bytes of a rounded block.
pub const fn block_bytes(as_bytes: bool) -> usize {
    HEADER + if as_bytes { 32 } else { 64 }
}

/// Rounds each block of `values` to its row of `blocks`.
pub fn round(values: &[f32], as_bytes: bool, blocks: Block) {
    let levels = if as_bytes { 127.0 } else { 32767.0 };
    for (index, values) in values.as_chunks::<32>().0.iter().enumerate() {
        let (values, at): ([v128; 8], _) = (bytemuck::cast(*values), blocks.row(index));
        let largest = greatest(values.iter().fold(ZERO, |most, &four| f32x4_pmax(most, f32x4_abs(four))));
        let inverse = f32x4_splat(levels / largest.max(1e-30));
        let rounded = values.map(|four| f32x4_nearest(f32x4_mul(four, inverse)));
        let sum = |half: &[v128]| total(half.iter().fold(ZERO, |sum, &four| f32x4_add(sum, four)));
        let sums = [sum(&rounded[..4]), sum(&rounded[4..])];
        at.store([largest / levels, sums[0], sums[1], sums[0] + sums[1]]);
        let integers = rounded.map(to_integers);
        let shorts: [_; 4] = from_fn(|at| i16x8_narrow_i32x4(integers[2 * at], integers[2 * at + 1]));
        match as_bytes {
            true => (at + HEADER).store([0, 2].map(|at| i8x16_narrow_i16x8(shorts[at], shorts[at + 1]))),
            // The first and third of each four meet the low bytes of the weights' pairs, and the others the high ones.
            false => (at + HEADER).store(shorts.map(|eight| i16x8_shuffle::<0, 2, 1, 3, 4, 6, 5, 7>(eight, eight))),
        }
    }
}

/// Writes the products of `count` quads with each input to its row of `sums`. `inputs` has the first block of every
/// row, then the second, and so on.
pub fn products<const P: usize>(quads: Quads, count: usize, inputs: Address, sums: Block) {
    if sums.rows == 1 {
        return of_one_input::<P>(quads, count, inputs, sums);
    }
    let (layout, bytes, masks) = (Reader::<P>::LAYOUT, Term::<P>::INPUT_BYTES, Reader::<P>::masks());
    for index in 0..count {
        let (sums, mut inputs) = (sums.cols_from(4 * index), inputs);
        (0..sums.rows).for_each(|row| sums.row(row).store(ZERO));
        for unit in 0..quads.units {
            let reader = Reader::<P>::new(quads.at + index * quads.stride + unit * layout.unit_bytes());
            for block in 0..layout.blocks {
                terms(&reader, block, masks, |term| {
                    let (mut input, mut sum) = (inputs, sums.at);
                    for _ in 0..sums.rows / 2 {
                        let both = [term.add(input, sum.load()), term.add(input + bytes, (sum + sums.stride).load())];
                        sum.store(both[0]);
                        (sum + sums.stride).store(both[1]);
                        (input, sum) = (input + 2 * bytes, sum + 2 * sums.stride);
                    }
                    if sums.rows % 2 == 1 {
                        sum.store(term.add(input, sum.load()));
                    }
                });
                inputs = inputs + sums.rows * bytes;
            }
        }
    }
}

/// Memory delivers two streams that lie far apart faster than one, and they share the loads of the input.
#[inline(never)]
fn of_one_input<const P: usize>(quads: Quads, count: usize, inputs: Address, sums: Block) {
    let (layout, masks, step) = (Reader::<P>::LAYOUT, Reader::<P>::masks(), count.div_ceil(2));
    for first in 0..step {
        let indices: [_; 2] = from_fn(|stream| (first + stream * step).min(count - 1));
        let (mut units, mut input, mut own) = (indices.map(|index| quads.at + index * quads.stride), inputs, [ZERO; 2]);
        for _ in 0..quads.units {
            let readers = units.map(Reader::<P>::new);
            for block in 0..layout.blocks {
                add_terms(&readers[0], block, masks, input, &mut own[0]);
                add_terms(&readers[1], block, masks, input, &mut own[1]);
                input = input + Term::<P>::INPUT_BYTES;
            }
            units = units.map(|unit| unit + layout.unit_bytes());
        }
        indices.into_iter().zip(own).for_each(|(index, sum)| sums.cols_from(4 * index).at.store(sum));
    }
}

#[inline(always)]
fn add_terms<const P: usize>(reader: &Reader<P>, block: usize, masks: [v128; 2], input: Address, sum: &mut v128) {
    terms(reader, block, masks, |term| *sum = term.add(input, *sum));
}

/// As many of a quad's weights as eight registers hold: a block as bytes, or half of one in 16 bits.
struct Term<const P: usize> {
    weights: [v128; 8],
    scales: [[v128; 2]; 2],
    half: usize,
}

#[inline(always)]
fn terms<const P: usize>(reader: &Reader<P>, block: usize, masks: [v128; 2], mut each: impl FnMut(Term<P>)) {
    let (codes, scales) = (|run| reader.codes(block, run, masks), reader.scales(block));
    if const { takes_bytes(PACKINGS[P]) } {
        return each(Term { weights: eight(codes), scales, half: 0 });
    }
    let low_bytes = words!(0x00ff_00ff);
    let widened = |at: usize| match at % 2 {
        0 => v128_and(codes(at / 2), low_bytes),
        _ => u16x8_shr(codes(at / 2), 8),
    };
    each(Term { weights: eight(widened), scales, half: 0 });
    each(Term { weights: eight(|at| widened(8 + at)), scales, half: 1 });
}

impl<const P: usize> Term<P> {
    const INPUT_BYTES: usize = block_bytes(takes_bytes(PACKINGS[P]));

    /// `sum` plus the product with the rounded block at `input`.
    #[inline(always)]
    fn add(&self, input: Address, sum: v128) -> v128 {
        let scaled = |dot: v128, half: usize, header: usize| {
            let [scale, offset] = self.scales[half];
            madd(f32x4_convert_i32x4(dot), scale, f32x4_mul(offset, (input + 4 * header).splat()))
        };
        let x = |at: usize| (input + HEADER + 32 * self.half + 4 * at).splat();
        let product = if !const { takes_bytes(PACKINGS[P]) } {
            scaled(added(&eight(|at| i32x4_dot_i16x8(self.weights[at], x(at))), i32x4_add), self.half, 1 + self.half)
        } else {
            let dots = eight(|at| byte_dots(x(at), self.weights[at]));
            // So many dots fit 16 bits.
            let run = const { 128 >> PACKINGS[P].bits };
            let dot = |dots: &[v128]| {
                let runs = dots.chunks(run).map(|run| i32x4_extadd_pairwise_i16x8(added(run, i16x8_add)));
                runs.reduce(|sum, dot| i32x4_add(sum, dot)).unwrap_or(ZERO)
            };
            match const { PACKINGS[P].scales } {
                Scales::Halves | Scales::AffineHalves => {
                    f32x4_add(scaled(dot(&dots[..4]), 0, 1), scaled(dot(&dots[4..]), 1, 2))
                }
                _ => scaled(dot(&dots), 0, 3),
            }
        };
        madd(product, input.splat(), sum)
    }
}

#[inline(always)]
fn added(vectors: &[v128], add: fn(v128, v128) -> v128) -> v128 {
    vectors[1..].iter().fold(vectors[0], |sum, &vector| add(sum, vector))
}

/// The sums of neighbouring products of signed bytes with bytes of seven bits.
#[inline(always)]
fn byte_dots(_signed: v128, _small: v128) -> v128 {
    #[cfg(target_feature = "relaxed-simd")]
    return i16x8_relaxed_dot_i8x16_i7x16(_signed, _small);
    #[cfg(not(target_feature = "relaxed-simd"))]
    unreachable!()
}
