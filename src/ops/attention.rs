//! Scaled dot-product attention with grouped heads.

use super::heads::{Heads, SplitHeadsOp};
use super::interpreter::{Interpreter, dot};
use super::program::{Destination, Output, Program};
use super::row_table::Pages;
use super::softmax::softmax;
use super::strided::Strided;
use super::view::View;
use super::{HeadShape, Op};
use crate::base::Result;
use crate::ensure;
use crate::tensor::DType;

/// A mask of this or less hides its key.
const HIDDEN: f64 = -1e30;

/// Which keys each query sees.
#[derive(Clone)]
pub enum Mask {
    All,
    /// Its own and earlier ones, `window` at most. The queries end at the last key.
    Causal {
        window: Option<u32>,
    },
    /// The queries stand at `position` and up, which only the device knows. Each sees the keys up to the last query's,
    /// or if it is `causal` up to its own, and `window` of them at most.
    From {
        position: View,
        causal: bool,
        window: Option<u32>,
    },
    /// As `Causal`, among the keys of each query's own sequence.
    Paged {
        pages: Pages,
        window: Option<u32>,
        /// Whether the queries are consecutive positions of one sequence, which can share the loads of their keys.
        is_chunk: bool,
    },
    /// `[queries, 2]` in u32: the first key and one past the last. Neither may fall from one query to the next.
    Ranges(View),
}

/// What queries attend to.
#[derive(Clone)]
pub struct Attention {
    pub shape: HeadShape,
    /// `[keys, kv_heads * head_dim]`, like `values`.
    pub keys: View,
    pub values: View,
    /// The factor of the scores.
    pub scale: f32,
    pub mask: Mask,
}

pub struct AttentionOp {
    pub queries: View,
    pub attention: Attention,
    /// `[heads, queries, keys]`. Floats are added to the scores, and among integers a zero hides its key. A query that
    /// is left with no key gives zeros.
    pub score_mask: Option<Strided>,
    pub result: Destination,
}

/// Two ops of which the first makes the queries of the second. Nothing else reads those, so they need not be stored.
pub struct JointAttentionOp {
    pub split: SplitHeadsOp,
    pub attention: AttentionOp,
}

impl Program {
    /// [`split_heads`](Self::split_heads), and then attention to the same pages, keys and values.
    pub fn joint_attention(
        &mut self,
        joint: &View,
        heads: &Heads,
        attention: &Attention,
        output: Output,
    ) -> Result<View> {
        let queries = self.split_heads(joint, heads, Output::New)?;
        let result = self.attention(&queries, attention, output)?;
        if let (Some(Op::Attention(attention)), Some(Op::SplitHeads(split))) = (self.ops.pop(), self.ops.pop()) {
            self.push(Op::JointAttention(JointAttentionOp { split, attention }));
        }
        Ok(result)
    }

    /// `queries [rows, heads * head_dim]` to a result of the same shape.
    pub fn attention(&mut self, queries: &View, attention: &Attention, output: Output) -> Result<View> {
        self.masked_attention(queries, attention, None, output)
    }

    /// With `biases [2 * rows - 1, heads]` added to the scores, by how far a key's row is past its query's.
    pub fn attention_by_distance(
        &mut self,
        queries: &View,
        attention: &Attention,
        biases: &View,
        output: Output,
    ) -> Result<View> {
        self.masked_attention(queries, attention, Some(Strided::by_distance(biases)?), output)
    }

