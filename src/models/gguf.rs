//! A GGUF model as the config and the tensor names that transformers would have for it.

mod names;

use serde_json::{Value, json};

use super::config::Config;
use super::decoder::DecoderConfig;
use crate::base::Result;
use crate::ops::Pairing;
use crate::source::{Gguf, TensorIndex};
use crate::{ensure, error};

const ARCHITECTURES: [&str; 7] = ["llama", "qwen2", "qwen3", "phi3", "gemma3", "smollm3", "gpt2"];
/// Settings that would change the result, unless they are zero.
const LACKING: [&str; 10] = [
    "expert_count",
    "final_logit_softcapping",
    "attn_logit_softcapping",
    "attention.max_alibi_bias",
    "attention.clamp_kqv",
    "attention.scale",
    "rope.scaling.alpha",
    "rope.scaling.yarn_log_multiplier",
    "rope.scaling.yarn_ext_factor",
    "rope.scaling.yarn_attn_factor",
];
/// The one size of Gemma 3 that scales its scores by the hidden size. The file does not say so.
const GEMMA_27B_LAYERS: u32 = 62;

/// The divisors of RoPE's frequencies, which are stored as tensors.
struct RopeFactors {
    always: Option<Vec<f32>>,
    short: Option<Vec<f32>>,
    long: Option<Vec<f32>>,
}

/// The keys under the architecture's name.
struct Settings<'a> {
    file: Config<'a>,
    architecture: &'a str,
}

/// Takes the tensors out of `gguf`.
pub async fn read_decoder(gguf: &mut Gguf) -> Result<(DecoderConfig, TensorIndex)> {
    let factors = RopeFactors {
        always: gguf.take_floats("rope_freqs.weight").await?,
        short: gguf.take_floats("rope_factors_short.weight").await?,
        long: gguf.take_floats("rope_factors_long.weight").await?,
    };
    let (tensors, path) = (std::mem::take(&mut gguf.tensors), &gguf.path);
    let settings = Settings::of(Config::new(path, gguf.metadata.scalars()))?;
    let rows = tensors.get("token_embd.weight").and_then(|(_, info)| info.shape.first());
    let vocab_size =
        rows.ok_or_else(|| error!(InvalidModel, "{path}: expected a tensor token_embd.weight, found none"))?;

    let mut json = settings.to_json(&factors)?;
    json["vocab_size"] = json!(vocab_size);
    let has = |suffix: &str| tensors.keys().any(|name| name.ends_with(suffix));
    let mut config = DecoderConfig {
        architecture: settings.architecture.into(),
        // These two have the rows of their queries and keys reordered, and Gemma's gains include their 1.
        pairing: if matches!(settings.architecture, "llama" | "smollm3") {
            Pairing::Neighbours
        } else {
            Pairing::Halves
        },
        gain_offset: 0.0,
        qkv_bias: ["q", "k", "v", "qkv"].iter().any(|module| has(&format!(".attn_{module}.bias"))),
        attention_out_bias: has(".attn_output.bias"),
        mlp_bias: ["gate", "up", "down"].iter().any(|module| has(&format!(".ffn_{module}.bias"))),
        tied: !tensors.contains_key("output.weight"),
        ..DecoderConfig::read(Config::new(path, &json))?
    };
    if let Some((rope, divisors)) = config.ropes.first_mut().zip(factors.always) {
        rope.divide(&divisors).map_err(|error| error.context(path))?;
    }
    let rename = |(name, tensor): (String, _)| match names::translate(&config, &name) {
        Some(name) => Ok((name, tensor)),
        None => Err(error!(UnsupportedModel, "{path}: expected the tensors of {}, found {name}", config.architecture)),
    };
    let tensors = tensors.into_iter().map(rename).collect::<Result<_>>()?;
    Ok((config, TensorIndex::upright(tensors)))
}

