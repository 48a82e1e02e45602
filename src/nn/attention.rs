//! Causal self-attention over a KV cache.

use super::projection::Projection;
use crate::bail;
use crate::base::Result;
use crate::ops::{
    Attention, HeadNorm, HeadShape, Heads, Mask, Norm, Output, Pages, Pairing, Program, QueryScaling, Rotation, View,
};

pub struct SelfAttention {
    /// The rows of the queries, then of the keys and the values if it `has_keys`, then of any gates.
    pub input: Projection,
    pub shape: HeadShape,
    /// Whether it stores keys and values. If not, it reads an earlier layer's.
    pub has_keys: bool,
    pub query_scaling: Option<QueryScaling>,
    pub head_norm: Option<HeadNorm>,
    pub pairing: Pairing,
    /// The factor of the scores.
    pub scale: f32,
    /// How many keys a query sees, its own included.
    pub window: Option<u32>,
}

/// What one layer's attention needs of the sequence that its rows belong to.
pub struct AttentionContext<'a> {
    /// `kv_heads * head_dim` wide, like `values`.
    pub keys: &'a View,
    pub values: &'a View,
    /// A [`Rope`](super::Rope)'s table if the layer rotates.
    pub angles: Option<&'a View>,
    pub placement: Placement<'a>,
}

/// Where the rows of a pass stand, and so which keys each sees.
#[derive(Clone)]
pub enum Placement<'a> {
    /// They are one whole sequence, and this lists the keys that each sees, as [`Mask::Ranges`] does.
    Whole(&'a View),
    /// They continue sequences in a pool. `is_chunk` is as in [`Mask::Paged`].
    Paged { pages: Pages, is_chunk: bool },
}

impl Placement<'_> {
    pub fn rows(&self) -> u32 {
        match self {
            Self::Whole(ranges) => ranges.rows(),
            Self::Paged { pages, .. } => pages.rows.count(),
        }
    }

    /// That of the last row alone.
    pub fn last_row(&self) -> Result<Self> {
        let Self::Paged { pages, .. } = self else { bail!(Internal, "only a row table has a last row") };
        Ok(Self::Paged { pages: Pages { rows: pages.rows.last()?, tables: pages.tables.clone() }, is_chunk: false })
    }
}

impl SelfAttention {
    /// Stores the keys and values of `norm(x)`, and attends with its queries, or with those of the last row alone.
    pub fn forward(
        &self,
        program: &mut Program,
        (x, norm): (&View, &Norm),
        context: &AttentionContext,
        only_last: bool,
    ) -> Result<View> {
        let (heads, linear) = (self.heads(context), self.input.linear_on(program, x, Some(norm))?);
        let cols = heads.shape.query_cols() + 2 * heads.shape.kv_cols();
        let placement = if only_last { context.placement.last_row()? } else { context.placement.clone() };
        let (attention, own) =
            (self.attention(context, placement), |all: View| if only_last { all.last_row() } else { Ok(all) });
        // A step's matmul cannot rotate and store in the same launch as it does any of these, but its attention can.
        let is_busy = self.head_norm.is_some() || linear.bias.is_some() || linear.weight.parts.len() > 1;
        let is_step = !only_last && matches!(context.placement, Placement::Paged { is_chunk: false, .. });
        let has_gates = cols < self.input.outputs();
        if !(has_gates || is_step && is_busy) {
            let queries = program.project_heads(x, &linear, &heads, Output::New)?;
            return program.attention(&own(queries)?, &attention, Output::New);
        }
        let all = program.linear(x, &linear, Output::New)?;
        let mixed = if is_step {
            program.joint_attention(&all.slice_cols(0, cols)?, &heads, &attention, Output::New)?
        } else {
            let queries = program.split_heads(&all.slice_cols(0, cols)?, &heads, Output::New)?;
            program.attention(&own(queries)?, &attention, Output::New)?
        };
        if has_gates {
            program.gate(&mixed, &own(all.slice_cols(cols, all.cols() - cols)?)?, Output::New)
        } else {
            Ok(mixed)
        }
    }

    fn heads(&self, context: &AttentionContext) -> Heads {
        let rotation = |angles: &View| Rotation { angles: angles.clone(), pairing: self.pairing, side_by_side: true };
        Heads {
            shape: HeadShape { kv_heads: if self.has_keys { self.shape.kv_heads } else { 0 }, ..self.shape },
            norm: self.head_norm.clone(),
            rotation: context.angles.map(rotation),
            query_scaling: self.query_scaling,
            keys_and_values: self.has_keys.then(|| (context.keys.clone(), context.values.clone())),
            pages: if let Placement::Paged { pages, .. } = &context.placement { Some(pages.clone()) } else { None },
        }
    }

    fn attention(&self, context: &AttentionContext, placement: Placement) -> Attention {
        Attention {
            shape: self.shape,
            keys: context.keys.clone(),
            values: context.values.clone(),
            scale: self.scale,
            mask: match placement {
                Placement::Whole(ranges) => Mask::Ranges(ranges.clone()),
                Placement::Paged { pages, is_chunk } => Mask::Paged { pages, window: self.window, is_chunk },
            },
        }
    }
}
