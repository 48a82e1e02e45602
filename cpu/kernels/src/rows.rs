//! The ops that treat each row by itself.

use holdfast_cpu_protocol::{Activation, Destination, Ids, Matrix, Norm, Pairwise, Pooling, View, Walk};

use crate::dense::Block;
use crate::memory::Workspace;
use crate::plan::Plan;
use crate::view::{self, Rows, walked};
use crate::{linear, simd, tables};

impl Plan {
    /// Adds a stage that delivers what `fill` makes of each row, with further runs of `words` in its workspace.
    fn each_row(
        &mut self,
        result: Destination,
        words: &[usize],
        fill: impl Fn(usize, &mut [f32], Workspace) + Sync + 'static,
    ) {
        let cols = result.view.cols as usize;
        self.each(result.view.rows as usize, 16 * cols, &[&[cols], words].concat(), move |row, mut workspace| {
            let values = workspace.take(cols);
            fill(row, values, workspace);
            view::deliver(&result, row, 0, values);
        });
    }

    pub fn map(&mut self, x: View, activation: Activation, scale: f32, result: Destination) {
        self.each_row(result, &[], move |row, values, _| {
            x.read(row, 0, values);
            simd::activate(values, activation);
            simd::scale(values, scale);
        });
    }

    pub fn norm(&mut self, x: View, norm: Norm, factor: Option<View>, result: Destination) {
        self.each_row(Destination { accumulates: false, ..result }, &[], move |row, values, _| {
            x.read(row, 0, values);
            view::normalise(values, &norm);
            if result.accumulates {
                result.view.combine(row, 0, values, |value, held| value + held);
            }
            factor.inspect(|factor| simd::scale(values, factor.floats(0)[0]));
        });
    }

    pub fn gate(&mut self, x: View, gates: View, result: Destination) {
        let count = gates.cols as usize;
        self.each_row(result, &[count], move |row, values, mut workspace| {
            let factors = workspace.take(count);
            gates.read(row, 0, factors);
            simd::sigmoid(factors);
            x.read(row, 0, values);
            values.chunks_mut(values.len() / count).zip(factors).for_each(|(run, factor)| simd::scale(run, *factor));
        });
    }

    pub fn pairwise(&mut self, kind: Pairwise, x: Walk<2>, y: Walk<2>, result: Destination) {
        self.each_row(result, &[], move |row, values, _| {
            for (col, value) in values.iter_mut().enumerate() {
                let (x, y) = (walked(&x, [row, col]), walked(&y, [row, col]));
                *value = if kind == Pairwise::Add { x + y } else { x * y };
            }
        });
    }

    pub fn pool(&mut self, x: View, ranges: View, pooling: Pooling, result: Destination) {
        self.each_row(result, &[], move |text, values, _| {
            let [start, end] = [0, 1].map(|col| ranges.word(text, col) as usize);
            x.read(if pooling == Pooling::Last { end - 1 } else { start }, 0, values);
            let count = (end - start) as f32;
            let divisor = match pooling {
                Pooling::First | Pooling::Last => return,
                Pooling::Max => 1.0,
                Pooling::Mean => count,
                Pooling::RootMean => count.sqrt(),
                Pooling::WeightedMean => count * (count + 1.0) / 2.0,
            };
            for row in start + 1..end {
                let weight = if pooling == Pooling::WeightedMean { (row - start + 1) as f32 } else { 1.0 };
                match pooling {
                    Pooling::Max => x.combine(row, 0, values, |most, value| if value > most { value } else { most }),
                    _ => x.combine(row, 0, values, |sum, value| sum + weight * value),
                }
            }
            simd::scale(values, divisor.recip());
        });
    }

    pub fn embed(&mut self, table: Matrix, ids: Ids, scale: f32, result: Destination) {
        let cols = table.cols as usize;
        self.each_row(result, &[4 * cols], move |row, values, mut workspace| {
            let mut id = match ids {
                Ids::Each(ids) => ids.word(0, row),
                Ids::Tokens(rows) => tables::token(&rows, tables::row(&rows, row)),
                Ids::Positions(rows) => tables::row(&rows, row).position,
            };
            for part in &table.parts {
                if id < part.rows {
                    let (id, quad) = (id as usize, Block::of(workspace.take(4 * cols), cols));
                    linear::widen(part, cols, id & !3..id + 1, quad);
                    view::copy(quad.row(id % 4).slice(cols), values);
                    return simd::scale(values, scale);
                }
                id -= part.rows;
            }
            values.fill(0.0);
        });
    }
}
