//! Each family's `config.json` as a [`DecoderConfig`]. The defaults are those of transformers' config classes.

use serde_json::{Value, json};

use super::config::{DecoderConfig, LayerAttention, Layout};
use super::rope::{Rope, RopeFields};
use crate::base::Result;
use crate::models::config::Config;
use crate::ops::{HeadShape, Pairing};

const FAMILIES: &str = "llama, mistral, qwen2, qwen3, phi3, gemma3, gemma3_text, smollm3 or gpt2";

pub fn read(config: Config) -> Result<DecoderConfig> {
    config.refuse(&["quantization_config", "per_layer_config"])?;
    if config.flag("is_causal")? == Some(false) {
        return Err(config.unsupported("is_causal", "absent or true"));
    }
    let Some(architecture) = config.text("model_type")? else {
        return Err(config.invalid("model_type", "the name of an architecture"));
    };
    let family = match architecture {
        "llama" => llama,
        "mistral" => mistral,
        "qwen2" => qwen2,
        "qwen3" => qwen3,
        "phi3" => phi3,
        "gemma3" => gemma3,
        "gemma3_text" => gemma3_text,
        "smollm3" => smollm3,
        "gpt2" => gpt2,
        _ => return Err(config.unsupported("model_type", FAMILIES)),
    };
    Ok(DecoderConfig { architecture: architecture.into(), ..family(config)? })
}

/// `config` over the family's `own` defaults, over Llama's.
fn complete(config: Config, own: Value) -> Value {
    config.with_defaults(config.beside(&own).with_defaults(json!({
        "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
    })))
}

/// A Llama with no biases, from a config that has its defaults.
fn base(config: Config) -> Result<DecoderConfig> {
    let (hidden_size, heads) = (config.size("hidden_size")?, config.size("num_attention_heads")?);
    let kv_heads = config.optional_size("num_key_value_heads")?.unwrap_or(heads);
    let head_dim = config.optional_size("head_dim")?.unwrap_or(hidden_size / heads);
    let layers = config.layers("num_hidden_layers")?;
    let attention = LayerAttention { window: None, rope: Some(0), scale: (head_dim as f32).sqrt().recip() };
    Ok(DecoderConfig {
        architecture: String::new(),
        layout: Layout::Llama,
        vocab_size: config.size("vocab_size")?,
        hidden_size,
        intermediate_size: config.size("intermediate_size")?,
        layers,
        max_positions: config.size("max_position_embeddings")?,
        heads: config.heads(HeadShape { heads, kv_heads, head_dim })?,
        attention: vec![attention; layers as usize],
        ropes: Vec::new(),
        pairing: Pairing::Halves,
        head_norm: false,
        gain_offset: 0.0,
        embedding_scale: 1.0,
        qkv_bias: false,
        attention_out_bias: false,
        mlp_bias: false,
        activation: config.activation("hidden_act")?,
        eps: config.epsilon("rms_norm_eps")?,
        tied: config.is_on("tie_word_embeddings")?,
    })
}

/// [`base`], with one RoPE that turns the whole of each head.
fn rotary(config: Config) -> Result<DecoderConfig> {
    let model = base(config)?;
    Ok(DecoderConfig { ropes: vec![Rope::whole(RopeFields::of(config)?, model.heads.head_dim)?], ..model })
}

impl DecoderConfig {
    fn with_attention_bias(self, config: Config) -> Result<Self> {
        let bias = config.is_on("attention_bias")?;
        Ok(Self { qkv_bias: bias, attention_out_bias: bias, ..self })
    }

    /// Gives `sliding_window` to the layers that `layer_types` names, or without it to those that `slides` picks.
    fn with_windows(mut self, config: Config, slides: impl Fn(u32, &LayerAttention) -> bool) -> Result<Self> {
        let window = config.optional_size("sliding_window")?;
        let types = config.list("layer_types", self.layers, "names", Value::as_str)?;
        for (index, layer) in (0..).zip(&mut self.attention) {
            layer.window = match types.as_ref().map(|types| types[index as usize]) {
                None => window.filter(|_| slides(index, layer)),
                Some("full_attention") => None,
                Some("sliding_attention") => Some(config.size("sliding_window")?),
                Some(_) => return Err(config.unsupported("layer_types", "full_attention or sliding_attention")),
            };
        }
        Ok(self)
    }
}

fn llama(config: Config) -> Result<DecoderConfig> {
    let json = complete(config, json!({}));
    let config = config.beside(&json);
    DecoderConfig { mlp_bias: config.is_on("mlp_bias")?, ..rotary(config)? }.with_attention_bias(config)
}

fn mistral(config: Config) -> Result<DecoderConfig> {
    let defaults = json!({
        "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096,
    });
    let json = complete(config, defaults);
    let config = config.beside(&json);
    rotary(config)?.with_windows(config, |_, _| true)
}

fn qwen(config: Config, head_dim: Option<u32>) -> Result<DecoderConfig> {
    let defaults = json!({
        "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "head_dim": head_dim,
        "max_position_embeddings": 32768, "sliding_window": 4096,
    });
    let json = complete(config, defaults);
    let config = config.beside(&json);
    if !config.is_on("use_sliding_window")? {
        // transformers then has no window, and fails on a layer that asks for one.
        let windowless = config.beside(&json!({"sliding_window": null})).with_defaults(json.clone());
        return rotary(config)?.with_windows(config.beside(&windowless), |_, _| false);
    }
    let first = config.read("max_window_layers", "an integer that is not negative", Value::as_u64)?.unwrap_or(28);
    rotary(config)?.with_windows(config, |index, _| u64::from(index) >= first)
}

