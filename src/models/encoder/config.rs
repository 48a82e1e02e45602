//! What an encoder is made of, read from transformers' `config.json`.

use serde_json::{Value, json};

use crate::base::Result;
use crate::base::fields::Fields;
use crate::ops::{Activation, HeadShape};

#[derive(Clone, Debug)]
pub struct EncoderConfig {
    pub architecture: String,
    pub vocab_size: u32,
    pub hidden_size: u32,
    pub intermediate_size: u32,
    pub layers: u32,
    /// The rows of the table of positions.
    pub positions: u32,
    pub token_types: u32,
    pub heads: HeadShape,
    pub activation: Activation,
    pub eps: f32,
    /// RoBERTa gives this token its own id as its position, and counts the others from the next.
    padding_id: Option<u32>,
}

impl EncoderConfig {
    pub const MODEL_TYPES: [&str; 3] = ["bert", "roberta", "xlm-roberta"];

    pub fn read(config: &Fields) -> Result<Self> {
        let architecture = match config.string("model_type")? {
            Some(name) if Self::MODEL_TYPES.contains(&name) => name,
            Some(_) => {
                return Err(config.unsupported("model_type", &format!("one of {}", Self::MODEL_TYPES.join(", "))));
            }
            None => return Err(config.invalid("model_type", "the name of an architecture")),
        };
        config.refuse(&[
            "quantization_config",
            "per_layer_config",
            "is_decoder",
            "is_causal",
            "add_cross_attention",
        ])?;
        config.expect_string("position_embedding_type", "absolute")?;
        let json = config.with_defaults(json!({
            "vocab_size": if architecture == "roberta" { 50265 } else { 30522 }, "hidden_size": 768,
            "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072, "hidden_act": "gelu",
            "max_position_embeddings": 512, "type_vocab_size": 2, "layer_norm_eps": 1e-12,
        }));
        let config = &config.beside(&json);
        let (hidden_size, positions) = (config.size("hidden_size")?, config.size("max_position_embeddings")?);
        let padding_id = || {
            let id = config.optional("pad_token_id", "a token id", Value::as_u64)?.unwrap_or(1);
            let room = || config.invalid("pad_token_id", &format!("below the last of the {positions} positions"));
            (id < u64::from(positions - 1)).then_some(id as u32).ok_or_else(room)
        };
        Ok(Self {
            architecture: architecture.into(),
            vocab_size: config.size("vocab_size")?,
            hidden_size,
            intermediate_size: config.size("intermediate_size")?,
            layers: config.layer_count("num_hidden_layers")?,
            positions,
            token_types: config.size("type_vocab_size")?,
            heads: config.plain_heads("num_attention_heads", hidden_size)?,
            activation: config.activation("hidden_act")?,
            eps: config.epsilon("layer_norm_eps")?,
            padding_id: (architecture != "bert").then(padding_id).transpose()?,
        })
    }

    /// The most tokens that have a position.
    pub fn max_length(&self) -> u32 {
        self.positions - self.first_position()
    }

    pub fn positions_of(&self, tokens: &[u32]) -> impl Iterator<Item = u32> {
        let mut counted = self.first_position()..;
        tokens.iter().filter_map(move |&token| self.padding_id.filter(|&id| id == token).or_else(|| counted.next()))
    }

    fn first_position(&self) -> u32 {
        self.padding_id.map_or(0, |id| id + 1)
    }
}
