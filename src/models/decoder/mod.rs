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
use crate::nn::{Placement, Projection, WeightScope};
use crate::ops::{Ids, Linear, Matrix, Norm, Output, Program, View};
use crate::weights::WeightLoader;
use crate::{bail, ensure};

/// What a pass adds its rows to.
pub struct PassState<'a> {
    /// The keys and the values of each layer, and where the rows stand among them.
    pub layers: Vec<(View, View, Placement<'a>)>,
    /// A table for each of [`DecoderConfig::ropes`].
    pub angles: Vec<View>,
}

/// Which hidden states a pass delivers, and where.
#[derive(Clone, Copy)]
pub enum Readout<'a> {
    /// Those of all rows after the last layer, `[rows, hidden]`.
    EachRow(&'a View),
    /// That of the last row, `[1, hidden]`. The last layer finishes no other.
    LastRow(&'a View),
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

    /// Runs `tokens` through the layers, each of which adds to the residual stream in place.
    pub fn forward(&self, program: &mut Program, tokens: Ids, state: &PassState, readout: Readout) -> Result<()> {
        ensure!(state.layers.len() == self.layers.len(), Internal, "expected keys and values for each layer");
        let (output, last) = match readout {
            Readout::EachRow(states) => (Output::Into(states), None),
            Readout::LastRow(last) => (Output::New, Some(last)),
            Readout::AfterLayers(_) => (Output::New, None),
        };
        let x = program.embed(&self.embedding, tokens.clone(), self.embedding_scale, output)?;
        if let Some(table) = &self.positions {
            let Ids::Tokens(rows) = tokens else { bail!(Internal, "a table of positions needs a row table") };
            program.embed(table, Ids::Positions(rows), 1.0, Output::Onto(&x))?;
        }
        for (index, layer) in self.layers.iter().enumerate() {
            let done = index + 1;
            layer.forward(program, &x, state, index, last.filter(|_| done == self.layers.len()))?;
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
        let logits = program.logits_scratch(hidden.rows(), self.projection.outputs())?;
        let linear = Linear { norm: Some(self.norm.clone()), ..self.projection.linear() };
        program.linear(hidden, &linear, Output::Into(&logits))
    }
}
