//! A GGUF model as the config and the tensor names that transformers would have for it.

use serde_json::{Value, json};

use super::config::{AttentionSpec, DecoderConfig, MlpSpec};
use super::families::{FAMILIES, Family, GgufMapping};
use crate::base::config::as_size;
use crate::base::fields::Fields;
use crate::base::{Error, Result};
use crate::formats::gguf::Metadata;
use crate::source::{GgufHeader, TensorIndex};
use crate::{ensure, error};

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
/// It may be an array, with a width for each layer.
const MLP_WIDTH: &str = "feed_forward_length";

/// Reads the config that `gguf` stands for, and gives its tensors the names of transformers.
pub async fn read_gguf(gguf: &GgufHeader, mut tensors: TensorIndex) -> Result<(DecoderConfig, TensorIndex)> {
    // The divisors of RoPE's frequencies are stored as tensors.
    let divisors = tensors.take_floats("rope_freqs.weight").await?;
    let longrope_factors = [
        tensors.take_floats("rope_factors_short.weight").await?,
        tensors.take_floats("rope_factors_long.weight").await?,
    ];
    let (path, file) = (&gguf.path, Fields::of_file(&gguf.path, gguf.metadata.scalars()));
    let (family, mapping) = find_family(&file)?;
    let settings =
        GgufSettings { file, metadata: &gguf.metadata, architecture: mapping.architecture, longrope_factors };
    settings.refuse_what_is_lacking()?;
    let rows = tensors.get("token_embd.weight").ok().and_then(|(_, info)| info.shape.first());
    let vocab_size =
        rows.ok_or_else(|| error!(InvalidModel, "{path}: expected a tensor token_embd.weight, found none"))?;

    let mut json = (mapping.to_json)(&settings)?;
    json["vocab_size"] = json!(vocab_size);
    let mut config = family.config(&Fields::of_file(path, &json))?;
    // Only the tensors tell of biases, and of a head that is not tied.
    let has_bias = |modules: &[&str]| {
        modules
            .iter()
            .map(|module| format!(".{module}.bias"))
            .any(|end| tensors.names().any(|name| name.ends_with(&end)))
    };
    let (qkv_bias, output_bias) = (has_bias(&["attn_q", "attn_k", "attn_v", "attn_qkv"]), has_bias(&["attn_output"]));
    for attention in config.attentions_mut() {
        *attention = AttentionSpec { pairing: mapping.pairing, qkv_bias, output_bias, ..*attention };
    }
    let (bias, widths) = (has_bias(&["ffn_gate", "ffn_up", "ffn_down"]), settings.by_layer(MLP_WIDTH)?);
    for (index, layer) in config.layers.iter_mut().enumerate() {
        layer.ffn =
            MlpSpec { bias, width: widths.as_ref().map_or(layer.ffn.width, |widths| widths[index]), ..layer.ffn };
    }
    config.tied = !tensors.contains("output.weight");
    config.architecture = mapping.architecture.into();
    if let Some((rope, divisors)) = config.ropes.first_mut().zip(divisors) {
        rope.divide(&divisors).map_err(|error| error.context(path))?;
    }
    let tensors = tensors.renamed(|name| {
        let unknown =
            || error!(UnsupportedModel, "{path}: expected the tensors of {}, found {name}", mapping.architecture);
        config.names.translate(&config, name).ok_or_else(unknown)
    })?;
    Ok((config, tensors))
}

fn find_family(file: &Fields) -> Result<(&'static Family, &'static GgufMapping)> {
    const KEY: &str = "general.architecture";
    let (name, mapped) =
        (file.string(KEY)?, FAMILIES.into_iter().filter_map(|family| Some((family, family.gguf.as_ref()?))));
    mapped.clone().find(|(_, mapping)| Some(mapping.architecture) == name).ok_or_else(|| {
        let known: Vec<_> = mapped.map(|(_, mapping)| mapping.architecture).collect();
        file.unsupported(KEY, &format!("one of {}", known.join(", ")))
    })
}

