//! Sums and products of two matrices, element by element.

use super::Op;
use super::interpreter::Interpreter;
use super::program::{Destination, Output, Program};
use super::view::View;
use crate::base::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairwise {
    Add,
    Multiply,
}

pub struct PairwiseOp {
    pub kind: Pairwise,
    pub x: View,
    pub y: View,
    pub result: Destination,
}

impl Program {
    /// `y` has the columns of `x`, and repeats down its rows.
    pub fn pairwise(&mut self, kind: Pairwise, x: &View, y: &View, output: Output) -> Result<View> {
        x.expect_floats("pairwise", "x", x.shape())?;
        y.expect_floats("pairwise", "a second operand", [y.rows(), x.cols()])?;
        self.push_to("pairwise", output, x.shape(), |result| {
            Op::Pairwise(PairwiseOp { kind, x: x.clone(), y: y.clone(), result })
        })
    }
}

impl PairwiseOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let combine = |(x, y): (&f64, &f64)| if self.kind == Pairwise::Add { x + y } else { x * y };
        let (x, y) = (host.read(&self.x), host.read(&self.y));
        let rows = x.iter().zip(y.iter().cycle()).map(|(x, y)| x.iter().zip(y).map(combine).collect());
        host.deliver(&self.result, rows.collect());
    }
}
