//! Dot products of rows of f32 with rows of any float.
//!
//! Each product has one vector of sums, whatever the tile around it. So it has the same bits alone and in company.

use core::arch::wasm32::*;
use std::array::from_fn;

use crate::memory::Address;
use crate::simd::{ZERO, lanes, madd, sum_lanes};
use crate::view::Float;

/// Rows that lie `stride` bytes apart.
#[derive(Clone, Copy)]
pub struct Block {
    pub at: Address,
    pub stride: usize,
    pub rows: usize,
}

impl Block {
    /// A block of all `values`.
    pub fn of(values: &mut [f32], cols: usize) -> Self {
        Self { at: Address::of(values), stride: 4 * cols, rows: values.len() / cols }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> Address {
        self.at + row * self.stride
    }

    pub fn rows_from(self, row: usize) -> Self {
        Self { at: self.row(row), rows: self.rows - row, ..self }
    }

    pub fn cols_from(self, col: usize) -> Self {
        Self { at: self.at + 4 * col, ..self }
    }
}

/// What to multiply inputs by before they meet weights of `F`, and their products by afterwards. The first makes up for
/// most of [`Float::FACTOR`], and leaves an input room up to 2^32.
pub fn factors<F: Float>() -> [f32; 2] {
    if F::FACTOR == 1.0 { [1.0; 2] } else { [F::FACTOR / 65536.0, 65536.0] }
}

/// How many inputs meet weights of `F` at once. A tile has as many sums as leave registers for its operands, and
/// widening takes some of those.
pub const fn group<F: Float>() -> usize {
    if F::BYTES == 4 { 5 } else { 4 }
}

/// Stores `values`, which are padded with zeros to a multiple of eight, as one of the `inputs`. The rows of each
/// [`group`] take turns by four floats, so that a tile reads them all through one address.
pub fn place(values: &[f32], inputs: Block, row: usize, group: usize) {
    let first = row / group * group;
    let (at, step) = (inputs.row(first) + 16 * (row - first), 16 * group.min(inputs.rows - first));
    values.as_chunks::<4>().0.iter().enumerate().for_each(|(four, &values)| (at + four * step).store(values));
}

/// Writes the product of each input with each weight row to `sums [inputs, weights]`. The inputs lie as [`place`] puts
/// them.
pub fn products<F: Float>(weights: Block, inputs: Block, cols: usize, sums: Block) {
    for row in (0..inputs.rows).step_by(group::<F>()) {
        let (left, inputs, sums) = (inputs.rows - row, inputs.row(row), sums.rows_from(row));
        match left {
            1 => tiles::<F, 4, 1>(weights, inputs, cols, sums),
            2 => tiles::<F, 4, 2>(weights, inputs, cols, sums),
            3 => tiles::<F, 2, 3>(weights, inputs, cols, sums),
            5.. if F::BYTES == 4 && cols.is_multiple_of(8) && weights.rows.is_multiple_of(2) => {
                whole_tiles(weights, inputs, cols, sums)
            }
            5.. if F::BYTES == 4 => tiles::<F, 2, 5>(weights, inputs, cols, sums),
            _ => tiles::<F, 2, 4>(weights, inputs, cols, sums),
        }
    }
}

/// `X` inputs with every weight row, `W` at a time.
#[inline(never)]
fn tiles<F: Float, const W: usize, const X: usize>(weights: Block, x: Address, cols: usize, sums: Block) {
    // Memory delivers several streams that lie far apart faster than one.
    let step = weights.rows.div_ceil(W);
    for first in 0..step {
        let outputs: [_; W] = from_fn(|stream| (first + stream * step).min(weights.rows - 1));
        let w = outputs.map(|row| weights.row(row));
        let mut tile = [[ZERO; W]; X];
        if F::BYTES == 4 {
            (0..cols & !7).step_by(4).for_each(|col| add_four(&mut tile, w.map(|row| (row + 4 * col).load()), x, col));
        } else {
            (0..cols & !7).step_by(8).for_each(|col| add_eight(&mut tile, widen::<F, W>(w, col), x, col));
        }
        if !cols.is_multiple_of(8) {
            // What follows a row may be no number.
            let count = u32x4_splat(cols as u32 % 8);
            let masks = [u32x4_lt(u32x4(0, 1, 2, 3), count), u32x4_lt(u32x4(4, 5, 6, 7), count)];
            let eights = widen::<F, W>(w, cols & !7);
            add_eight(&mut tile, eights.map(|eight| from_fn(|half| v128_and(eight[half], masks[half]))), x, cols & !7);
        }
        for (row, tile) in tile.iter().enumerate() {
            for pair in (0..W).step_by(2) {
                let two = lanes(sum_lanes(tile[pair], tile[pair + 1]));
                (0..2).for_each(|at| (sums.row(row) + 4 * outputs[pair + at]).store(two[at]));
            }
        }
    }
}

/// [`tiles`] of five inputs and two neighbouring rows of f32, with nothing left over. An embedder spends most of its
/// time here.
#[inline(never)]
fn whole_tiles(weights: Block, x: Address, cols: usize, sums: Block) {
    for first in (0..weights.rows).step_by(2) {
        let (mut w, mut x, mut tile) = ([weights.row(first), weights.row(first + 1)], x, [[ZERO; 2]; 5]);
        // An index would need a multiplication, for which Intel's cores use a port of the vectors. With two steps in
        // one turn of the loop, V8 runs out of registers.
        for _ in 0..cols / 4 {
            add_four(&mut tile, w.map(Address::load), x, 0);
            (w, x) = (w.map(|row| row + 16), x + 5 * 16);
        }
        for (row, [one, next]) in tile.into_iter().enumerate() {
            (sums.row(row) + 4 * first).store(f64x2_extract_lane::<0>(sum_lanes(one, next)));
        }
    }
}

#[inline(always)]
fn widen<F: Float, const W: usize>(rows: [Address; W], col: usize) -> [[v128; 2]; W] {
    from_fn(|row| F::widen(rows[row] + col * F::BYTES))
}

#[inline(always)]
fn add_eight<const W: usize, const X: usize>(tile: &mut [[v128; W]; X], w: [[v128; 2]; W], x: Address, col: usize) {
    add_four(tile, w.map(|eight| eight[0]), x, col);
    add_four(tile, w.map(|eight| eight[1]), x, col + 4);
}

#[inline(always)]
fn add_four<const W: usize, const X: usize>(tile: &mut [[v128; W]; X], w: [v128; W], x: Address, col: usize) {
    for (row, sums) in tile.iter_mut().enumerate() {
        let four = (x + 4 * col * X + 16 * row).load();
        sums.iter_mut().zip(w).for_each(|(sum, w)| *sum = madd(w, four, *sum));
    }
}
