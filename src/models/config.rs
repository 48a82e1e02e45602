//! The fields that the configs of all transformers share.

use crate::base::Result;
use crate::base::fields::Fields;
use crate::ensure;
use crate::ops::{Activation, HeadShape};

const MAX_LAYERS: u32 = 1024;
const MAX_HEADS: u32 = 1024;
const MAX_HEAD_DIM: u32 = 1024;

impl Fields<'_> {
    pub(super) fn layer_count(&self, key: &str) -> Result<u32> {
        self.size_to(key, MAX_LAYERS)
    }

    /// Checks that the ops can run these heads.
    pub(super) fn heads(&self, shape: HeadShape) -> Result<HeadShape> {
        let HeadShape { heads, kv_heads, head_dim } = shape;
        if !heads.is_multiple_of(kv_heads) {
            return Err(self.invalid("num_key_value_heads", &format!("a divisor of the {heads} attention heads")));
        }
        ensure!(
            (2..=MAX_HEAD_DIM).contains(&head_dim) && head_dim.is_multiple_of(2) && heads <= MAX_HEADS,
            UnsupportedModel,
            "{}: expected at most {MAX_HEADS} heads with an even head_dim of at most {MAX_HEAD_DIM}, found {heads} \
             with {head_dim}",
            self.file()
        );
        Ok(shape)
    }

    /// Heads that divide `hidden_size` among them, each with keys and values of its own.
    pub(super) fn plain_heads(&self, key: &str, hidden_size: u32) -> Result<HeadShape> {
        let heads = self.size(key)?;
        if !hidden_size.is_multiple_of(heads) {
            return Err(self.invalid(key, &format!("a divisor of the hidden size {hidden_size}")));
        }
        self.heads(HeadShape { heads, kv_heads: heads, head_dim: hidden_size / heads })
    }

    pub(super) fn epsilon(&self, key: &str) -> Result<f32> {
        let eps =
            self.required(key, "a number from 0 to 1", |value| value.as_f64().filter(|eps| (0.0..=1.0).contains(eps)));
        Ok(eps? as f32)
    }

    /// An activation by its name in transformers.
    pub(super) fn activation(&self, key: &str) -> Result<Activation> {
        Ok(match self.string(key)? {
            None => return Err(self.invalid(key, "the name of an activation")),
            Some("silu" | "swish") => Activation::Silu,
            Some("gelu") => Activation::Gelu,
            Some("gelu_new" | "gelu_fast" | "gelu_pytorch_tanh") => Activation::GeluTanh,
            Some("relu") => Activation::Relu,
            Some(_) => return Err(self.unsupported(key, "silu, gelu, gelu_new or relu")),
        })
    }
}