impl<'a> Settings<'a> {
    fn of(file: Config<'a>) -> Result<Self> {
        const KEY: &str = "general.architecture";
        let known = file.text(KEY)?.filter(|name| ARCHITECTURES.contains(name));
        let architecture =
            known.ok_or_else(|| file.unsupported(KEY, &format!("one of {}", ARCHITECTURES.join(", "))))?;
        let settings = Self { file, architecture };
        for key in LACKING.map(|key| settings.key(key)) {
            if file.get(&key).is_some_and(|value| value.as_f64() != Some(0.0)) {
                return Err(file.unsupported(&key, "absent"));
            }
        }
        let causal = settings.key("attention.causal");
        if file.flag(&causal)? == Some(false) {
            return Err(file.unsupported(&causal, "absent or true"));
        }
        Ok(settings)
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    fn size(&self, key: &str) -> Result<u32> {
        self.file.size(&self.key(key))
    }

    /// Files write zero for a setting that is not in use.
    fn number(&self, key: &str) -> Result<Option<f64>> {
        Ok(self.file.number(&self.key(key))?.filter(|number| *number > 0.0))
    }

    fn size_or_zero(&self, key: &str) -> Result<Option<u32>> {
        self.number(key)?.map(|_| self.size(key)).transpose()
    }

    /// `config.json`, less what the tensors tell.
    fn to_json(&self, factors: &RopeFactors) -> Result<Value> {
        let (hidden, heads) = (self.size("embedding_length")?, self.size("attention.head_count")?);
        let (layers, inner) = (self.size("block_count")?, self.size("feed_forward_length")?);
        let mut json = json!({
            "model_type": self.architecture, "hidden_size": hidden, "num_attention_heads": heads,
            "num_hidden_layers": layers, "max_position_embeddings": self.size("context_length")?,
        });
        if self.architecture == "gpt2" {
            json["n_inner"] = inner.into();
            json["layer_norm_epsilon"] = self.file.epsilon(&self.key("attention.layer_norm_epsilon"))?.into();
            return Ok(json);
        }
        let head_dim = self.size_or_zero("attention.key_length")?.unwrap_or(hidden / heads);
        if self.size_or_zero("attention.value_length")?.is_some_and(|length| length != head_dim) {
            return Err(self.file.unsupported(&self.key("attention.value_length"), "the length of a key"));
        }
        json["intermediate_size"] = inner.into();
        json["head_dim"] = head_dim.into();
        json["num_key_value_heads"] = self.size_or_zero("attention.head_count_kv")?.unwrap_or(heads).into();
        json["rms_norm_eps"] = self.file.epsilon(&self.key("attention.layer_norm_rms_epsilon"))?.into();
        json["sliding_window"] = self.size_or_zero("attention.sliding_window")?.into();
        if self.architecture == "gemma3" {
            json["model_type"] = "gemma3_text".into();
            json["query_pre_attn_scalar"] = (if layers == GEMMA_27B_LAYERS { hidden / heads } else { head_dim }).into();
            json["sliding_window_pattern"] = self.size_or_zero("attention.sliding_window_pattern")?.unwrap_or(6).into();
            json["rope_local_base_freq"] = self.number("rope.freq_base_swa")?.unwrap_or(1e4).into();
        }
        if let Some(width) = self.size_or_zero("rope.dimension_count")?.filter(|width| *width != head_dim) {
            // The share is rounded down to a width again.
            json["partial_rotary_factor"] = ((f64::from(width) + 0.25) / f64::from(head_dim)).into();
        }
        json["rope_theta"] = self.number("rope.freq_base")?.unwrap_or(1e4).into();
        json["original_max_position_embeddings"] = self.size_or_zero("rope.scaling.original_context_length")?.into();
        json["rope_scaling"] = self.rope_scaling(factors)?;
        Ok(json)
    }

    fn rope_scaling(&self, RopeFactors { short, long, .. }: &RopeFactors) -> Result<Value> {
        let magnitude = self.number("rope.scaling.attn_factor")?;
        if short.is_some() || long.is_some() {
            return Ok(json!({
                "rope_type": "longrope", "short_factor": short, "long_factor": long,
                "attention_factor": magnitude.unwrap_or(1.0),
            }));
        }
        let key = self.key("rope.scaling.attn_factor");
        ensure!(magnitude.is_none_or(|factor| factor == 1.0), UnsupportedModel, "expected {key} with longrope alone");
        let factor = self.number("rope.scaling.factor")?.or(self.number("rope.scale_linear")?).unwrap_or(1.0);
        let key = self.key("rope.scaling.type");
        match self.file.text(&key)? {
            Some("none") => Ok(Value::Null),
            None | Some("linear") => Ok(json!({"rope_type": "linear", "factor": factor})),
            // In Phi-3's configs, that is an old name of longrope.
            Some("yarn") if self.architecture != "phi3" => Ok(json!({
                "rope_type": "yarn", "factor": factor,
                "beta_fast": self.number("rope.scaling.yarn_beta_fast")?,
                "beta_slow": self.number("rope.scaling.yarn_beta_slow")?,
            })),
            Some(_) => Err(self.file.unsupported(&key, "none, linear or yarn")),
        }
    }
}
