//! From a joint projection to rotated queries, keys and values.

use super::cursor::Cursor;
use super::launch::{Launch, kernel};
use super::program::Program;
use super::view::View;
use crate::base::Result;
use crate::ensure;
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeadShape {
    pub heads: u32,
    pub kv_heads: u32,
    pub head_dim: u32,
}

impl HeadShape {
    pub fn query_cols(self) -> u32 {
        self.heads.saturating_mul(self.head_dim)
    }

    pub fn kv_cols(self) -> u32 {
        self.kv_heads.saturating_mul(self.head_dim)
    }
}

impl Launch {
    pub(super) fn head_shape(self, shape: HeadShape) -> Self {
        self.constant("HEADS", shape.heads).constant("KV_HEADS", shape.kv_heads).constant("HEAD_DIM", shape.head_dim)
    }
}

/// Which two dimensions of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// `i` and `i + n / 2`, as in transformers' Llama.
    Halves,
    /// `2i` and `2i + 1`.
    Neighbours,
}

#[derive(Clone)]
pub struct Rotation {
    /// A row for each position, with the cosine and the sine of each pair. Dimensions past its width do not rotate.
    pub angles: View,
    pub pairing: Pairing,
}

/// An RMS norm of each query and key head, before the rotation.
#[derive(Clone)]
pub struct HeadNorm {
    /// The gains of a query head, then those of a key head.
    pub gains: View,
    pub eps: f32,
}

#[derive(Clone)]
pub struct Heads<'a> {
    pub shape: HeadShape,
    pub norm: Option<HeadNorm>,
    pub rotation: Option<Rotation>,
    /// Where keys and values go, in f32 or f16. With them, each head of queries and keys is reordered alike. Without,
    /// `kv_heads` is 0 and the order is kept.
    pub keys_and_values: Option<(View, View)>,
    /// Row 0 is at the cursor's position, or else at 0. The caller keeps the cursor within the keys and the angles.
    pub cursor: Option<&'a Cursor>,
}

impl Program {
    /// Takes `joint [rows, (heads + 2 * kv_heads) * head_dim]` apart, and returns the queries.
    pub fn split_heads(&mut self, joint: &View, heads: &Heads) -> Result<View> {
        let HeadShape { heads: query_heads, kv_heads, head_dim } = heads.shape;
        heads.norm.iter().try_for_each(|norm| norm.gains.expect("rope", "head gains", [1, 2 * head_dim]))?;
        let (launch, queries) = self.heads_launch(heads, joint.shape())?;
        let launch = (launch.running(kernel!("split_heads")))
            .reducing(self.reducers(head_dim / 4), self.capabilities)
            .floats("x", joint)
            .optional("HEAD_NORM", heads.norm.as_ref(), |launch, norm| {
                launch.floats("gain", &norm.gains).float("eps", norm.eps)
            })
            .param("rows", joint.rows())
            .flat_grid(joint.rows() * (query_heads + 2 * kv_heads));
        self.push(launch)?;
        Ok(queries)
    }

    /// The operands of `heads.wgsl` for a projection of shape `[rows, cols]`, and the new queries.
    pub(super) fn heads_launch(&mut self, heads: &Heads, [rows, cols]: [u32; 2]) -> Result<(Launch, View)> {
        let shape = heads.shape;
        let kv_cols = if heads.keys_and_values.is_some() { shape.kv_cols() } else { 0 };
        ensure!(
            shape.head_dim.is_multiple_of(2)
                && kv_cols == shape.kv_cols()
                && u64::from(cols) == u64::from(shape.query_cols()) + 2 * u64::from(kv_cols),
            ShapeMismatch,
            "rope: a projection of shape [{rows}, {cols}] does not divide into even heads of {shape:?}"
        );
        let positions = if heads.cursor.is_some() { 1 } else { rows };
        for view in heads.keys_and_values.iter().flat_map(|(keys, values)| [keys, values]) {
            view.expect("rope", "keys and values", [view.rows().max(positions), kv_cols])?;
            ensure!((view.offset | view.stride).is_multiple_of(2), ShapeMismatch, "rope: keys start at an odd element");
        }
        let rotary_dim = heads.rotation.as_ref().map_or(0, |rotation| rotation.angles.cols());
        if let Some(Rotation { angles, .. }) = &heads.rotation {
            angles.expect("rope", "angles", [angles.rows().max(positions), rotary_dim.min(shape.head_dim) & !1])?;
            ensure!(angles.is_dense(), ShapeMismatch, "rope: the angles are not dense");
        }

        let queries = self.scratch(rows, shape.query_cols())?;
        let stored = [DType::F32, DType::F16];
        let launch = Launch::default()
            .head_shape(shape)
            .constant("ROTARY_DIM", rotary_dim)
            .flag("ROTATE_HALVES", heads.rotation.as_ref().is_some_and(|rotation| rotation.pairing == Pairing::Halves))
            .floats("queries", &queries)
            .optional("KEYS", heads.keys_and_values.as_ref(), |launch, (keys, values)| {
                launch.view("keys", keys, &stored).view("values", values, &stored)
            })
            .optional("ROTATES", heads.rotation.as_ref(), |launch, rotation| launch.floats("angles", &rotation.angles))
            .cursor(heads.cursor);
        Ok((launch, queries))
    }
}
