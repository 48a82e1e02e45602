//! Sums and products, element by element.

use super::interpreter::Interpreter;
use super::program::{Destination, Output, Program};
use super::strided::Strided;
use super::view::View;
use super::{Op, Pairwise};
use crate::base::Result;
use crate::ensure;

pub struct PairwiseOp {
    pub kind: Pairwise,
    pub x: Strided,
    pub y: Strided,
    pub result: Destination,
}

impl Program {
    /// The two walks are equally long, and fill the result row by row.
    pub fn pairwise(&mut self, kind: Pairwise, x: &Strided, y: &Strided, output: Output) -> Result<View> {
        let (count, other) = (x.check("pairwise")?, y.check("pairwise")?);
        ensure!(count == other, ShapeMismatch, "pairwise: expected {count} elements in each operand, found {other}");
        [x, y].iter().try_for_each(|operand| operand.view.expect_floats("pairwise", "x", operand.view.shape()))?;
        self.push_to("pairwise", output, output.shape_for(count), |result| {
            Op::Pairwise(PairwiseOp { kind, x: x.clone(), y: y.clone(), result })
        })
    }
}

impl PairwiseOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let combine = |(x, y): (f64, f64)| if self.kind == Pairwise::Add { x + y } else { x * y };
        let values: Vec<f64> = self.x.read(host).into_iter().zip(self.y.read(host)).map(combine).collect();
        host.deliver_flat(&self.result, &values);
    }
}