fn qwen2(config: Config) -> Result<DecoderConfig> {
    Ok(DecoderConfig { qkv_bias: true, ..qwen(config, None)? })
}

fn qwen3(config: Config) -> Result<DecoderConfig> {
    DecoderConfig { head_norm: true, ..qwen(config, Some(128))? }.with_attention_bias(config)
}

fn phi3(config: Config) -> Result<DecoderConfig> {
    let defaults = json!({
        "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
    });
    let json = complete(config, defaults);
    let config = config.beside(&json);
    let (model, mut fields) = (base(config)?, RopeFields::of(config)?);
    // The first Phi-3 checkpoints had other names for longrope.
    if matches!(fields.kind, "su" | "yarn") {
        fields.kind = "longrope";
    }
    let ropes = vec![Rope::partial(fields, model.heads.head_dim)?];
    DecoderConfig { ropes, ..model }.with_windows(config, |_, _| true)
}

/// The text model of a checkpoint that also reads images.
fn gemma3(config: Config) -> Result<DecoderConfig> {
    let text = config.section("text_config")?.ok_or_else(|| config.invalid("text_config", "an object"))?;
    Ok(DecoderConfig { tied: config.flag("tie_word_embeddings")?.unwrap_or(true), ..gemma3_text(text)? })
}

fn gemma3_text(config: Config) -> Result<DecoderConfig> {
    config.refuse(&["final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention"])?;
    let defaults = json!({
        "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
    });
    let json = complete(config, defaults);
    let config = config.beside(&json);
    let period = config.size("sliding_window_pattern")?;
    let mut model = base(config)?.with_windows(config, |index, _| !(index + 1).is_multiple_of(period))?;
    let scale = config.required_positive("query_pre_attn_scalar")?.sqrt().recip() as f32;
    for layer in &mut model.attention {
        *layer = LayerAttention { rope: Some(layer.window.is_some().into()), scale, ..*layer };
    }
    let ropes = RopeFields::global_and_local(config)?.map(|fields| Rope::whole(fields, model.heads.head_dim));
    DecoderConfig {
        layout: Layout::Gemma,
        ropes: ropes.into_iter().collect::<Result<_>>()?,
        head_norm: true,
        gain_offset: 1.0,
        embedding_scale: (model.hidden_size as f32).sqrt(),
        activation: config.activation("hidden_activation")?,
        ..model
    }
    .with_attention_bias(config)
}

fn smollm3(config: Config) -> Result<DecoderConfig> {
    let defaults = json!({
        "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
        "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": true,
        "no_rope_layer_interval": 4,
    });
    let json = complete(config, defaults);
    let config = config.beside(&json);
    let mut model = llama(config)?;
    // Despite its name, the list has 1 for a layer that rotates.
    let listed = config.list("no_rope_layers", model.layers, "zeros and ones", Value::as_u64)?;
    let period = config.size("no_rope_layer_interval")?;
    for (index, layer) in (0u32..).zip(&mut model.attention) {
        let rotates = listed.as_ref().map_or(!(index + 1).is_multiple_of(period), |list| list[index as usize] != 0);
        layer.rope = rotates.then_some(0);
    }
    let slides = config.is_on("use_sliding_window")?;
    model.with_windows(config, |_, layer| slides && layer.rope.is_none())
}

fn gpt2(config: Config) -> Result<DecoderConfig> {
    config.refuse(&["add_cross_attention"])?;
    let json = config.with_defaults(json!({
        "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "scale_attn_weights": true,
        "tie_word_embeddings": true,
    }));
    let config = config.beside(&json);
    // transformers also takes the usual name of each size, and prefers it.
    let key = |usual, own| if config.get(usual).is_some() { usual } else { own };
    let hidden_size = config.size(key("hidden_size", "n_embd"))?;
    let heads = config.plain_heads(key("num_attention_heads", "n_head"), hidden_size)?;
    let layers = config.layers(key("num_hidden_layers", "n_layer"))?;
    let scale = if config.is_on("scale_attn_weights")? { (heads.head_dim as f32).sqrt().recip() } else { 1.0 };
    let by_depth = config.is_on("scale_attn_by_inverse_layer_idx")?;
    let scales = (1..=layers).map(|depth| if by_depth { scale / depth as f32 } else { scale });
    Ok(DecoderConfig {
        architecture: String::new(),
        layout: Layout::Gpt2,
        vocab_size: config.size("vocab_size")?,
        hidden_size,
        intermediate_size: config.optional_size("n_inner")?.unwrap_or(4 * hidden_size),
        layers,
        max_positions: config.size(key("max_position_embeddings", "n_positions"))?,
        heads,
        attention: scales.map(|scale| LayerAttention { window: None, rope: None, scale }).collect(),
        ropes: Vec::new(),
        pairing: Pairing::Halves,
        head_norm: false,
        gain_offset: 0.0,
        embedding_scale: 1.0,
        qkv_bias: true,
        attention_out_bias: true,
        mlp_bias: true,
        activation: config.activation("activation_function")?,
        eps: config.epsilon("layer_norm_epsilon")?,
        tied: config.is_on("tie_word_embeddings")?,
    })
}
