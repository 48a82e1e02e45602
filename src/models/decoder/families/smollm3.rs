//! SmolLM3: Llama with no RoPE in every fourth layer.

use serde_json::{Value, json};

use super::{Family, GgufMapping, llama};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::models::decoder::config::DecoderConfig;
use crate::ops::Pairing;

pub const FAMILY: Family = Family {
    model_type: "smollm3",
    defaults: || {
        llama::defaults_with(json!({
            "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
            "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": true,
            "no_rope_layer_interval": 4,
        }))
    },
    read,
    gguf: Some(GgufMapping { architecture: "smollm3", pairing: Pairing::Neighbours, to_json: llama::to_json }),
};

fn read(config: &Fields) -> Result<DecoderConfig> {
    let mut model = llama::read(config)?;
    // Despite its name, the list has 1 for a layer that rotates.
    let listed = config.list("no_rope_layers", model.layers.len() as u32, "zeros and ones", Value::as_u64)?;
    let period = config.size("no_rope_layer_interval")?;
    for (index, attention) in (0u32..).zip(model.attentions_mut()) {
        let rotates = listed.as_ref().map_or(!(index + 1).is_multiple_of(period), |list| list[index as usize] != 0);
        attention.rope = rotates.then_some(0);
    }
    let slides = config.is_on("use_sliding_window")?;
    llama::with_windows(model, config, |_, attention| slides && attention.rope.is_none())
}
