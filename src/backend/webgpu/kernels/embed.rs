//! Table look-ups.

use super::launch::{Launch, kernel};
use super::matrix::Matrix;
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;
use crate::tensor::DType;

/// Which rows of a table to take. The views are vectors of u32.
#[derive(Clone, Copy)]
pub enum Ids<'a> {
    Each(&'a View),
    /// `count` rows from the one that `first` holds.
    From {
        first: &'a View,
        count: u32,
    },
}

impl Program {
    /// Rows of `table` times `scale`. An id that the table lacks leaves its row of the result as it was.
    pub fn embed(&mut self, table: &Matrix, ids: Ids, scale: f32, output: Output) -> Result<View> {
        let (view, rows) = match ids {
            Ids::Each(view) => (view, view.cols()),
            Ids::From { first, count } => (first, count),
        };
        let launch = Launch::new(kernel!("embed"))
            .view("ids", view, &[DType::U32])
            .flag("CONSECUTIVE", matches!(ids, Ids::From { .. }))
            .param("rows", rows)
            .float("scale", scale);
        let (launch, result) = self.result("embed", launch, output, [rows, table.cols])?;
        for (first, part) in table.placed_parts() {
            let launch = launch.clone().weights(table, part).param("first", first).param("weight_rows", part.rows);
            self.push(launch.threads(rows * table.cols.div_ceil(8)))?;
        }
        Ok(result)
    }
}
