//! What transformers and GGUF call the modules of each vision tower.

use super::config::TowerFamily;

pub(super) struct TowerNames {
    pub patches: &'static str,
    pub positions: &'static str,
    pub layers: &'static str,
    pub norms: [&'static str; 2],
    /// One module or three.
    pub qkv: &'static [&'static str],
    pub attention_out: &'static str,
    pub mlp: [&'static str; 2],
    pub final_norm: &'static str,
    /// The layers into the decoder's width.
    pub merger: &'static [&'static str],
}

const SIGLIP: TowerNames = TowerNames {
    patches: "model.vision_model.embeddings.patch_embedding",
    positions: "model.vision_model.embeddings.position_embedding",
    layers: "model.vision_model.encoder.layers",
    norms: ["layer_norm1", "layer_norm2"],
    qkv: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_out: "self_attn.out_proj",
    mlp: ["mlp.fc1", "mlp.fc2"],
    final_norm: "model.vision_model.post_layernorm",
    merger: &["model.connector.modality_projection.proj"],
};

const QWEN: TowerNames = TowerNames {
    patches: "model.visual.patch_embed.proj",
    positions: "model.visual.pos_embed",
    layers: "model.visual.blocks",
    norms: ["norm1", "norm2"],
    qkv: &["attn.qkv"],
    attention_out: "attn.proj",
    mlp: ["mlp.linear_fc1", "mlp.linear_fc2"],
    final_norm: "model.visual.merger.norm",
    merger: &["model.visual.merger.linear_fc1", "model.visual.merger.linear_fc2"],
};

const SIGLIP_GGUF: TowerNames = TowerNames {
    patches: "v.patch_embd",
    positions: "v.position_embd",
    layers: "v.blk",
    norms: ["ln1", "ln2"],
    qkv: &["attn_q", "attn_k", "attn_v"],
    attention_out: "attn_out",
    mlp: ["ffn_up", "ffn_down"],
    final_norm: "v.post_ln",
    merger: &["mm.model.fc"],
};

const QWEN_GGUF: TowerNames = TowerNames { qkv: &["attn_qkv"], merger: &["mm.0", "mm.2"], ..SIGLIP_GGUF };

/// GGUF stores Qwen's filters for each of the two frames apart.
pub(super) const SECOND_FRAME: &str = "v.patch_embd.weight.1";

impl TowerNames {
    pub fn of(family: TowerFamily, is_gguf: bool) -> &'static Self {
        match (family, is_gguf) {
            (TowerFamily::Siglip, false) => &SIGLIP,
            (TowerFamily::Qwen, false) => &QWEN,
            (TowerFamily::Siglip, true) => &SIGLIP_GGUF,
            (TowerFamily::Qwen, true) => &QWEN_GGUF,
        }
    }
}
