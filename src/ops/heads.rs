//! From a joint projection to rotated queries, keys and values.

use super::interpreter::{HostMatrix, Interpreter};
use super::norm::rms_norm;
use super::program::{Destination, Output, Program};
use super::row_table::Pages;
use super::view::View;
use super::{HeadShape, Op, Pairing, QueryScaling};
use crate::base::Result;
use crate::ensure;
use crate::tensor::DType;

#[derive(Clone)]
pub struct Rotation {
    /// A row for each position, with the cosine and the sine of each pair. Dimensions past its width do not rotate.
    pub angles: View,
    pub pairing: Pairing,
    /// Whether each head is reordered so that the two dimensions of a pair lie side by side. Stored keys always are,
    /// and so must be the queries that meet them.
    pub side_by_side: bool,
}

/// An RMS norm of each query and key head, before the rotation.
#[derive(Clone)]
pub struct HeadNorm {
    /// The gains of a query head, then those of a key head if there are keys.
    pub gains: View,
    pub eps: f32,
    /// Whether each value head has one too, with no gains.
    pub of_values: bool,
}

/// What becomes of a joint projection `[rows, (heads + 2 * kv_heads) * head_dim]`.
#[derive(Clone)]
pub struct Heads {
    pub shape: HeadShape,
    pub norm: Option<HeadNorm>,
    pub rotation: Option<Rotation>,
    pub query_scaling: Option<QueryScaling>,
    /// Where keys and values go, in f32 or f16. Without them, `kv_heads` is 0.
    pub keys_and_values: Option<(View, View)>,
    /// Where each row stands. Without it the rows are positions 0 and up, and their keys lie in that order.
    pub pages: Option<Pages>,
}

pub struct SplitHeadsOp {
    pub joint: View,
    pub heads: Heads,
    pub queries: Destination,
}

impl Program {
    /// Takes a joint projection apart: stores the keys and values, and returns the queries.
    pub fn split_heads(&mut self, joint: &View, heads: &Heads, output: Output) -> Result<View> {
        joint.expect_floats("rope", "a projection", joint.shape())?;
        heads.check(joint.shape())?;
        self.push_to("rope", output, [joint.rows(), heads.shape.query_cols()], |queries| {
            Op::SplitHeads(SplitHeadsOp { joint: joint.clone(), heads: heads.clone(), queries })
        })
    }
}

impl SplitHeadsOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        self.heads.reference(host, host.read(&self.joint), &self.queries);
    }
}

impl Heads {
    /// Checks the operands against a projection of shape `[rows, cols]`.
    pub(super) fn check(&self, [rows, cols]: [u32; 2]) -> Result<()> {
        let shape = self.shape;
        let kv_cols = if self.keys_and_values.is_some() { shape.kv_cols() } else { 0 };
        ensure!(
            shape.head_dim.is_multiple_of(2)
                && kv_cols == shape.kv_cols()
                && u64::from(cols) == u64::from(shape.query_cols()) + 2 * u64::from(kv_cols),
            ShapeMismatch,
            "rope: a projection of shape [{rows}, {cols}] does not divide into even heads of {shape:?}"
        );
        let gains = if kv_cols == 0 { shape.head_dim } else { 2 * shape.head_dim };
        self.norm.iter().try_for_each(|norm| norm.gains.expect_floats("rope", "head gains", [1, gains]))?;
        self.pages.iter().try_for_each(|pages| pages.check("rope", rows))?;
        let positions = if self.pages.is_some() { 1 } else { rows };
        for view in self.keys_and_values.iter().flat_map(|(keys, values)| [keys, values]) {
            view.expect("rope", "keys and values", [view.rows().max(positions), kv_cols], &[DType::F32, DType::F16])?;
            let is_even = (view.offset() | view.stride()).is_multiple_of(2);
            ensure!(is_even, ShapeMismatch, "rope: keys start at an odd element");
        }
        if let Some(Rotation { angles, side_by_side, .. }) = &self.rotation {
            ensure!(*side_by_side || kv_cols == 0, Internal, "rope: keys are stored with their pairs side by side");
            angles.expect_f32(
                "rope",
                "angles",
                [angles.rows().max(positions), angles.cols().min(shape.head_dim) & !1],
            )?;
            ensure!(angles.is_dense(), ShapeMismatch, "rope: the angles are not dense");
        }
        Ok(())
    }

    pub(super) fn reference(&self, host: &mut Interpreter, joint: HostMatrix, queries: &Destination) {
        let HeadShape { heads, kv_heads, head_dim } = self.shape;
        let table = self.pages.as_ref().map(|pages| (pages, pages.rows.read(host)));
        for (row, mut values) in joint.into_iter().enumerate() {
            let (position, angles_row, stored_at) = table.as_ref().map_or((row, row, Some(row)), |(pages, rows)| {
                let own = rows[row];
                let stored_at = pages.locate(host, own.slot, own.position..own.position + 1)[0];
                (own.position as usize, own.angles as usize, Some(stored_at).filter(|_| !own.is_padding()))
            });
            for (head, index) in values.chunks_mut(head_dim as usize).zip(0..) {
                if index >= heads + kv_heads {
                    if let Some(norm) = self.norm.as_ref().filter(|norm| norm.of_values) {
                        head.copy_from_slice(&rms_norm(head, norm.eps));
                    }
                    continue;
                }
                if let Some(HeadNorm { gains, eps, .. }) = &self.norm {
                    let (gains, normed) = (host.read_row(gains, 0), rms_norm(head, *eps));
                    let gains = &gains[if index < heads { 0 } else { head.len() }..];
                    (0..head.len()).for_each(|dim| head[dim] = normed[dim] * gains[dim]);
                }
                if let Some(Rotation { angles, pairing, side_by_side }) = &self.rotation {
                    rotate(head, &host.read_row(angles, angles_row), *pairing, *side_by_side);
                }
                if let Some(QueryScaling { rate, period }) = self.query_scaling.filter(|_| index < heads) {
                    let factor = 1.0 + f64::from(rate) * f64::from(position as u32 / period).ln_1p();
                    head.iter_mut().for_each(|value| *value *= factor);
                }
            }
            let (query, rest) = values.split_at(self.shape.query_cols() as usize);
            host.deliver_row(queries, row, query.into());
            if let (Some((keys, values)), Some(stored_at)) = (&self.keys_and_values, stored_at) {
                host.write_row(keys, stored_at, &rest[..rest.len() / 2]);
                host.write_row(values, stored_at, &rest[rest.len() / 2..]);
            }
        }
    }
}

fn rotate(head: &mut [f64], angles: &[f64], pairing: Pairing, side_by_side: bool) {
    let (before, pairs) = (head.to_vec(), angles.len() / 2);
    for pair in 0..pairs {
        let neighbours = [2 * pair, 2 * pair + 1];
        let from = if pairing == Pairing::Halves { [pair, pair + pairs] } else { neighbours };
        let to = if side_by_side { neighbours } else { from };
        let ([a, b], [cos, sin]) = (from.map(|dim| before[dim]), neighbours.map(|at| angles[at]));
        (head[to[0]], head[to[1]]) = (a * cos - b * sin, b * cos + a * sin);
    }
}
