//! The prompt's encoder: a language model, stopped early.

use crate::base::Result;
use crate::ensure;
use crate::models::decoder::{Decoder, DecoderConfig, Sequence};
use crate::ops::{Output, Program, View};
use crate::weights::WeightLoader;

/// The hidden states after these many layers are joined.
const TAPS: [u32; 3] = [9, 18, 27];
const LAYERS: u32 = TAPS[2];

pub struct TextEncoder {
    config: DecoderConfig,
    decoder: Decoder,
}

/// The operands of one encoding.
pub struct TextEncoderInput {
    /// `[1, length]` in u32, padded on the right.
    pub tokens: View,
    /// `[length, 2]` in u32: the keys that each token sees.
    pub ranges: View,
    /// What [`TextEncoder::angles`] gives.
    pub angles: View,
    /// The result, `[length, width]`.
    pub embedding: View,
}

impl TextEncoder {
    /// Fails unless the model can give embeddings of `width`.
    pub fn check(config: &DecoderConfig, width: u32) -> Result<()> {
        let kind = &config.architecture;
        ensure!(kind == "qwen3", UnsupportedModel, "text_encoder: expected a qwen3 model, found {kind}");
        let (layers, joined) = (config.layers, TAPS.len() as u32 * config.hidden_size);
        ensure!(layers > LAYERS, UnsupportedModel, "text_encoder: expected over {LAYERS} layers, found {layers}");
        ensure!(joined == width, InvalidModel, "text_encoder: expected embeddings of width {width}, found {joined}");
        Ok(())
    }

    pub fn new(config: &DecoderConfig, weights: &mut WeightLoader) -> Result<Self> {
        Ok(Self { config: config.clone(), decoder: Decoder::new(config, LAYERS, weights)? })
    }

    /// The rotations of `length` positions, one row each.
    pub fn angles(&self, length: u32) -> Vec<f32> {
        self.config.ropes[0].angles(length)
    }

    pub fn forward(&self, program: &mut Program, prompt: &TextEncoderInput) -> Result<()> {
        let x = self.decoder.embed(program, &prompt.tokens, Output::New)?;
        let sequence = Sequence {
            keys: program.scratch(x.rows(), self.config.heads.kv_cols())?,
            values: program.scratch(x.rows(), self.config.heads.kv_cols())?,
            angles: Some(prompt.angles.clone()),
            cursor: None,
            ranges: Some(&prompt.ranges),
        };
        for (layer, done) in self.decoder.layers().iter().zip(1..) {
            layer.forward(program, &x, &sequence)?;
            if let Some(tap) = TAPS.iter().position(|&tap| tap == done) {
                program.copy(&x, Output::Into(&prompt.embedding.slice_cols(tap as u32 * x.cols(), x.cols())?))?;
            }
        }
        Ok(())
    }
}
