//! Phi-3 and Phi-4: Llama with fused tensors, a window, and a RoPE that may turn only a part of each head.

use serde_json::{Value, json};

use super::{Family, GgufMapping, llama};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::models::decoder::config::DecoderConfig;
use crate::models::decoder::gguf::GgufSettings;
use crate::models::decoder::names::{ModuleName, Role, TensorNames};
use crate::models::decoder::rope::{RopeFields, ScaledRope};
use crate::ops::Pairing;

pub const FAMILY: Family = Family {
    model_type: "phi3",
    defaults: || {
        llama::defaults_with(json!({
            "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "max_position_embeddings": 4096,
            "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
        }))
    },
    read,
    gguf: Some(GgufMapping { architecture: "phi3", pairing: Pairing::Halves, to_json }),
};

/// GGUF calls the tensor with both gate and up `ffn_up`.
const MLP: &[ModuleName] =
    &[(Role::GateUp, "mlp.gate_up_proj", "ffn_up"), (Role::Gate, "mlp.gate_proj", ""), (Role::Up, "mlp.up_proj", "")];
const NAMES: TensorNames = TensorNames { modules: &[MLP, llama::MODULES], ..llama::NAMES };

fn read(config: &Fields) -> Result<DecoderConfig> {
    let mut fields = RopeFields::of(config)?;
    // The first Phi-3 checkpoints had other names for longrope.
    if matches!(fields.kind, "su" | "yarn") {
        fields.kind = "longrope";
    }
    let rope = ScaledRope::partial(&fields, llama::heads(config)?.head_dim)?;
    llama::with_windows(DecoderConfig { names: &NAMES, ..llama::base(config, vec![rope])? }, config, |_, _| true)
}

fn to_json(file: &GgufSettings) -> Result<Value> {
    let json = llama::to_json(file)?;
    // `read` would take YaRN for longrope.
    if json["rope_scaling"]["rope_type"] == "yarn" {
        return Err(file.unsupported("rope.scaling.type", "none or linear"));
    }
    Ok(json)
}
