//! Qwen3.5's text model: gated delta nets, and gated attention with a partial RoPE in every fourth layer.

use serde_json::{Value, json};

use super::{Family, GgufMapping, llama, text_model};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::models::decoder::config::{DecoderConfig, MixerSpec, OutputGates};
use crate::models::decoder::gguf::GgufSettings;
use crate::models::decoder::names::{ModuleName, Role, TensorNames};
use crate::models::decoder::rope::{RopeFields, ScaledRope};
use crate::ops::{DeltaShape, Pairing};

pub const TEXT: Family = Family {
    model_type: "qwen3_5_text",
    defaults: || {
        llama::defaults_with(json!({
            "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4,
            "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
            "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
            "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        }))
    },
    read,
    gguf: Some(GgufMapping { architecture: "qwen35", pairing: Pairing::Halves, to_json }),
};

pub const MULTIMODAL: Family = Family {
    model_type: "qwen3_5",
    defaults: || json!({}),
    read: |config| text_model(config, &[&TEXT], false),
    gguf: None,
};

const MODULES: &[ModuleName] = &[
    (Role::FfnNorm, "post_attention_layernorm", "post_attention_norm"),
    (Role::Qkv, "self_attn.qkv_proj", ""),
    (Role::MixerInput, "linear_attn.in_proj_qkv", "attn_qkv"),
    (Role::DeltaGate, "linear_attn.in_proj_z", "attn_gate"),
    (Role::DeltaStrength, "linear_attn.in_proj_b", "ssm_beta"),
    (Role::DeltaStep, "linear_attn.in_proj_a", "ssm_alpha"),
    (Role::Taps, "linear_attn.conv1d", "ssm_conv1d"),
    (Role::DeltaRates, "linear_attn.A_log", "ssm_a"),
    (Role::DeltaStepBias, "linear_attn.dt_bias", "ssm_dt.bias"),
    (Role::DeltaNorm, "linear_attn.norm", "ssm_norm"),
    (Role::MixerOutput, "linear_attn.out_proj", "ssm_out"),
];
const NAMES: TensorNames = TensorNames { modules: &[MODULES, llama::HEAD_NORMS, llama::MODULES], ..llama::NAMES };

const LINEAR: &str = "linear_attention";
const FULL: &str = "full_attention";
const MAX_HEADS: u32 = 1024;

fn read(config: &Fields) -> Result<DecoderConfig> {
    config.expect_string("hidden_act", "silu")?;
    let fields = RopeFields::of(config)?;
    let rope = ScaledRope::partial(&fields, llama::heads(config)?.head_dim)?;
    let mut model = llama::with_attention_bias(llama::base(config, vec![rope])?, config)?;
    for attention in model.attentions_mut() {
        (attention.head_norm, attention.gates) = (true, Some(OutputGates::BesideQueries));
    }
    let (shape, period) = (delta_shape(config)?, config.size("full_attention_interval")?);
    let usual = |index: u32| if (index + 1).is_multiple_of(period) { FULL } else { LINEAR };
    for (layer, kind) in model.layers.iter_mut().zip(llama::layer_types(config, &[LINEAR, FULL], usual)?) {
        layer.norms.norm.from_one = true;
        if kind == LINEAR {
            layer.mixer = MixerSpec::DeltaNet(shape);
        }
    }
    model.final_norm.from_one = true;
    Ok(DecoderConfig { names: &NAMES, picture_axes: Some(fields.picture_axes()?), ..model })
}

fn delta_shape(config: &Fields) -> Result<DeltaShape> {
    let shape = DeltaShape {
        key_heads: config.size_to("linear_num_key_heads", MAX_HEADS)?,
        value_heads: config.size_to("linear_num_value_heads", MAX_HEADS)?,
        key_dim: config.size_to("linear_key_head_dim", DeltaShape::MAX_DIM)?,
        value_dim: config.size_to("linear_value_head_dim", DeltaShape::MAX_DIM)?,
        taps: config.size_to("linear_conv_kernel_dim", DeltaShape::MAX_TAPS)?,
        is_tiled: false,
    };
    if !shape.value_heads.is_multiple_of(shape.key_heads) {
        return Err(config.invalid("linear_num_value_heads", "a multiple of linear_num_key_heads"));
    }
    match shape.is_supported() {
        true => Ok(shape),
        false => Err(config.unsupported("linear_key_head_dim", "a multiple of 4")),
    }
}

fn to_json(file: &GgufSettings) -> Result<Value> {
    let (mut json, heads) = (llama::to_json(file)?, file.size("ssm.time_step_rank")?);
    json["partial_rotary_factor"] = json["partial_rotary_factor"].as_f64().unwrap_or(1.0).into();
    json["linear_conv_kernel_dim"] = file.size("ssm.conv_kernel")?.into();
    json["linear_key_head_dim"] = file.size("ssm.state_size")?.into();
    json["linear_value_head_dim"] = (file.size("ssm.inner_size")? / heads).into();
    json["linear_num_key_heads"] = file.size("ssm.group_count")?.into();
    json["linear_num_value_heads"] = heads.into();
    json["full_attention_interval"] = file.size_or_zero("full_attention_interval")?.unwrap_or(4).into();
    let section = if json["rope_scaling"].is_object() { &mut json["rope_scaling"] } else { &mut json };
    section["mrope_section"] = file.first_of("rope.dimension_sections", 3).into();
    if let Some(marks) = file.by_layer("attention.recurrent_layers")? {
        json["layer_types"] = marks.into_iter().map(|mark| if mark > 0 { LINEAR } else { FULL }).collect();
    }
    Ok(json)
}
