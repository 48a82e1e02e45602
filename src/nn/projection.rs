//! The one linear layer.

use crate::base::Result;
use crate::ops::{Linear, Matrix, Output, Program, View};

/// A weight of `[outputs, inputs]` and its bias, as a [`WeightScope`](super::WeightScope) declares them.
#[derive(Clone)]
pub struct Projection {
    weight: Matrix,
    bias: Option<View>,
}

impl Projection {
    pub fn new(weight: Matrix, bias: Option<View>) -> Self {
        Self { weight, bias }
    }

    pub fn inputs(&self) -> u32 {
        self.weight.cols
    }

    pub fn outputs(&self) -> u32 {
        self.weight.outputs()
    }

    /// The operands of the layer's op, to which a caller may add a norm, an activation or scales.
    pub fn linear(&self) -> Linear {
        Linear { bias: self.bias.clone(), ..Linear::new(&self.weight) }
    }

    pub fn forward(&self, program: &mut Program, x: &View, output: Output) -> Result<View> {
        program.linear(x, &self.linear(), output)
    }
}
