//! RoPE and the write to the KV cache: in the epilogue of the projection where that is possible, or else after it.

use super::Lowered;
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::ops::{Activation, AnglesOp, Destination, Heads, Linear, LinearOp, ProjectHeadsOp, SplitHeadsOp};

impl Lowered {
    pub(super) fn angles(&mut self, AnglesOp { position, turns, result }: &AnglesOp) {
        let launch = Launch::new(kernel!("angles")).view("position", position).view("turns", turns).result(result);
        let (rows, pairs) = (result.view.rows(), turns.rows());
        self.push(launch.param("rows", rows).param("pairs", pairs).threads(rows * pairs));
    }

    pub(super) fn split_heads(&mut self, SplitHeadsOp { joint, heads, queries }: &SplitHeadsOp) {
        let (shape, lanes) = (heads.shape, if self.capabilities.software { 1 } else { 32 });
        let launch = (operands(heads, queries).running(kernel!("split_heads")).head_norm(heads))
            .input("x", joint, shape.head_dim.is_multiple_of(4))
            .constant("LANES", lanes)
            .param("rows", joint.rows())
            .threads(joint.rows() * (shape.heads + 2 * shape.kv_heads) * lanes);
        self.push(launch);
    }

    pub(super) fn project_heads(&mut self, op: &ProjectHeadsOp) -> Result<()> {
        let ProjectHeadsOp { x, linear, precision, heads, queries } = op;
        let weight = &linear.weight;
        let plain = !weight.gated && linear.activation == Activation::Identity && linear.scales.is_none();
        let whole_heads = weight.parts.iter().all(|part| part.rows.is_multiple_of(heads.shape.head_dim));
        // A head's norm needs the whole head, which no one thread of a matmul has.
        if heads.norm.is_some() || !plain || !whole_heads {
            let joint = self.temporary([x.rows(), weight.outputs()])?;
            let result = joint.clone().into();
            self.linear(&LinearOp { x: x.clone(), linear: linear.clone(), precision: *precision, result })?;
            self.split_heads(&SplitHeadsOp { joint, heads: heads.clone(), queries: queries.clone() });
            return Ok(());
        }
        let epilogue = operands(heads, queries).flag("TO_HEADS", true);
        // A norm's gain beside a bias and the angles would be a ninth binding, where devices need allow only eight.
        let is_crowded = linear.bias.is_some() && heads.rotation.is_some() && heads.keys_and_values.is_some();
        if let Some(norm) = linear.norm.as_ref().filter(|_| is_crowded) {
            let normed = self.normed(x, norm)?;
            return self.matmuls(&normed, &Linear { norm: None, ..linear.clone() }, *precision, epilogue, false);
        }
        self.matmuls(x, linear, *precision, epilogue, false)
    }
}

/// For `#include head_pairs` and `#include heads`.
fn operands(heads: &Heads, queries: &Destination) -> Launch {
    (Launch::default().head_shape(heads.shape).rotation(heads))
        .flag("SIDE_BY_SIDE", heads.rotation.as_ref().is_some_and(|rotation| rotation.side_by_side))
        .destination("queries", queries, false)
        .optional("KEYS", heads.keys_and_values.as_ref(), |launch, (keys, values)| {
            launch.output("keys", keys).output("values", values)
        })
        .pages(heads.pages.as_ref())
}
