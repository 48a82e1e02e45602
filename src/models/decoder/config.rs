//! What a decoder is made of, whatever its family.

use super::families;
use super::names::TensorNames;
use super::rope::ScaledRope;
use crate::base::Result;
use crate::base::fields::Fields;
use crate::nn::{Module, WeightScope};
use crate::ops::{Activation, DeltaShape, HeadShape, Norm, Packing, Pairing, QueryScaling};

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
    /// In Qwen3.5, whose pairs take turns to rotate with time, row and column: how many have each of the last two.
    pub picture_axes: Option<[u32; 2]>,
    pub final_norm: NormSpec,
    /// Whether the embedding table also makes the logits.
    pub tied: bool,
    /// Whether a head that the checkpoint has is taken even so. It is for configs that say both.
    pub prefers_stored_head: bool,
    /// What becomes of the logits, and of each branch before it is added to the stream.
    pub logits: Activation,
    pub branches: Activation,
    pub per_layer_inputs: Option<PerLayerSpec>,
    /// Whether each layer ends by multiplying the stream by a learnt number. Such layers have norms after branches.
    pub scales_layers: bool,
}

/// Gemma 4's second embedding, which gives each layer a short input of its own for each token.
#[derive(Clone, Copy, Debug)]
pub struct PerLayerSpec {
    pub width: u32,
    pub vocab_size: u32,
    pub activation: Activation,
    /// Of the table, where memory calls for fewer bits than the other weights have.
    pub packing: Option<Packing>,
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
    ShortConv { taps: u32, bias: bool },
    DeltaNet(DeltaShape),
}

/// What a layer keeps of a sequence.
#[derive(Clone, Copy, Debug)]
pub enum StateSpec {
    /// Keys, and as many values, of this width for each position.
    Keys { cols: u32, window: Option<u32> },
    /// This many floats, however long the sequence is.
    Recurrent(u32),
}

/// Where a layer's keys and values come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeySource {
    Own,
    /// Its own, with one projection for both.
    Joint,
    /// Those of the earlier layer with this index.
    Layer(usize),
}

/// The sigmoid gates of attention's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputGates {
    /// One for each dimension. In the queries' projection, each head's rows are followed by those of its gates.
    BesideQueries,
    /// One for each head, from a projection of their own.
    ByHead,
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
    /// Whether each value head has one too, without gains.
    pub value_norm: bool,
    pub query_scaling: Option<QueryScaling>,
    pub keys: KeySource,
    pub gates: Option<OutputGates>,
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
    /// Whether the family adds 1 to each stored gain of an RMS norm.
    pub from_one: bool,
}

impl NormSpec {
    pub(super) fn declare(self, scope: &mut WeightScope, module: Module) -> Result<Norm> {
        match self.centred {
            true => scope.layer_norm(module, self.eps),
            false => Ok(Norm::rms(scope.gains(&[module], self.from_one)?, self.eps)),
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
            value_norm: false,
            query_scaling: None,
            keys: KeySource::Own,
            gates: None,
            qkv_bias: false,
            output_bias: false,
        }
    }
}

impl DecoderConfig {
    /// A model of `layers` with no RoPE and nothing special, and the sizes that `keys` name in `config`.
    pub(super) fn plain(
        config: &Fields,
        [hidden_key, positions_key]: [&str; 2],
        names: &'static TensorNames,
        layers: Vec<LayerSpec>,
    ) -> Result<Self> {
        Ok(Self {
            architecture: String::new(),
            names,
            vocab_size: config.size("vocab_size")?,
            hidden_size: config.size(hidden_key)?,
            max_positions: config.size(positions_key)?,
            embedding_scale: 1.0,
            final_norm: layers[0].norms.norm,
            layers,
            ropes: Vec::new(),
            tied: config.is_on("tie_word_embeddings")?,
            prefers_stored_head: false,
            logits: Activation::Identity,
            branches: Activation::Identity,
            picture_axes: None,
            per_layer_inputs: None,
            scales_layers: false,
        })
    }

    /// Reads transformers' `config.json`.
    pub fn read(config: &Fields) -> Result<Self> {
        families::read(config)
    }

    /// The attention of each layer that has it.
    pub fn attentions(&self) -> impl Iterator<Item = &AttentionSpec> {
        self.layers
            .iter()
            .filter_map(|layer| if let MixerSpec::Attention(own) = &layer.mixer { Some(own) } else { None })
    }

    pub fn attentions_mut(&mut self) -> impl Iterator<Item = &mut AttentionSpec> {
        let mixers = self.layers.iter_mut().map(|layer| &mut layer.mixer);
        mixers.filter_map(|mixer| if let MixerSpec::Attention(own) = mixer { Some(own) } else { None })
    }

    /// The index of each layer that keeps anything of a sequence, and what.
    pub fn states(&self) -> impl Iterator<Item = (usize, StateSpec)> {
        let state = |layer: &LayerSpec| match layer.mixer {
            MixerSpec::Attention(AttentionSpec { keys: KeySource::Layer(_), .. }) => None,
            MixerSpec::Attention(own) => Some(StateSpec::Keys { cols: own.heads.kv_cols(), window: own.window }),
            MixerSpec::ShortConv { taps, .. } => Some(StateSpec::Recurrent(self.hidden_size * (taps - 1))),
            MixerSpec::DeltaNet(shape) => Some(StateSpec::Recurrent(shape.state_floats())),
        };
        self.layers.iter().enumerate().filter_map(move |(index, layer)| Some((index, state(layer)?)))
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
