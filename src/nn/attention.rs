//! Causal self-attention over a KV cache.

use super::projection::Projection;
use crate::base::Result;
use crate::ops::{
    Attention, Cursor, HeadNorm, HeadShape, Heads, Linear, Mask, Norm, Output, Pairing, Program, Rotation, View,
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
    /// `[positions, kv_heads * head_dim]`, like `values`. The layer adds its rows to both.
    pub keys: &'a View,
    pub values: &'a View,
    /// A [`Rope`](super::Rope)'s table for as many positions, if the layer rotates.
    pub angles: Option<&'a View>,
    /// Where the rows stand; without it they start the sequence.
    pub cursor: Option<&'a Cursor>,
    /// The keys that each row sees, in place of the causal mask.
    pub ranges: Option<&'a View>,
}

impl SelfAttention {
    /// Normalises `x`, stores its keys and values, and returns its queries.
    pub fn project(&self, program: &mut Program, x: &View, norm: &Norm, context: &AttentionContext) -> Result<View> {
        let heads = Heads {
            shape: self.shape,
            norm: self.head_norm.clone(),
            rotation: context.angles.map(|angles| Rotation { angles: angles.clone(), pairing: self.pairing }),
            keys_and_values: Some((context.keys.clone(), context.values.clone())),
            cursor: context.cursor.cloned(),
        };
        program.project_heads(x, &Linear { norm: Some(norm.clone()), ..self.qkv.linear() }, &heads)
    }

    /// Attends with `queries`, which may be only the last of those projected, and projects the result.
    pub fn attend(
        &self,
        program: &mut Program,
        queries: &View,
        context: &AttentionContext,
        output: Output,
    ) -> Result<View> {
        let causal = Mask::Causal { cursor: context.cursor.cloned(), window: self.window };
        let attention = Attention {
            shape: self.shape,
            keys: context.keys.clone(),
            values: context.values.clone(),
            scale: self.scale,
            mask: context.ranges.cloned().map_or(causal, Mask::Ranges),
        };
        let mixed = program.attention(queries, &attention, Output::New)?;
        self.output.forward(program, &mixed, output)
    }
}
