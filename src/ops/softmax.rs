//! The softmax as an operation of its own. Attention and sampling have theirs fused in.

use super::Op;
use super::interpreter::Interpreter;
use super::program::{Destination, Output, Program};
use super::view::View;
use crate::base::Result;

pub struct SoftmaxOp {
    pub x: View,
    pub result: Destination,
}

impl Program {
    /// Row by row.
    pub fn softmax(&mut self, x: &View, output: Output) -> Result<View> {
        x.expect_floats("softmax", "x", x.shape())?;
        self.push_to("softmax", output, x.shape(), |result| Op::Softmax(SoftmaxOp { x: x.clone(), result }))
    }
}

impl SoftmaxOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        host.deliver(&self.result, host.read(&self.x).iter().map(|row| softmax(row)).collect());
    }
}

pub(super) fn softmax(scores: &[f64]) -> Vec<f64> {
    let highest = scores.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = scores.iter().map(|score| (score - highest).exp()).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}
