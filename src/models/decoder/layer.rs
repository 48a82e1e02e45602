//! One decoder layer: attention, then an MLP, each added to the residual stream.

use super::config::{DecoderConfig, LayerAttention, Layout};
use crate::base::Result;
use crate::nn::{Projection, WeightScope};
use crate::ops::{
    Activation, Attention, Cursor, HeadNorm, HeadShape, Heads, Linear, Mask, Norm, Output, Pairing, Program, Rotation,
    View,
};

pub struct DecoderLayer {
    shape: HeadShape,
    kind: LayerAttention,
    pairing: Pairing,
    head_norm: Option<HeadNorm>,
    activation: Activation,
    attention: Branch,
    mlp: Branch,
}

/// The sequence that a layer's rows belong to.
pub struct Sequence<'a> {
    /// `[positions, kv_heads * head_dim]`, like `values`. The layer adds its rows to both.
    pub keys: View,
    pub values: View,
    /// What [`Rope::angles`](super::Rope::angles) gives for as many positions, if the layer has a [RoPE](Layer::rope).
    pub angles: Option<View>,
    /// Where the rows stand; without it they start the sequence.
    pub cursor: Option<&'a Cursor>,
    /// The keys that each row sees, in place of the causal mask.
    pub ranges: Option<&'a View>,
}

/// The way out of the residual stream and back into it.
struct Branch {
    norm: Norm,
    input: Projection,
    output: Projection,
    output_norm: Option<Norm>,
}

impl Branch {
    fn entry(&self) -> Linear {
        self.input.linear(Some(&self.norm))
    }

    fn add(&self, program: &mut Program, inner: &View, x: &View) -> Result<()> {
        let linear = self.output.linear(None);
        let Some(norm) = &self.output_norm else { return program.linear(inner, &linear, Output::Onto(x)).map(drop) };
        let projected = program.linear(inner, &linear, Output::New)?;
        program.norm(&projected, norm, Output::Onto(x)).map(drop)
    }
}

/// A norm of the residual stream, of the kind that the family has.
pub(super) fn norm(config: &DecoderConfig, scope: &mut WeightScope, name: &str) -> Result<Norm> {
    let module = (name, config.hidden_size);
    match config.layout {
        Layout::Gpt2 => scope.layer_norm(module, config.eps),
        _ => Ok(Norm::rms(scope.vector(&[module], "weight", config.gain_offset)?, config.eps)),
    }
}

/// Projections that share their input are stored apart or, as in Phi-3, as one tensor.
fn llama_branches(config: &DecoderConfig, scope: &mut WeightScope) -> Result<[Branch; 2]> {
    let DecoderConfig { hidden_size: hidden, intermediate_size: inner, heads, mlp_bias, .. } = *config;
    let (queries, keys) = (heads.query_cols(), heads.kv_cols());
    let fused = [("self_attn.qkv_proj", queries + 2 * keys)];
    let apart = [("self_attn.q_proj", queries), ("self_attn.k_proj", keys), ("self_attn.v_proj", keys)];
    let qkv = if scope.has(fused[0].0) { &fused[..] } else { &apart[..] };
    let gemma = config.layout == Layout::Gemma;
    let attention = Branch {
        norm: norm(config, scope, "input_layernorm")?,
        input: scope.stacked(qkv, hidden, heads.head_dim, config.qkv_bias)?,
        output: scope.linear(("self_attn.o_proj", hidden), queries, config.attention_out_bias)?,
        output_norm: gemma.then(|| norm(config, scope, "post_attention_layernorm")).transpose()?,
    };
    let mlp = Branch {
        norm: norm(config, scope, if gemma { "pre_feedforward_layernorm" } else { "post_attention_layernorm" })?,
        input: match scope.has("mlp.gate_up_proj") {
            true => scope.fused_gated(("mlp.gate_up_proj", inner), hidden, mlp_bias)?,
            false => scope.gated([("mlp.gate_proj", inner), ("mlp.up_proj", inner)], hidden, mlp_bias)?,
        },
        output: scope.linear(("mlp.down_proj", hidden), inner, mlp_bias)?,
        output_norm: gemma.then(|| norm(config, scope, "post_feedforward_layernorm")).transpose()?,
    };
    Ok([attention, mlp])
}