/// The keys under the architecture's name, from which a family's [`GgufMapping`] makes its config.
pub struct GgufSettings<'a> {
    file: Fields<'a>,
    metadata: &'a Metadata,
    architecture: &'a str,
    /// For short sequences and for long ones.
    longrope_factors: [Option<Vec<f32>>; 2],
}

impl GgufSettings<'_> {
    fn refuse_what_is_lacking(&self) -> Result<()> {
        let is_set = |key: &&str| self.file.get(&self.key(key)).is_some_and(|value| value.as_f64() != Some(0.0));
        if let Some(key) = LACKING.into_iter().find(is_set) {
            return Err(self.unsupported(key, "absent"));
        }
        match self.file.flag(&self.key("attention.causal"))? {
            Some(false) => Err(self.unsupported("attention.causal", "absent or true")),
            _ => Ok(()),
        }
    }

    fn key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    pub fn unsupported(&self, key: &str, expected: &str) -> Error {
        self.file.unsupported(&self.key(key), expected)
    }

    pub fn size(&self, key: &str) -> Result<u32> {
        self.file.size(&self.key(key))
    }

    pub fn epsilon(&self, key: &str) -> Result<f32> {
        self.file.epsilon(&self.key(key))
    }

    /// Files write zero for a setting that is not in use.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        Ok(self.file.non_negative(&self.key(key))?.filter(|number| *number > 0.0))
    }

    pub fn size_or_zero(&self, key: &str) -> Result<Option<u32>> {
        self.number(key)?.map(|_| self.size(key)).transpose()
    }

    /// A size for each layer, if the key holds an array.
    fn by_layer(&self, key: &str) -> Result<Option<Vec<u32>>> {
        let (key, layers) = (self.key(key), self.file.layer_count(&self.key("block_count"))?);
        let Some(values) = self.metadata.values(&key, layers as usize) else { return Ok(None) };
        let sizes =
            values.iter().map(as_size).collect::<Option<Vec<_>>>().filter(|sizes| sizes.len() == layers as usize);
        sizes.map(Some).ok_or_else(|| self.file.invalid(&key, &format!("a size, or one for each of {layers} layers")))
    }

    /// That of the first layer, if the layers differ.
    pub fn mlp_width(&self) -> Result<u32> {
        self.by_layer(MLP_WIDTH)?.map_or_else(|| self.size(MLP_WIDTH), |widths| Ok(widths[0]))
    }

    /// The fields of `config.json` that every family has.
    pub fn sizes(&self) -> Result<Value> {
        Ok(json!({
            "hidden_size": self.size("embedding_length")?, "num_attention_heads": self.size("attention.head_count")?,
            "num_hidden_layers": self.size("block_count")?, "max_position_embeddings": self.size("context_length")?,
        }))
    }

    pub fn head_dim(&self) -> Result<u32> {
        let even_share = self.size("embedding_length")? / self.size("attention.head_count")?;
        let head_dim = self.size_or_zero("attention.key_length")?.unwrap_or(even_share);
        if self.size_or_zero("attention.value_length")?.is_some_and(|length| length != head_dim) {
            return Err(self.unsupported("attention.value_length", "the length of a key"));
        }
        Ok(head_dim)
    }

    /// transformers' `rope_scaling`.
    pub fn rope_scaling(&self) -> Result<Value> {
        let [short, long] = &self.longrope_factors;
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
        match self.file.string(&key)? {
            Some("none") => Ok(Value::Null),
            None | Some("linear") => Ok(json!({"rope_type": "linear", "factor": factor})),
            Some("yarn") => Ok(json!({
                "rope_type": "yarn", "factor": factor,
                "beta_fast": self.number("rope.scaling.yarn_beta_fast")?,
                "beta_slow": self.number("rope.scaling.yarn_beta_slow")?,
            })),
            Some(_) => Err(self.file.unsupported(&key, "none, linear or yarn")),
        }
    }
}
