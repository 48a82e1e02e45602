//! The transformer decoder that every language model family maps to.

mod config;
mod families;
mod layer;
mod rope;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;

pub use config::{DecoderConfig, LayerAttention, Layout};
pub use layer::{DecoderLayer, Sequence};
pub use rope::Rope;

use crate::base::Result;
use crate::nn::WeightScope;
use crate::ops::{Cursor, Ids, Linear, Matrix, Norm, Output, Program, View};
use crate::weights::WeightLoader;

/// What a checkpoint calls the modules around the layers.
struct Names {
    /// They depend on the class that saved the model: with a head, beside an image encoder, or bare.
    prefixes: &'static [&'static str],
    tokens: &'static str,
    positions: Option<&'static str>,
    layers: &'static str,
    norm: &'static str,
}

impl Names {
    fn of(config: &DecoderConfig) -> Self {
        match config.layout {
            Layout::Llama | Layout::Gemma => Self {
                prefixes: &["model.", "language_model.model.", "model.language_model.", ""],
                tokens: "embed_tokens",
                positions: None,
                layers: "layers",
                norm: "norm",
            },
            Layout::Gpt2 => Self {
                prefixes: &["transformer.", ""],
                tokens: "wte",
                positions: Some("wpe"),
                layers: "h",
                norm: "ln_f",
            },
        }
    }

    fn scope<'a>(&self, weights: &'a mut WeightLoader) -> WeightScope<'a> {
        WeightScope::find(weights, self.prefixes, self.tokens)
    }
}

/// The embedding and the layers, which make hidden states.
pub struct Decoder {
    embedding: Matrix,
    embedding_scale: f32,
    positions: Option<Matrix>,
    layers: Vec<DecoderLayer>,
}

impl Decoder {
    /// Declares the first `layers` layers.
    pub fn new(config: &DecoderConfig, layers: u32, weights: &mut WeightLoader) -> Result<Self> {
        let (names, hidden) = (Names::of(config), config.hidden_size);
        let mut scope = names.scope(weights);
        let embedding = scope.table((names.tokens, config.vocab_size), hidden)?;
        let positions = names.positions.map(|name| scope.table((name, config.max_positions), hidden)).transpose()?;
        let layer =
            |(index, &kind)| DecoderLayer::new(config, kind, &mut scope.within(&format!("{}.{index}", names.layers)));
        let layers = (0..layers).zip(&config.attention).map(layer).collect::<Result<_>>()?;
        Ok(Self { embedding, embedding_scale: config.embedding_scale, positions, layers })
    }

    /// `tokens [1, rows]` to the residual stream `[rows, hidden]`, which each layer then adds to.
    pub fn embed(&self, program: &mut Program, tokens: &View, output: Output) -> Result<View> {
        program.embed(&self.embedding, Ids::Each(tokens.clone()), self.embedding_scale, output)
    }

    /// Adds the positions from the cursor's on to `x`, in a family that has learnt a table of them.
    pub fn add_positions(&self, program: &mut Program, x: &View, cursor: &Cursor) -> Result<()> {
        let Some(table) = &self.positions else { return Ok(()) };
        program.embed(table, Ids::From { first: cursor.position()?, count: x.rows() }, 1.0, Output::Onto(x)).map(drop)
    }

    pub fn layers(&self) -> &[DecoderLayer] {
        &self.layers
    }
}

/// The final norm and the projection to logits.
pub struct LanguageHead {
    norm: Norm,
    weight: Matrix,
}

impl LanguageHead {
    pub fn new(config: &DecoderConfig, decoder: &Decoder, weights: &mut WeightLoader) -> Result<Self> {
        let names = Names::of(config);
        let norm = layer::norm(config, &mut names.scope(weights), names.norm)?;
        if config.tied {
            return Ok(Self { norm, weight: decoder.embedding.clone() });
        }
        let mut scope = WeightScope::find(weights, &["", "language_model."], "lm_head");
        Ok(Self { norm, weight: scope.table(("lm_head", config.vocab_size), config.hidden_size)? })
    }

    /// `hidden [rows, hidden]` to `[rows, vocab]`.
    pub fn logits(&self, program: &mut Program, hidden: &View) -> Result<View> {
        program.linear(hidden, &Linear { norm: Some(self.norm.clone()), ..Linear::new(&self.weight) }, Output::New)
    }
}
