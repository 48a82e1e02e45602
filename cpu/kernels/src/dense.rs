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

/// Writes the product of each input with each weight row to `sums [inputs, weights]`. The inputs are padded with zeros
/// to a multiple of eight columns.
pub fn products<F: Float>(weights: Block, inputs: Block, cols: usize, sums: Block) {
    // A tile has as many sums as leave registers for its operands. Widening takes some of those.
    for row in (0..inputs.rows).step_by(if F::BYTES == 4 { 5 } else { 4 }) {
        let (inputs, sums) = (inputs.rows_from(row), sums.rows_from(row));
        match inputs.rows {
            1 => tiles::<F, 4, 1>(weights, inputs, cols, sums),
            2 => tiles::<F, 4, 2>(weights, inputs, cols, sums),
            3 => tiles::<F, 2, 3>(weights, inputs, cols, sums),
            5.. if F::BYTES == 4 => tiles::<F, 2, 5>(weights, inputs, cols, sums),
            _ => tiles::<F, 2, 4>(weights, inputs, cols, sums),
        }
    }
}

/// `X` inputs with every weight row, `W` at a time.
#[inline(never)]
fn tiles<F: Float, const W: usize, const X: usize>(weights: Block, inputs: Block, cols: usize, sums: Block) {
    let x: [_; X] = from_fn(|row| inputs.row(row));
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

#[inline(always)]
fn widen<F: Float, const W: usize>(rows: [Address; W], col: usize) -> [[v128; 2]; W] {
    from_fn(|row| F::widen(rows[row] + col * F::BYTES))
}

#[inline(always)]
fn add_eight<const W: usize, const X: usize>(
    tile: &mut [[v128; W]; X],
    w: [[v128; 2]; W],
    x: [Address; X],
    col: usize,
) {
    add_four(tile, w.map(|eight| eight[0]), x, col);
    add_four(tile, w.map(|eight| eight[1]), x, col + 4);
}

#[inline(always)]
fn add_four<const W: usize, const X: usize>(tile: &mut [[v128; W]; X], w: [v128; W], x: [Address; X], col: usize) {
    for (sums, x) in tile.iter_mut().zip(x) {
        let four = (x + 4 * col).load();
        sums.iter_mut().zip(w).for_each(|(sum, w)| *sum = madd(w, four, *sum));
    }
}
