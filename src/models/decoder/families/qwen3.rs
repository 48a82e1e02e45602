//! Qwen3: Qwen2 with a norm of each query and key head in place of the biases.

use super::{Family, GgufMapping, llama, qwen2};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::models::decoder::config::DecoderConfig;
use crate::models::decoder::names::TensorNames;
use crate::ops::Pairing;

pub const FAMILY: Family = Family {
    model_type: "qwen3",
    defaults: || {
        let mut defaults = qwen2::defaults();
        defaults["head_dim"] = 128.into();
        defaults
    },
    read,
    gguf: Some(GgufMapping { architecture: "qwen3", pairing: Pairing::Halves, to_json: llama::to_json }),
};

const NAMES: TensorNames = TensorNames { modules: &[llama::HEAD_NORMS, llama::MODULES], ..llama::NAMES };

fn read(config: &Fields) -> Result<DecoderConfig> {
    let mut model = DecoderConfig { names: &NAMES, ..qwen2::windowed(config)? };
    model.attentions_mut().for_each(|attention| attention.head_norm = true);
    llama::with_attention_bias(model, config)
}
