//! Causal self-attention over a KV cache.

use super::projection::Projection;
use crate::bail;
use crate::base::Result;
use crate::ops::{
    Attention, HeadNorm, HeadShape, Heads, Linear, Mask, Norm, Output, Pages, Pairing, Program, Rotation, View,
};

pub struct SelfAttention {
    /// The rows of the queries, the keys and the values.
    pub qkv: Projection,
    pub output: Projection,
    pub shape: HeadShape,
    pub head_norm: Option<HeadNorm>,
    pub pairing: Pairing,
    /// The factor of the scores.
    pub scale: f32,
    /// How many keys a query sees, its own included.
    pub window: Option<u32>,
}

/// What one layer's attention needs of the sequence that its rows belong to.
pub struct AttentionContext<'a> {
    /// `kv_heads * head_dim` wide, like `values`. The layer adds its rows to both.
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
    /// That of the last row alone.
    pub fn last_row(&self) -> Result<Self> {
        let Self::Paged { pages, .. } = self else { bail!(Internal, "only a row table has a last row") };
        Ok(Self::Paged { pages: Pages { rows: pages.rows.last()?, tables: pages.tables.clone() }, is_chunk: false })
    }
}

impl SelfAttention {
    /// Normalises `x`, stores its keys and values, and returns its queries.
    pub fn project(&self, program: &mut Program, x: &View, norm: &Norm, context: &AttentionContext) -> Result<View> {
        let heads = Heads {
            shape: self.shape,
            norm: self.head_norm.clone(),
            rotation: context.angles.map(|angles| Rotation { angles: angles.clone(), pairing: self.pairing }),
            keys_and_values: Some((context.keys.clone(), context.values.clone())),
            pages: if let Placement::Paged { pages, .. } = &context.placement { Some(pages.clone()) } else { None },
        };
        program.project_heads(x, &Linear { norm: Some(norm.clone()), ..self.qkv.linear() }, &heads)
    }

    /// Attends with `queries` and projects the result.
    pub fn attend(
        &self,
        program: &mut Program,
        queries: &View,
        context: &AttentionContext,
        output: Output,
    ) -> Result<View> {
        let attention = Attention {
            shape: self.shape,
            keys: context.keys.clone(),
            values: context.values.clone(),
            scale: self.scale,
            mask: match context.placement.clone() {
                Placement::Whole(ranges) => Mask::Ranges(ranges.clone()),
                Placement::Paged { pages, is_chunk } => Mask::Paged { pages, window: self.window, is_chunk },
            },
        };
        let mixed = program.attention(queries, &attention, Output::New)?;
        self.output.forward(program, &mixed, output)
    }
}
