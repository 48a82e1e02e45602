//! A GGUF model as the config and the tensor names that transformers would have for it.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::config::{AttentionSpec, DecoderConfig, MixerSpec, MlpSpec};
use super::families::{FAMILIES, Family, GgufMapping};
use super::names::block_of;
use crate::base::config::as_size;
use crate::base::fields::Fields;
use crate::base::{Error, Result};
use crate::formats::gguf::Metadata;
use crate::source::{GgufHeader, TensorIndex};
use crate::{ensure, error};

/// Settings that would change the result, unless they are zero or the family reads them.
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
/// The divisors of RoPE's frequencies are stored as tensors: for any sequence, a short one and a long one.
pub const ROPE_TENSORS: [&str; 3] = ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];
/// It may be an array, with a width for each layer.
const MLP_WIDTH: &str = "feed_forward_length";

/// Reads the config that `gguf` stands for, and gives its tensors the names of transformers.
pub async fn read_gguf(gguf: &GgufHeader, mut tensors: TensorIndex) -> Result<(DecoderConfig, TensorIndex)> {
    let mut factors = [None, None, None];
    for (name, factors) in ROPE_TENSORS.into_iter().zip(&mut factors) {
        *factors = tensors.take_floats(name).await?;
    }
    interpret_gguf(gguf, tensors, factors)
}

/// [`read_gguf`], once the [`ROPE_TENSORS`] have been read and taken out.
pub fn interpret_gguf(
    gguf: &GgufHeader,
    mut tensors: TensorIndex,
    [divisors, longrope_factors @ ..]: [Option<Vec<f32>>; 3],
) -> Result<(DecoderConfig, TensorIndex)> {
    let (path, file) = (&gguf.path, Fields::of_file(&gguf.path, gguf.metadata.scalars()));
    let (family, mapping) = find_family(&file)?;
    let (metadata, architecture, asked) = (&gguf.metadata, mapping.architecture, RefCell::default());
    let settings = GgufSettings { file, metadata, tensors: &tensors, architecture, longrope_factors, asked };
    let rows = settings.rows_of("token_embd");
    let vocab_size =
        rows.ok_or_else(|| error!(InvalidModel, "{path}: expected a tensor token_embd.weight, found none"))?;

    let mut json = (mapping.to_json)(&settings)?;
    settings.refuse_what_is_lacking()?;
    json["vocab_size"] = json!(vocab_size);
    let mut config = family.config(&Fields::of_file(path, &json))?;
    // Only the tensors tell of biases, and of a head that is not tied.
    let has_bias = |modules: &[&str]| settings.has_bias(modules);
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
    // The blocks past the model's layers predict further tokens, for speculation.
    let unused = config.layers.len()..settings.size("block_count")? as usize;
    split_joined(&config, &mut tensors)?;
    let tensors = tensors.renamed(|name| {
        let layer = block_of(name).map(|(layer, _)| layer);
        if layer.is_some_and(|layer| unused.contains(&layer)) {
            return Ok(None);
        }
        let unknown =
            || error!(UnsupportedModel, "{path}: expected the tensors of {}, found {name}", mapping.architecture);
        config.names.translate(&config, name).filter(|_| layer < Some(unused.end)).map(Some).ok_or_else(unknown)
    })?;
    Ok((config, tensors))
}

/// Newer files join a delta net's four projections in two pairs.
fn split_joined(config: &DecoderConfig, tensors: &mut TensorIndex) -> Result<()> {
    for (index, layer) in config.layers.iter().enumerate() {
        if let MixerSpec::DeltaNet(shape) = layer.mixer {
            let name = |module| format!("blk.{index}.{module}.weight");
            tensors.split(&name("attn_qkv_gate"), shape.conv_cols(), ["attn_qkv", "attn_gate"].map(name))?;
            tensors.split(&name("ssm_beta_alpha"), shape.value_heads, ["ssm_beta", "ssm_alpha"].map(name))?;
        }
    }
    Ok(())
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
    tensors: &'a TensorIndex,
    architecture: &'a str,
    /// The keys that have been read as numbers.
    asked: RefCell<Vec<String>>,
    /// For short sequences and for long ones.
    longrope_factors: [Option<Vec<f32>>; 2],
}

