//! The feed-forward block of a transformer.

use super::projection::Projection;
use crate::base::Result;
use crate::ops::{Activation, Linear, Norm, Output, Program, View};

/// `down(activation(up(x)))`, or `down(activation(gate(x)) * up(x))` when `up` has a gated weight.
pub struct Mlp {
    pub up: Projection,
    pub activation: Activation,
    pub down: Projection,
}

impl Mlp {
    /// `norm` is applied to `x` first.
    pub fn forward(&self, program: &mut Program, x: &View, norm: Option<&Norm>, output: Output) -> Result<View> {
        let up = Linear { norm: norm.cloned(), activation: self.activation, ..self.up.linear() };
        let inner = program.linear(x, &up, Output::New)?;
        self.down.forward(program, &inner, output)
    }
}
