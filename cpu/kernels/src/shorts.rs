//! Products of a prompt's rows with 16-bit float weights, for which both are rounded to 16-bit integers. An x86
//! processor multiplies eight of those in the time of four floats.
//!
//! Each block of [`BLOCK`] values has its own step, which follows from the block's Euclidean length. A dot product is
//! at most the product of two lengths, so a block's sum fits 32 bits while its values keep about 13. A step that
//! followed from the largest value would have to leave room for a block full of those.

use core::arch::wasm32::*;
use std::hint::black_box;

use holdfast_cpu_protocol::tiles::{SHORTS_BLOCK as BLOCK, SHORTS_BYTES, SHORTS_ROWS};

use crate::dense::Block;
use crate::memory::Address;
use crate::simd::{self, ZERO, greatest, madd, to_integers, vectors};
use crate::view::Half;
use crate::{floats, words};

/// How many inputs meet [`SHORTS_ROWS`] weight rows at once. Their ten sums leave registers for the operands.
const GROUP: usize = 5;
/// The lengths of a rounded block. Rounding adds at most 4 to each, and their product then stays below 2^31.
const WEIGHT_LENGTH: f32 = 32_760.0;
const INPUT_LENGTH: f32 = 65_520.0;
/// The most that a block's sum of squares can lose to those that are too small for a float.
const LOST_SQUARES: f32 = BLOCK as f32 * f32::MIN_POSITIVE;
/// A block of [`SHORTS_ROWS`] weight rows lies in lines, each with a word for every row. The first has their steps, and
/// the others have pairs of integers.
const LINE: usize = 4 * SHORTS_ROWS;
const WEIGHTS_BYTES: usize = SHORTS_ROWS * SHORTS_BYTES;

/// Whether the processor is an x86. On Arm, eight integers take four instructions where floats take two. Wasm does not
/// name its processor, but it leaves the sign of a new NaN to it, and x86 sets that bit.
pub fn is_faster() -> bool {
    (black_box(0.0_f32) / black_box(0.0)).is_sign_negative()
}

/// Rounds `values`, which are padded with zeros to whole blocks, to one of the `inputs`. A block is its step and its
/// integers. The rows of each [`GROUP`] take turns by blocks, so that a tile reads them all through one address.
pub fn place(values: &[f32], inputs: Block, row: usize) {
    let first = row / GROUP * GROUP;
    let (start, rows) = (inputs.row(first) + SHORTS_BYTES * (row - first), GROUP.min(inputs.rows - first));
    for (index, block) in values.as_chunks::<BLOCK>().0.iter().enumerate() {
        let largest = greatest(vectors(block, 0.0).fold(ZERO, |most, four| f32x4_pmax(most, f32x4_abs(four))));
        let by_length = (simd::squares(block) + LOST_SQUARES).sqrt() / INPUT_LENGTH;
        let by_largest = largest / f32::from(i16::MAX);
        // Unlike `max`, this keeps a length that is no number.
        let step = if by_largest > by_length { by_largest } else { by_length };
        let (at, inverse) = (start + index * rows * SHORTS_BYTES, f32x4_splat(step.recip()));
        at.store(step);
        for (place, &eight) in block.as_chunks::<8>().0.iter().enumerate() {
            let [low, high] = bytemuck::cast::<_, [v128; 2]>(eight).map(|four| to_integers(f32x4_mul(four, inverse)));
            (at + 4 + 16 * place).store(i16x8_narrow_i32x4(low, high));
        }
    }
}

/// Rounds `weights` to `panel`. The last row is repeated up to a multiple of [`SHORTS_ROWS`].
#[inline(never)]
pub fn round_weights<F: Half>(weights: Block, cols: usize, panel: Address) {
    let blocks = cols.div_ceil(BLOCK);
    for first in (0..weights.rows.next_multiple_of(SHORTS_ROWS)).step_by(4) {
        let start = panel + first / SHORTS_ROWS * blocks * WEIGHTS_BYTES + 4 * (first % SHORTS_ROWS);
        let rows = [0, 1, 2, 3].map(|lane| weights.row((first + lane).min(weights.rows - 1)));
        for block in 0..blocks {
            let at = start + block * WEIGHTS_BYTES;
            let squares = gather::<F>(rows.map(|row| row + 2 * BLOCK * block), cols - BLOCK * block, at + LINE);
            at.store(f32x4_mul(f32x4_sqrt(f32x4_add(squares, floats!(LOST_SQUARES))), floats!(WEIGHT_LENGTH.recip())));
        }
        // In a loop of its own, no block waits for its root.
        (0..blocks).for_each(|block| round_lines::<F>(start + block * WEIGHTS_BYTES));
    }
}

/// The first and the second float of each word.
#[inline(always)]
fn split<F: Half>(pairs: v128, high_bits: v128) -> [v128; 2] {
    [i32x4_shl(pairs, 16), v128_and(pairs, high_bits)].map(F::of_high_bits)
}

