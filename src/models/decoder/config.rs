//! What a decoder is made of, whatever its family.

use super::families;
use super::names::TensorNames;
use super::rope::ScaledRope;
use crate::base::Result;
use crate::base::fields::Fields;
use crate::nn::{Module, WeightScope};
use crate::ops::{Activation, HeadShape, Norm, Pairing};

#[derive(Clone, Debug)]
pub struct DecoderConfig {
    /// The config's `model_type`, or a GGUF file's architecture.
    pub architecture: String,
    pub(super) names: &'static TensorNames,
    pub vocab_size: u32,
    pub hidden_size: u32,
    pub max_positions: u32,
    pub embedding_scale: f32,
    pub layers: Vec<LayerSpec>,
    /// Layers share these, and so their tables. GPT-2 has none, and Gemma a second for its windowed layers.
    pub ropes: Vec<ScaledRope>,
    pub final_norm: NormSpec,
    /// Whether the embedding table also makes the logits.
    pub tied: bool,
}

/// A layer adds two branches to the residual stream: a mixer, which looks at other tokens, and a feed-forward block.
#[derive(Clone, Copy, Debug)]
pub struct LayerSpec {
    pub mixer: MixerSpec,
    pub ffn: MlpSpec,
    pub norms: LayerNorms,
}

#[derive(Clone, Copy, Debug)]
pub enum MixerSpec {
    Attention(AttentionSpec),
}

#[derive(Clone, Copy, Debug)]
pub struct AttentionSpec {
    pub heads: HeadShape,
    /// The factor of the scores.
    pub scale: f32,
    /// How many keys a query sees, its own included.
    pub window: Option<u32>,
    /// An index into [`DecoderConfig::ropes`].
    pub rope: Option<usize>,
    pub pairing: Pairing,
    /// Whether each query and key head has an RMS norm, with the settings of the layer's norms.
    pub head_norm: bool,
    pub qkv_bias: bool,
    pub output_bias: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct MlpSpec {
    pub width: u32,
    pub gated: bool,
    pub activation: Activation,
    pub bias: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct LayerNorms {
    /// The norm that comes before each branch.
    pub norm: NormSpec,
    /// Whether another comes after each, before the sum.
    pub after_branches: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct NormSpec {
    /// Layer normalisation with a bias, or else RMS.
    pub centred: bool,
    pub eps: f32,
    /// What the family adds to each stored gain of an RMS norm: 1 in Gemma.
    pub gain_offset: f32,
}

impl NormSpec {
    pub(super) fn declare(self, scope: &mut WeightScope, module: Module) -> Result<Norm> {
        match self.centred {
            true => scope.layer_norm(module, self.eps),
            false => Ok(Norm::rms(scope.gains(&[module], self.gain_offset)?, self.eps)),
        }
    }
}

impl AttentionSpec {
    /// Attention to every earlier token, with the first RoPE and no norm or bias.
    pub(super) fn plain(heads: HeadShape) -> Self {
        Self {
            heads,
            scale: heads.default_scale(),
            window: None,
            rope: Some(0),
            pairing: Pairing::Halves,
            head_norm: false,
            qkv_bias: false,
            output_bias: false,
        }
    }
}

impl DecoderConfig {
    /// Reads transformers' `config.json`.
    pub fn read(config: &Fields) -> Result<Self> {
        families::read(config)
    }

    /// The attention of each layer that has it.
    pub fn attentions(&self) -> impl Iterator<Item = &AttentionSpec> {
        self.layers.iter().map(|LayerSpec { mixer: MixerSpec::Attention(attention), .. }| attention)
    }

    pub fn attentions_mut(&mut self) -> impl Iterator<Item = &mut AttentionSpec> {
        self.layers.iter_mut().map(|LayerSpec { mixer: MixerSpec::Attention(attention), .. }| attention)
    }

    /// The length past which every position of a sequence rotates differently.
    pub fn rope_switch(&self) -> Option<u32> {
        self.ropes.iter().find_map(ScaledRope::switch)
    }

    /// What a position adds to the largest tensor that grows with the sequence: a layer's keys in f16, or the angles,
    /// of which a RoPE switch needs two rows.
    pub fn bound_bytes_per_position(&self) -> u64 {
        let angle_bytes = if self.rope_switch().is_some() { 8 } else { 4 };
        let keys = self.attentions().map(|attention| 2 * u64::from(attention.heads.kv_cols()));
        keys.chain(self.ropes.iter().map(|rope| angle_bytes * u64::from(rope.at(false).width()))).fold(1, u64::max)
    }
}
