//! Mistral: Llama with a sliding window in every layer. Its GGUF files say `llama`.

use serde_json::json;

use super::{Family, llama};

pub const FAMILY: Family = Family {
    model_type: "mistral",
    defaults: || {
        llama::defaults_with(json!({
            "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
            "sliding_window": 4096,
        }))
    },
    read: |config| llama::with_windows(llama::rotary(config)?, config, |_, _| true),
    gguf: None,
};
