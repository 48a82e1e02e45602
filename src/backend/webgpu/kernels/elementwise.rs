//! Copies, sums and activations.

use super::cursor::Cursor;
use super::launch::{Launch, kernel};
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activation {
    #[default]
    Identity,
    Silu,
    Gelu,
    GeluTanh,
    Relu,
}

impl Launch {
    /// For `#include activation`.
    pub(super) fn activation(self, activation: Activation) -> Self {
        match activation {
            Activation::Identity => self,
            Activation::Silu => self.flag("SILU", true),
            Activation::Gelu => self.flag("GELU", true),
            Activation::GeluTanh => self.flag("GELU_TANH", true),
            Activation::Relu => self.flag("RELU", true),
        }
    }
}

impl Program {
    /// `activation(x) * scale`.
    pub fn map(&mut self, x: &View, activation: Activation, scale: f32, output: Output) -> Result<View> {
        self.push_with("map", copy(x, x.rows(), scale).activation(activation), output, x.shape())
    }

    pub fn copy(&mut self, x: &View, output: Output) -> Result<View> {
        self.map(x, Activation::Identity, 1.0, output)
    }

    /// The last row of `x` that holds a token.
    pub fn last_row(&mut self, x: &View, cursor: &Cursor, output: Output) -> Result<View> {
        self.push_with("last row", copy(x, 1, 1.0).cursor(Some(cursor)), output, [1, x.cols()])
    }
}

fn copy(x: &View, rows: u32, scale: f32) -> Launch {
    Launch::new(kernel!("copy"))
        .input("x", x, x.cols().is_multiple_of(4))
        .param("rows", rows)
        .param("cols", x.cols())
        .float("scale", scale)
        .threads(rows * x.cols().div_ceil(4))
}
