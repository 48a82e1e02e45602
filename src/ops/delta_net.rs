//! The gated delta net of Qwen3.5: all that lies between its two projections.
//!
//! Each value head keeps a matrix that maps keys to values. A token lets it decay, moves what it gives for the token's
//! key towards the token's value, and then reads it with the token's query.

use super::elementwise::{activate, sigmoid};
use super::interpreter::{Interpreter, dot};
use super::norm::rms_norm;
use super::program::{Destination, Output, Program};
use super::recurrent::{RecurrentState, convolve};
use super::view::View;
use super::{Activation, DeltaShape, Op};
use crate::base::Result;
use crate::ensure;

#[derive(Clone)]
pub struct DeltaNet {
    pub shape: DeltaShape,
    /// `[conv_cols, taps]`, with the tap of the oldest input first.
    pub taps: View,
    /// For each value head. Its matrix decays by `exp(rate * softplus(a + step_bias))`, so rates are negative.
    pub rates: View,
    pub step_bias: View,
    /// Of the RMS norm of each head's output.
    pub gains: View,
    pub eps: f32,
    pub state: RecurrentState,
}

pub struct DeltaNetOp {
    pub joint: View,
    pub net: DeltaNet,
    pub result: Destination,
}

impl Program {
    /// `joint` has the queries, the keys, the values, the output's gates `z`, and for each value head the strength `b`
    /// of the write and the step `a` of the decay. The result is `[rows, value_cols]`.
    pub fn delta_net(&mut self, joint: &View, net: &DeltaNet, output: Output) -> Result<View> {
        const OP: &str = "delta net";
        let (rows, shape) = (joint.rows(), net.shape);
        ensure!(shape.is_supported(), ShapeMismatch, "{OP}: there is no kernel for {shape:?}");
        joint.expect_f32(OP, "a projection", [rows, shape.conv_cols() + shape.value_cols() + 2 * shape.value_heads])?;
        net.taps.expect_f32(OP, "taps", [shape.conv_cols(), shape.taps])?;
        net.rates.expect_f32(OP, "rates", [1, shape.value_heads])?;
        net.step_bias.expect_f32(OP, "a bias", [1, shape.value_heads])?;
        net.gains.expect_f32(OP, "gains", [1, shape.value_dim])?;
        net.state.check(OP, rows, shape.state_floats())?;
        self.push_to(OP, output, [rows, shape.value_cols()], |result| {
            Op::DeltaNet(DeltaNetOp { joint: joint.clone(), net: net.clone(), result })
        })
    }
}

impl DeltaNetOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let DeltaNet { shape, taps, rates, step_bias, gains, eps, state } = &self.net;
        let [key_heads, heads, key_dim, value_dim, key_cols, conv_cols] =
            [shape.key_heads, shape.value_heads, shape.key_dim, shape.value_dim, shape.key_cols(), shape.conv_cols()]
                .map(|size| size as usize);
        let (taps, [rates, step_bias, gains]) =
            (host.read(taps), [rates, step_bias, gains].map(|view| host.read_row(view, 0)));
        let head_step = |head: usize, joint: &[f64], state: &mut [f64]| {
            let (matrix, past) = state.split_at_mut(key_dim * value_dim);
            let mut pasts = past.chunks_mut(DeltaShape::MAX_TAPS as usize);
            let mut convolved = |start: usize, count: usize| -> Vec<f64> {
                let channel = |(at, past): (usize, _)| activate(Activation::Silu, convolve(joint[at], &taps[at], past));
                (start..start + count).zip(&mut pasts).map(channel).collect()
            };
            let key_head = if shape.is_tiled { head % key_heads } else { head / (heads / key_heads) };
            let [query, key] = [0, key_cols].map(|start| unit_length(convolved(start + key_head * key_dim, key_dim)));
            let value = convolved(2 * key_cols + head * value_dim, value_dim);

            let (gates, scalars) = joint[conv_cols..].split_at(heads * value_dim);
            let strength = sigmoid(scalars[head]);
            let decay = (rates[head] * (scalars[heads + head] + step_bias[head]).exp().ln_1p()).exp();
            let column = |(column, value): (&mut [f64], f64)| {
                let change = strength * (value - decay * dot(column, &key));
                column.iter_mut().zip(&key).for_each(|(held, key)| *held = decay * *held + change * key);
                dot(column, &query) / (key_dim as f64).sqrt()
            };
            let read: Vec<_> = matrix.chunks_mut(key_dim).zip(value).map(column).collect();
            let gated = |((read, gain), &gate)| read * gain * activate(Activation::Silu, gate);
            rms_norm(&read, *eps).iter().zip(&gains).zip(&gates[head * value_dim..]).map(gated).collect::<Vec<f64>>()
        };
        state.scan(host, (&self.joint, &self.result), |joint, state| {
            let each = state.len() / heads;
            state.chunks_mut(each).enumerate().flat_map(|(head, state)| head_step(head, joint, state)).collect()
        });
    }
}

fn unit_length(vector: Vec<f64>) -> Vec<f64> {
    let length = (dot(&vector, &vector) + 1e-6).sqrt();
    vector.iter().map(|value| value / length).collect()
}