/// Copies a block of four rows to their words of `lines`, with zeros after the first `count` floats of each. Returns
/// each row's sum of squares.
#[inline(always)]
fn gather<F: Half>(rows: [Address; 4], count: usize, lines: Address) -> v128 {
    let (mut squares, high_bits) = ([ZERO; 2], words!(0xffff_0000));
    let mut put = |col: usize, eights: [v128; 4]| {
        for (pair, pairs) in transposed(eights).into_iter().enumerate() {
            (lines + col / 2 * LINE + pair * LINE).store(pairs);
            let [first, second] = split::<F>(pairs, high_bits);
            squares = [madd(first, first, squares[0]), madd(second, second, squares[1])];
        }
    };
    let whole = count.min(BLOCK) & !7;
    (0..whole).step_by(8).for_each(|col| put(col, rows.map(|row| (row + 2 * col).load())));
    for col in (whole..BLOCK).step_by(8) {
        // What follows a row may be no number.
        let mask = u16x8_lt(u16x8(0, 1, 2, 3, 4, 5, 6, 7), u16x8_splat(count.saturating_sub(col) as u16));
        put(col, rows.map(|row| v128_and((row + 2 * whole).load(), mask)));
    }
    f32x4_add(squares[0], squares[1])
}

#[inline(always)]
fn transposed([a, b, c, d]: [v128; 4]) -> [v128; 4] {
    let (ab, cd) = (i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<0, 4, 1, 5>(c, d));
    let (first, second) = (i64x2_shuffle::<0, 2>(ab, cd), i64x2_shuffle::<1, 3>(ab, cd));
    let (ab, cd) = (i32x4_shuffle::<2, 6, 3, 7>(a, b), i32x4_shuffle::<2, 6, 3, 7>(c, d));
    [first, second, i64x2_shuffle::<0, 2>(ab, cd), i64x2_shuffle::<1, 3>(ab, cd)]
}

/// Replaces the floats in four words of each line by their multiples of the steps, which are in the line at `at`.
#[inline(always)]
fn round_lines<F: Half>(at: Address) {
    let (inverse, high_bits) = (f32x4_div(floats!(1.0), at.load()), words!(0xffff_0000));
    let rounder = floats!(simd::ROUNDER);
    for line in 1..=BLOCK / 2 {
        let at = at + line * LINE;
        let [first, second] = split::<F>(at.load(), high_bits).map(|four| madd(four, inverse, rounder));
        at.store(i16x8_shuffle::<0, 9, 2, 11, 4, 13, 6, 15>(first, i32x4_shl(second, 16)));
    }
}

/// Writes the product of each input with `outputs` rows of the `panel` to `sums [inputs, outputs]`, which has room up
/// to a multiple of [`SHORTS_ROWS`].
pub fn products(panel: Address, outputs: usize, inputs: Block, cols: usize, sums: Block) {
    for row in (0..inputs.rows).step_by(GROUP) {
        let tiles = match inputs.rows - row {
            1 => tiles::<1>,
            2 => tiles::<2>,
            3 => tiles::<3>,
            4 => tiles::<4>,
            _ => tiles::<GROUP>,
        };
        tiles(panel, outputs, inputs.row(row), cols.div_ceil(BLOCK), sums.rows_from(row));
    }
}

/// `X` inputs with every weight row. Each lane sums one output. A prompt spends most of its time here.
#[inline(never)]
fn tiles<const X: usize>(mut weights: Address, outputs: usize, inputs: Address, blocks: usize, sums: Block) {
    for first in (0..outputs).step_by(SHORTS_ROWS) {
        let sum = |row: usize, half: usize| sums.row(row) + 4 * first + 16 * half;
        (0..X).for_each(|row| (0..2).for_each(|half| sum(row, half).store(ZERO)));
        for block in 0..blocks {
            let inputs = inputs + block * X * SHORTS_BYTES;
            let (mut w, mut x, mut tile) = (weights, inputs, [[ZERO; 2]; X]);
            for _ in 0..BLOCK / 2 {
                (w, x) = (w + LINE, x + 4);
                let pairs = [w.load(), (w + 16).load()];
                for (row, dots) in tile.iter_mut().enumerate() {
                    let pair = (x + row * SHORTS_BYTES).splat();
                    dots.iter_mut().zip(pairs).for_each(|(dot, w)| *dot = i32x4_add(*dot, i32x4_dot_i16x8(w, pair)));
                }
            }
            let steps = [weights.load(), (weights + 16).load()];
            for (row, dots) in tile.iter().enumerate() {
                let step = (inputs + row * SHORTS_BYTES).splat();
                for half in 0..2 {
                    let product = f32x4_mul(f32x4_convert_i32x4(dots[half]), step);
                    sum(row, half).store(madd(product, steps[half], sum(row, half).load()));
                }
            }
            weights = weights + WEIGHTS_BYTES;
        }
    }
}
