//! Qwen2 and Qwen2.5: Llama with a bias on queries, keys and values, and optional windows in its later layers.

use serde_json::{Value, json};

use super::{Family, GgufMapping, llama};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::models::decoder::config::DecoderConfig;
use crate::ops::Pairing;

pub const FAMILY: Family = Family {
    model_type: "qwen2",
    defaults,
    read,
    gguf: Some(GgufMapping { architecture: "qwen2", pairing: Pairing::Halves, to_json: llama::to_json }),
};

pub fn defaults() -> Value {
    llama::defaults_with(json!({
        "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768,
        "sliding_window": 4096,
    }))
}

fn read(config: &Fields) -> Result<DecoderConfig> {
    let mut model = windowed(config)?;
    model.attentions_mut().for_each(|attention| attention.qkv_bias = true);
    Ok(model)
}

/// A Llama with the windows that Qwen's config asks for.
pub fn windowed(config: &Fields) -> Result<DecoderConfig> {
    let model = llama::rotary(config)?;
    if !config.is_on("use_sliding_window")? {
        // transformers then has no window, and fails on a layer that asks for one.
        let windowless = json!({"layer_types": config.get("layer_types")});
        return llama::with_windows(model, &config.beside(&windowless), |_, _| false);
    }
    let first = config.optional("max_window_layers", "an integer that is not negative", Value::as_u64)?.unwrap_or(28);
    llama::with_windows(model, config, |index, _| u64::from(index) >= first)
}