impl GgufSettings<'_> {
    fn refuse_what_is_lacking(&self) -> Result<()> {
        let is_set = |key: &&str| self.file.get(&self.key(key)).is_some_and(|value| value.as_f64() != Some(0.0));
        let is_unread = |key: &&str| !self.asked.borrow().iter().any(|asked| asked == key);
        if let Some(key) = LACKING.into_iter().filter(is_unread).find(is_set) {
            return Err(self.unsupported(key, "absent"));
        }
        // Such a file's matrices are for inputs that have been rotated.
        self.file.refuse(&["prism.hadamard.version"])?;
        match self.flag("attention.causal")? {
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

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.file.flag(&self.key(key))
    }

    pub fn has_module(&self, layer: usize, module: &str) -> bool {
        self.tensors.contains(&format!("blk.{layer}.{module}.weight"))
    }

    /// Whether any of `modules` has one, in any layer.
    pub fn has_bias(&self, modules: &[&str]) -> bool {
        let mut ends = modules.iter().map(|module| format!(".{module}.bias"));
        ends.any(|end| self.tensors.names().any(|name| name.ends_with(&end)))
    }

    pub fn rows_of(&self, module: &str) -> Option<u64> {
        self.tensors.get(&format!("{module}.weight")).ok()?.1.shape.first().copied()
    }

    /// Files write zero for a setting that is not in use.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.asked.borrow_mut().push(key.into());
        Ok(self.file.non_negative(&self.key(key))?.filter(|number| *number > 0.0))
    }

    pub fn size_or_zero(&self, key: &str) -> Result<Option<u32>> {
        self.number(key)?.map(|_| self.size(key)).transpose()
    }

    fn layers(&self) -> Result<u32> {
        let blocks = self.file.layer_count(&self.key("block_count"))?;
        Ok(blocks - self.file.count(&self.key("nextn_predict_layers"), 0..=blocks - 1)?.unwrap_or(0))
    }

    /// The start of an array.
    pub fn first_of(&self, key: &str, count: usize) -> Option<Vec<Value>> {
        self.metadata.values(&self.key(key), count)
    }

    /// A number for each layer, if the key holds an array. A flag counts as 0 or 1.
    pub fn by_layer(&self, key: &str) -> Result<Option<Vec<u32>>> {
        let (key, layers) = (self.key(key), self.layers()? as usize);
        let Some(values) = self.metadata.values(&key, layers) else { return Ok(None) };
        let number =
            |value: &Value| if *value == 0 { Some(0) } else { value.as_bool().map(u32::from).or(as_size(value)) };
        let sizes = values.iter().map(number).collect::<Option<Vec<_>>>().filter(|sizes| sizes.len() == layers);
        sizes.map(Some).ok_or_else(|| self.file.invalid(&key, &format!("a size, or one for each of {layers} layers")))
    }

    /// Those of each layer.
    pub fn kv_heads(&self) -> Result<Vec<u32>> {
        const KEY: &str = "attention.head_count_kv";
        let for_all = || self.size_or_zero(KEY)?.map_or_else(|| self.size("attention.head_count"), Ok);
        self.by_layer(KEY)?.map_or_else(|| Ok(vec![for_all()?; self.layers()? as usize]), Ok)
    }

    /// Whether each layer has a window, in a family that lists them.
    pub fn windowed_layers(&self) -> Result<Vec<bool>> {
        const KEY: &str = "attention.sliding_window_pattern";
        let marks = self.by_layer(KEY)?.ok_or_else(|| self.file.invalid(&self.key(KEY), "a flag for each layer"))?;
        Ok(marks.into_iter().map(|mark| mark > 0).collect())
    }

    /// That of the first layer, if the layers differ.
    pub fn mlp_width(&self) -> Result<u32> {
        self.by_layer(MLP_WIDTH)?.map_or_else(|| self.size(MLP_WIDTH), |widths| Ok(widths[0]))
    }

    /// The fields of `config.json` that every family has.
    pub fn sizes(&self) -> Result<Value> {
        Ok(json!({
            "hidden_size": self.size("embedding_length")?, "num_attention_heads": self.size("attention.head_count")?,
            "num_hidden_layers": self.layers()?, "max_position_embeddings": self.size("context_length")?,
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
                "truncate": self.flag("rope.scaling.yarn_truncate")?,
            })),
            Some(_) => Err(self.file.unsupported(&key, "none, linear or yarn")),
        }
    }
}
