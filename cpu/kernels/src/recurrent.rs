//! The ops that carry a state from row to row. A task takes some channels of one sequence through all of its rows.

use core::arch::wasm32::*;
use std::ops::Range;

use holdfast_cpu_protocol::{Activation, DeltaNet, DeltaShape, Scan, View};

use crate::memory::{Address, Workspace};
use crate::plan::Plan;
use crate::simd::{self, ZERO, madd};
use crate::tables;
use crate::view::{self, Rows};

/// The channels of a short convolution that make a task.
const CHANNELS: usize = 256;
const MAX_DIM: usize = DeltaShape::MAX_DIM as usize;

impl Plan {
    /// Divides the outputs into parts of `outputs` columns, and the state into parts of `floats`. `step` is given a
    /// part's number, a row of the joint projection, and the part's state and outputs.
    fn scan(
        &mut self,
        scan: Scan,
        [outputs, floats]: [usize; 2],
        step: impl Fn(usize, &[f32], &mut [f32], &mut [f32]) + Sync + 'static,
    ) {
        let parts = (scan.result.view.cols as usize).div_ceil(outputs);
        let starts = if scan.is_chunk { 1 } else { scan.joint.rows as usize };
        self.stage(starts * parts, &[outputs, outputs], move |task, mut workspace: Workspace| {
            let (part, table) = (task % parts, &scan.pages.rows);
            let own = |each: usize, all: u32| -> Range<usize> { part * each..((part + 1) * each).min(all as usize) };
            let (cols, floats) = (own(outputs, scan.result.view.cols), own(floats, scan.pool.cols));
            let (values, delivered) = (workspace.take(cols.len()), workspace.take(cols.len()));
            values.fill(0.0);
            for index in tables::sequence_at(table, task / parts) {
                let row = tables::row(table, index);
                if !row.is_padding() {
                    let page = scan.pages.tables.word(row.slot as usize, 0) as usize;
                    let state = scan.pool.address(page, floats.start).slice_mut(floats.len());
                    if row.position == 0 {
                        state.fill(0.0);
                    }
                    step(part, scan.joint.floats(index), state, values);
                }
                view::copy(values, delivered);
                view::deliver(&scan.result, index, cols.start, delivered);
            }
        });
    }

    pub fn short_conv(&mut self, scan: Scan, taps: View, bias: Option<View>) {
        let (channels, past) = (taps.rows as usize, taps.cols as usize - 1);
        self.scan(scan, [CHANNELS, CHANNELS * past], move |part, joint, state, values| {
            for ((value, past), channel) in values.iter_mut().zip(state.chunks_mut(past)).zip(part * CHANNELS..) {
                let [b, c, x] = [0, 1, 2].map(|third| joint[third * channels + channel]);
                let bias = bias.as_ref().map_or(0.0, |bias| bias.floats(0)[channel]);
                *value = c * (convolve(b * x, taps.floats(channel), past) + bias);
            }
        });
    }

    pub fn delta_net(&mut self, op: DeltaNet) {
        let sizes = [op.shape.value_dim, op.shape.state_floats() / op.shape.value_heads].map(|size| size as usize);
        self.scan(op.scan, sizes, move |head, joint, state, values| delta_step(&op, head, joint, state, values));
    }
}

/// One step of one channel. `past` has the inputs before this one, oldest first, and one fewer than there are taps.
fn convolve(input: f32, taps: &[f32], past: &mut [f32]) -> f32 {
    let (mut sum, mut later) = (input * taps[past.len()], input);
    for (held, tap) in past.iter_mut().zip(taps).rev() {
        sum += *held * tap;
        later = std::mem::replace(held, later);
    }
    sum
}

fn delta_step(op: &DeltaNet, head: usize, joint: &[f32], state: &mut [f32], values: &mut [f32]) {
    let shape = op.shape;
    let [key_heads, heads, key_dim, key_cols, conv_cols] =
        [shape.key_heads, shape.value_heads, shape.key_dim, shape.key_cols(), shape.conv_cols()].map(|n| n as usize);
    let (matrix, past) = state.split_at_mut(key_dim * values.len());
    let mut pasts = past.chunks_mut(DeltaShape::MAX_TAPS as usize);
    let mut convolved = |first: usize, values: &mut [f32]| {
        for ((value, channel), past) in values.iter_mut().zip(first..).zip(&mut pasts) {
            *value = convolve(joint[channel], op.taps.floats(channel), &mut past[..shape.taps as usize - 1]);
        }
        simd::activate(values, Activation::Silu);
    };
    let key_head = if shape.is_tiled { head % key_heads } else { head / (heads / key_heads) };
    let [mut query, mut key] = [0, key_cols].map(|start| {
        let mut vector = [0.0; MAX_DIM];
        convolved(start + key_head * key_dim, &mut vector[..key_dim]);
        let length = (simd::squares(&vector) + 1e-6).sqrt();
        vector.map(|value| value / length)
    });
    convolved(2 * key_cols + head * values.len(), values);

    let (gates, scalars) = joint[conv_cols..].split_at(heads * values.len());
    let strength = (1.0 + (-scalars[head]).exp()).recip();
    let step = scalars[heads + head] + op.step_bias.floats(0)[head];
    let decay = (op.rates.floats(0)[head] * (step.max(0.0) + (-step.abs()).exp().ln_1p())).exp();
    let (query, key) = (Address::of(&mut query), Address::of(&mut key));
    for (column, value) in matrix.chunks_mut(key_dim).zip(values.iter_mut()) {
        let (column, fours) = (Address::of(column), (0..4 * key_dim).step_by(16));
        let held = fours.clone().fold(ZERO, |sum, at| madd((column + at).load(), (key + at).load(), sum));
        let change = f32x4_splat(strength * (*value - decay * simd::total(held)));
        let read = fours.fold(ZERO, |sum, at| {
            let four = madd(change, (key + at).load(), f32x4_mul((column + at).load(), f32x4_splat(decay)));
            (column + at).store(four);
            madd(four, (query + at).load(), sum)
        });
        *value = simd::total(read) / (key_dim as f32).sqrt();
    }
    simd::rms_norm(values, op.eps);
    let opening = &mut [0.0; MAX_DIM][..values.len()];
    view::copy(&gates[head * values.len()..], opening);
    simd::activate(opening, Activation::Silu);
    values.iter_mut().zip(op.gains.floats(0)).zip(opening).for_each(|((value, gain), gate)| *value *= gain * *gate);
}
