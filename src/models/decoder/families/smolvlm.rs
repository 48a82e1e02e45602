//! SmolVLM's decoder, which is a Llama. `models::vit` has its tower.

use serde_json::json;

use super::{Family, llama, text_model};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::models::decoder::config::DecoderConfig;
use crate::models::decoder::names::TensorNames;

pub const IDEFICS3: Family = Family { model_type: "idefics3", defaults: || json!({}), read, gguf: None };
/// SmolVLM2, which treats still pictures alike.
pub const SMOLVLM: Family = Family { model_type: "smolvlm", ..IDEFICS3 };

const NAMES: TensorNames = TensorNames { prefixes: &["model.text_model."], ..llama::NAMES };

fn read(config: &Fields) -> Result<DecoderConfig> {
    Ok(DecoderConfig { names: &NAMES, ..text_model(config, &[&llama::FAMILY], false)? })
}
