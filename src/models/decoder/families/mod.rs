//! The families of language models. Each file has a family's config, its tensor names and its GGUF mapping.
//!
//! To add one, write its file, list it in [`FAMILIES`], and give it a tiny and a published shape in `scripts/fixtures`.

mod gemma3;
mod gpt2;
mod llama;
mod mistral;
mod phi3;
mod qwen2;
mod qwen3;
mod smollm3;

use serde_json::Value;

use super::config::DecoderConfig;
use super::gguf::GgufSettings;
use crate::base::fields::Fields;
use crate::base::{Result, alternatives};
use crate::ops::Pairing;

pub const FAMILIES: [&Family; 9] = [
    &llama::FAMILY,
    &mistral::FAMILY,
    &qwen2::FAMILY,
    &qwen3::FAMILY,
    &phi3::FAMILY,
    &gemma3::MULTIMODAL,
    &gemma3::TEXT,
    &smollm3::FAMILY,
    &gpt2::FAMILY,
];

pub struct Family {
    pub model_type: &'static str,
    /// What transformers' config class takes for the fields that a file leaves out.
    pub defaults: fn() -> Value,
    /// Reads a config that has those defaults.
    pub read: fn(&Fields) -> Result<DecoderConfig>,
    pub gguf: Option<GgufMapping>,
}

/// How llama.cpp's converter writes a family.
pub struct GgufMapping {
    pub architecture: &'static str,
    /// `Neighbours` if the converter reorders the rows of queries and keys.
    pub pairing: Pairing,
    /// The family's `config.json`, less its type and what the tensors tell.
    pub to_json: fn(&GgufSettings) -> Result<Value>,
}

impl Family {
    pub fn config(&self, config: &Fields) -> Result<DecoderConfig> {
        let json = config.with_defaults((self.defaults)());
        Ok(DecoderConfig { architecture: self.model_type.into(), ..(self.read)(&config.beside(&json))? })
    }
}

/// The `model_type` of each family.
pub fn model_types() -> impl Iterator<Item = &'static str> {
    FAMILIES.into_iter().map(|family| family.model_type)
}

pub fn read(config: &Fields) -> Result<DecoderConfig> {
    config.refuse(&["quantization_config", "per_layer_config"])?;
    if config.flag("is_causal")? == Some(false) {
        return Err(config.unsupported("is_causal", "absent or true"));
    }
    let model_type = config.required("model_type", "the name of an architecture", Value::as_str)?;
    match FAMILIES.iter().find(|family| family.model_type == model_type) {
        Some(family) => family.config(config),
        None => Err(config.unsupported("model_type", &alternatives(model_types()))),
    }
}
