//! The transformer decoder that every language model family maps to.
//!
//! A file in `families` reads its config into a [`DecoderConfig`], which is a list of [`LayerSpec`]s. [`Decoder`]
//! declares the weights that those call for, and has the one loop over the layers.

mod config;
mod families;
mod gguf;
mod layer;
mod names;
mod rope;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;

pub use config::{AttentionSpec, DecoderConfig, LayerNorms, LayerSpec, MixerSpec, MlpSpec, NormSpec};
pub use families::model_types;
pub use gguf::read_gguf;
pub use rope::ScaledRope;

use self::layer::DecoderLayer;
use self::names::Role;
use crate::base::Result;
use crate::nn::{Projection, WeightScope};
use crate::ops::{Cursor, Ids, Linear, Matrix, Norm, Output, Program, View};
use crate::weights::WeightLoader;
use crate::{bail, ensure};

/// The sequence that a pass adds its tokens to.
pub struct Sequence<'a> {
    /// The keys and the values of each layer, `[positions, kv_heads * head_dim]`.
    pub kv: Vec<(View, View)>,
    /// A table for each of [`DecoderConfig::ropes`], with a row for each position.
    pub angles: Vec<View>,
    /// Where the tokens stand; without it they start the sequence.
    pub cursor: Option<&'a Cursor>,
    /// The keys that each token sees, in place of the causal mask.
    pub ranges: Option<&'a View>,
}

/// Which hidden states a pass delivers, and where.
#[derive(Clone, Copy)]
pub enum Readout<'a> {
    /// That of the cursor's last token after the last layer, `[1, hidden]`.
    LastToken(&'a View),
    /// Those of all tokens after each of these numbers of layers, `[tokens, hidden]`.
    AfterLayers(&'a [(usize, View)]),
}

/// The embedding and the layers, which make hidden states.
pub struct Decoder {
    embedding: Matrix,
    embedding_scale: f32,
    /// In a family that has learnt a table of them.
    positions: Option<Matrix>,
    layers: Vec<DecoderLayer>,
}

impl Decoder {
    pub fn new(config: &DecoderConfig, weights: &mut WeightLoader) -> Result<Self> {
        let (names, hidden) = (config.names, config.hidden_size);
        let mut scope = names.scope(weights);
        let embedding = scope.table((names.of(Role::Embedding), config.vocab_size), hidden)?;
        let positions = names.find(Role::Positions).map(|name| scope.table((name, config.max_positions), hidden));
        let positions = positions.transpose()?;
        let layer =
            |(index, spec)| DecoderLayer::new(config, spec, &mut scope.within(&format!("{}.{index}", names.layers)));
        let layers = config.layers.iter().enumerate().map(layer).collect::<Result<_>>()?;
        Ok(Self { embedding, embedding_scale: config.embedding_scale, positions, layers })
    }

    /// Runs `tokens [1, rows]` through the layers, each of which adds to the residual stream in place.
    pub fn forward(&self, program: &mut Program, tokens: &View, sequence: &Sequence, readout: Readout) -> Result<()> {
        ensure!(sequence.kv.len() == self.layers.len(), Internal, "expected keys and values for each layer");
        // A single token's stream is its own result. Of several, the last layer finishes only the last.
        let (output, last) = match readout {
            Readout::LastToken(last) if tokens.cols() == 1 => (Output::Into(last), None),
            Readout::LastToken(last) => (Output::New, Some(last)),
            Readout::AfterLayers(_) => (Output::New, None),
        };
        let x = program.embed(&self.embedding, Ids::Each(tokens.clone()), self.embedding_scale, output)?;
        if let Some(table) = &self.positions {
            let Some(cursor) = sequence.cursor else { bail!(Internal, "a table of positions needs a cursor") };
            program.embed(table, Ids::From { first: cursor.position()?, count: x.rows() }, 1.0, Output::Onto(&x))?;
        }
        for (index, layer) in self.layers.iter().enumerate() {
            let done = index + 1;
            layer.forward(program, &x, sequence, index, last.filter(|_| done == self.layers.len()))?;
            if let Readout::AfterLayers(taps) = readout
                && let Some((_, states)) = taps.iter().find(|(layers, _)| *layers == done)
            {
                program.copy(&x, Output::Into(states))?;
            }
        }
        Ok(())
    }
}

/// The final norm and the projection to logits.
pub struct LanguageHead {
    norm: Norm,
    projection: Projection,
}

impl LanguageHead {
    pub fn new(config: &DecoderConfig, decoder: &Decoder, weights: &mut WeightLoader) -> Result<Self> {
        let (names, hidden) = (config.names, config.hidden_size);
        let norm = config.final_norm.declare(&mut names.scope(weights), (names.of(Role::FinalNorm), hidden))?;
        let weight = match config.tied {
            true => decoder.embedding.clone(),
            false => WeightScope::find(weights, &["", "language_model."], names::HEAD)
                .table((names::HEAD, config.vocab_size), hidden)?,
        };
        Ok(Self { norm, projection: Projection::new(weight, None) })
    }

    /// `hidden [rows, hidden]` to `[rows, vocab]`.
    pub fn logits(&self, program: &mut Program, hidden: &View) -> Result<View> {
        program.linear(hidden, &Linear { norm: Some(self.norm.clone()), ..self.projection.linear() }, Output::New)
    }
}
