//! What a decoder is made of, whatever its family.

use super::families;
use super::rope::Rope;
use crate::base::Result;
use crate::models::config::Config;
use crate::ops::{Activation, HeadShape, Pairing};

/// Which modules a layer has, and what the checkpoint calls them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// An RMS norm before attention and one before a gated MLP.
    Llama,
    /// Llama's, and a norm after each of the two.
    Gemma,
    /// Layer norms, a plain MLP and a table of positions.
    Gpt2,
}

/// What differs from layer to layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerAttention {
    /// How many keys a query sees, its own included.
    pub window: Option<u32>,
    /// An index into [`DecoderConfig::ropes`].
    pub rope: Option<usize>,
    /// The factor of the scores.
    pub scale: f32,
}

#[derive(Clone, Debug)]
pub struct DecoderConfig {
    pub architecture: String,
    pub layout: Layout,
    pub vocab_size: u32,
    pub hidden_size: u32,
    pub intermediate_size: u32,
    pub layers: u32,
    pub max_positions: u32,
    pub heads: HeadShape,
    /// One for each layer.
    pub attention: Vec<LayerAttention>,
    /// That of the layers with full attention, then Gemma's for those with a window. GPT-2 has none.
    pub ropes: Vec<Rope>,
    pub pairing: Pairing,
    /// Whether each query and key head has an RMS norm.
    pub head_norm: bool,
    /// What is added to each stored gain of an RMS norm: 1 in Gemma's safetensors.
    pub gain_offset: f32,
    pub embedding_scale: f32,
    pub qkv_bias: bool,
    pub attention_out_bias: bool,
    pub mlp_bias: bool,
    pub activation: Activation,
    pub eps: f32,
    /// Whether the embedding table also makes the logits.
    pub tied: bool,
}

impl DecoderConfig {
    /// Reads transformers' `config.json`.
    pub fn read(config: Config) -> Result<Self> {
        families::read(config)
    }

    /// The length past which every position of a sequence rotates differently.
    pub fn rope_switch(&self) -> Option<u32> {
        self.ropes.iter().find_map(|rope| Some(rope.long.as_ref()?.after))
    }

    /// What a position adds to the largest binding that grows with the sequence: a layer's keys, or the angles.
    pub fn bound_bytes_per_position(&self) -> u64 {
        self.ropes.iter().map(|rope| 4 * u64::from(rope.width())).fold(2 * u64::from(self.heads.kv_cols()), u64::max)
    }
}
