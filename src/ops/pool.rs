//! From the states of a text's tokens to one vector.

use super::interpreter::Interpreter;
use super::program::{Destination, Output, Program};
use super::view::View;
use super::{Op, Pooling};
use crate::base::Result;
use crate::tensor::DType;

pub struct PoolOp {
    pub x: View,
    pub ranges: View,
    pub pooling: Pooling,
    pub result: Destination,
}

impl Program {
    /// A row for each of `ranges [texts, 2]`, which has the start and the end of at least one row of `x`.
    pub fn pool(&mut self, x: &View, ranges: &View, pooling: Pooling, output: Output) -> Result<View> {
        x.expect_floats("pool", "x", x.shape())?;
        ranges.expect("pool", "ranges", [ranges.rows(), 2], &[DType::U32])?;
        self.push_to("pool", output, [ranges.rows(), x.cols()], |result| {
            Op::Pool(PoolOp { x: x.clone(), ranges: ranges.clone(), pooling, result })
        })
    }
}

impl PoolOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let x = host.read(&self.x);
        let pool = |range: &Vec<f64>| {
            let rows = &x[range[0] as usize..range[1] as usize];
            let count = rows.len() as f64;
            let column = |col: usize| {
                let values = rows.iter().map(|row| row[col]);
                match self.pooling {
                    Pooling::First => rows[0][col],
                    Pooling::Last => rows[rows.len() - 1][col],
                    Pooling::Max => values.fold(f64::MIN, f64::max),
                    Pooling::Mean => values.sum::<f64>() / count,
                    Pooling::RootMean => values.sum::<f64>() / count.sqrt(),
                    Pooling::WeightedMean => {
                        let weighted = values.zip(1..).map(|(value, place)| value * f64::from(place));
                        weighted.sum::<f64>() / (count * (count + 1.0) / 2.0)
                    }
                }
            };
            (0..self.x.cols() as usize).map(column).collect()
        };
        host.deliver(&self.result, host.read(&self.ranges).iter().map(pool).collect());
    }
}
