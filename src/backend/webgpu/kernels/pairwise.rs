//! Sums and products of two matrices, element by element.

use super::launch::{Launch, kernel};
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairwise {
    Add,
    Multiply,
}

impl Program {
    /// `y` has the columns of `x`, and repeats down its rows.
    pub fn pairwise(&mut self, op: Pairwise, x: &View, y: &View, output: Output) -> Result<View> {
        y.expect("pairwise", "a second operand", [y.rows(), x.cols()])?;
        let whole = x.cols().is_multiple_of(4);
        let launch = Launch::new(kernel!("pairwise"))
            .flag("MULTIPLY", op == Pairwise::Multiply)
            .input("x", x, whole)
            .input("y", y, whole)
            .param("rows", x.rows())
            .param("y_rows", y.rows())
            .param("cols", x.cols())
            .threads(x.rows() * x.cols().div_ceil(4));
        self.push_with("pairwise", launch, output, x.shape())
    }
}
