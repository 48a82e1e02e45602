//! The softmax as an operation of its own. Attention and sampling have theirs fused in.

use super::launch::{Launch, kernel};
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;

impl Program {
    /// Row by row.
    pub fn softmax(&mut self, x: &View, output: Output) -> Result<View> {
        let launch = Launch::new(kernel!("softmax"))
            .reducing(self.reducers(x.cols() / 8), self.capabilities)
            .input("x", x, x.cols().is_multiple_of(4))
            .param("rows", x.rows())
            .param("cols", x.cols())
            .flat_grid(x.rows());
        self.push_with("softmax", launch, output, x.shape())
    }
}