    /// With a [`score_mask`](AttentionOp::score_mask).
    pub fn masked_attention(
        &mut self,
        queries: &View,
        attention: &Attention,
        score_mask: Option<Strided>,
        output: Output,
    ) -> Result<View> {
        let Attention { shape, keys, values, mask, .. } = attention;
        ensure!(
            shape.kv_heads > 0 && shape.heads.is_multiple_of(shape.kv_heads),
            ShapeMismatch,
            "attention: {} query heads do not divide among {} key heads",
            shape.heads,
            shape.kv_heads
        );
        let min_keys = if matches!(mask, Mask::Causal { .. }) { queries.rows() } else { 1 };
        queries.expect_floats("attention", "queries", [queries.rows(), shape.query_cols()])?;
        keys.expect_floats("attention", "keys", [keys.rows().max(min_keys), shape.kv_cols()])?;
        values.expect_floats("attention", "values", keys.shape())?;
        match mask {
            Mask::Ranges(ranges) => ranges.expect("attention", "ranges", [queries.rows(), 2], &[DType::U32])?,
            Mask::Paged { pages, .. } => pages.check("attention", queries.rows())?,
            Mask::From { position, .. } => position.expect_position("attention")?,
            Mask::All | Mask::Causal { .. } => {}
        }
        let scores = [shape.heads, queries.rows(), keys.rows()];
        let fits = score_mask.as_ref().is_none_or(|mask| mask.extents().eq(scores));
        ensure!(fits, ShapeMismatch, "attention: expected a mask of shape {scores:?}");
        self.push_to("attention", output, queries.shape(), |result| {
            Op::Attention(AttentionOp { queries: queries.clone(), attention: attention.clone(), score_mask, result })
        })
    }
}

impl JointAttentionOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        self.split.reference(host);
        self.attention.reference(host);
    }
}

impl AttentionOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let Attention { shape, keys, values, scale, .. } = &self.attention;
        let (keys, values, size) = (host.read(keys), host.read(values), shape.head_dim as usize);
        let score_mask = self.score_mask.as_ref().map(|mask| {
            let hides = |allowed: f64| if allowed == 0.0 { f64::NEG_INFINITY } else { 0.0 };
            let values = mask.read(host);
            if mask.view.dtype().is_gpu_float() { values } else { values.into_iter().map(hides).collect() }
        });
        for (row, query) in host.read(&self.queries).iter().enumerate() {
            let (seen, mut mixed) = (self.seen_keys(host, row), vec![0.0; query.len()]);
            for (head, (query, mixed)) in query.chunks(size).zip(mixed.chunks_mut(size)).enumerate() {
                let start = head / (shape.heads / shape.kv_heads) as usize * size;
                let first_score = (head * self.queries.rows() as usize + row) * keys.len();
                let added = |key: usize| score_mask.as_ref().map_or(0.0, |mask| mask[first_score + key]);
                let seen: Vec<_> = seen.iter().copied().filter(|&key| added(key) > HIDDEN).collect();
                let score = |&key: &usize| f64::from(*scale) * dot(query, &keys[key][start..]) + added(key);
                let scores: Vec<_> = seen.iter().map(score).collect();
                for (&key, weight) in seen.iter().zip(softmax(&scores)) {
                    mixed.iter_mut().zip(&values[key][start..]).for_each(|(sum, value)| *sum += weight * value);
                }
            }
            host.deliver_row(&self.result, row, mixed);
        }
    }

    /// The rows of the keys that a query sees.
    fn seen_keys(&self, host: &Interpreter, row: usize) -> Vec<usize> {
        let (rows, keys) = (self.queries.rows(), self.attention.keys.rows());
        let up_to = |end: u32, window: &Option<u32>| window.map_or(0, |window| end.saturating_sub(window))..end;
        let range = match &self.attention.mask {
            Mask::All => 0..keys,
            Mask::Ranges(ranges) => {
                let range = host.read_row(ranges, row);
                range[0] as u32..range[1] as u32
            }
            Mask::Causal { window } => up_to(keys - rows + row as u32 + 1, window),
            Mask::From { position, causal, window } => {
                let count = if *causal { row as u32 + 1 } else { rows };
                let range = up_to(host.read_word(position).saturating_add(count), window);
                range.start..range.end.min(keys)
            }
            Mask::Paged { pages, window, .. } => {
                let own = pages.rows.read(host)[row];
                return pages.locate(host, own.slot, up_to(own.position + 1, window));
            }
        };
        range.map(|key| key as usize).collect()
    }
}