fn gpt2_branches(config: &DecoderConfig, scope: &mut WeightScope) -> Result<[Branch; 2]> {
    let DecoderConfig { hidden_size: hidden, intermediate_size: inner, heads, .. } = *config;
    let attention = Branch {
        norm: norm(config, scope, "ln_1")?,
        input: scope.conv1d(("attn.c_attn", 3 * hidden), hidden, heads.head_dim)?,
        output: scope.conv1d(("attn.c_proj", hidden), hidden, 1)?,
        output_norm: None,
    };
    let mlp = Branch {
        norm: norm(config, scope, "ln_2")?,
        input: scope.conv1d(("mlp.c_fc", inner), hidden, 1)?,
        output: scope.conv1d(("mlp.c_proj", hidden), inner, 1)?,
        output_norm: None,
    };
    Ok([attention, mlp])
}

impl DecoderLayer {
    pub(super) fn new(config: &DecoderConfig, kind: LayerAttention, scope: &mut WeightScope) -> Result<Self> {
        let DecoderConfig { heads: shape, pairing, activation, eps, .. } = *config;
        let [attention, mlp] = match config.layout {
            Layout::Llama | Layout::Gemma => llama_branches(config, scope)?,
            Layout::Gpt2 => gpt2_branches(config, scope)?,
        };
        let modules = [("self_attn.q_norm", shape.head_dim), ("self_attn.k_norm", shape.head_dim)];
        let gains = config.head_norm.then(|| scope.vector(&modules, "weight", config.gain_offset)).transpose()?;
        let head_norm = gains.map(|gains| HeadNorm { gains, eps });
        Ok(Self { shape, kind, pairing, head_norm, activation, attention, mlp })
    }

    /// Which of the config's RoPEs this layer has.
    pub fn rope(&self) -> Option<usize> {
        self.kind.rope
    }

    /// Adds the layer's work to `x [rows, hidden]`.
    pub fn forward(&self, program: &mut Program, x: &View, sequence: &Sequence) -> Result<()> {
        let queries = self.project_qkv(program, x, sequence)?;
        self.attend_and_mlp(program, x, &queries, sequence)
    }

    /// The first half of the layer: stores the keys and values of `x`, and returns its queries.
    pub fn project_qkv(&self, program: &mut Program, x: &View, sequence: &Sequence) -> Result<View> {
        let heads = Heads {
            shape: self.shape,
            norm: self.head_norm.clone(),
            rotation: sequence.angles.clone().map(|angles| Rotation { angles, pairing: self.pairing }),
            keys_and_values: Some((sequence.keys.clone(), sequence.values.clone())),
            cursor: sequence.cursor.cloned(),
        };
        program.project_heads(x, &self.attention.entry(), &heads)
    }

    /// The second half, which the last layer needs for the last row alone.
    pub fn attend_and_mlp(&self, program: &mut Program, x: &View, queries: &View, sequence: &Sequence) -> Result<()> {
        let causal = Mask::Causal { cursor: sequence.cursor.cloned(), window: self.kind.window };
        let attention = Attention {
            shape: self.shape,
            keys: sequence.keys.clone(),
            values: sequence.values.clone(),
            scale: self.kind.scale,
            mask: sequence.ranges.cloned().map_or(causal, Mask::Ranges),
        };
        let mixed = program.attention(queries, &attention, Output::New)?;
        self.attention.add(program, &mixed, x)?;
        let inner = program.linear(x, &Linear { activation: self.activation, ..self.mlp.entry() }, Output::New)?;
        self.mlp.add(program, &inner, x)
    }
}
