//! An encoder's tensors, and the program that runs a batch. Both are laid out without a device.

use crate::backend::Executor;
use crate::base::Result;
use crate::models::encoder::{Encoder, EncoderConfig, EncoderInput};
use crate::ops::{Precision, Program, View};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;
use crate::weights::WeightLoader;

/// The most tokens in a batch of several inputs.
pub const BATCH_TOKENS: u32 = 2048;
const MIN_ROWS: u32 = 16;

/// The weights, and the inputs and results of the largest batch.
pub struct EncoderNetwork {
    encoder: Encoder,
    pub(super) tokens: Tensor,
    pub(super) positions: Tensor,
    /// All zero: each input is a first sentence.
    token_types: Tensor,
    pub(super) ranges: Tensor,
    pub(super) states: Tensor,
}

impl EncoderNetwork {
    /// Declares the weights in `weights`, and room for inputs of up to `max_length` tokens. Nothing has memory yet.
    pub fn declare(
        runtime: &Runtime,
        config: &EncoderConfig,
        weights: &mut WeightLoader,
        max_length: u32,
    ) -> Result<Self> {
        let rows = rows_for(BATCH_TOKENS.max(max_length));
        let ids = |shape: &[u32]| runtime.deferred(shape, DType::U32);
        Ok(Self {
            encoder: Encoder::new(config, weights)?,
            tokens: ids(&[rows])?,
            positions: ids(&[rows])?,
            token_types: ids(&[rows])?,
            ranges: ids(&[rows, 2])?,
            states: runtime.deferred(&[rows, config.hidden_size], DType::F32)?,
        })
    }

    /// Gives memory to all but the weights.
    pub(super) async fn allocate(&self, executor: &Executor) -> Result<()> {
        let inputs = [&self.tokens, &self.positions, &self.token_types, &self.ranges];
        executor.allocate(&inputs.map(|tensor| (tensor, "a batch of tokens"))).await?;
        executor.allocate(&[(&self.states, "a batch of hidden states")]).await
    }

    /// Runs the first `rows` of the batch.
    pub fn record(&self, rows: u32, program: &mut Program) -> Result<()> {
        // Else a text's embedding would depend on the size of its batch.
        program.set_precision(Precision::F32);
        let ids = |tensor| View::of(tensor)?.slice_cols(0, rows);
        let input = EncoderInput {
            tokens: ids(&self.tokens)?,
            positions: ids(&self.positions)?,
            token_types: ids(&self.token_types)?,
            ranges: View::of(&self.ranges)?.slice_rows(0, rows)?,
        };
        self.encoder.forward(program, &input, &View::of(&self.states)?.slice_rows(0, rows)?)
    }
}

/// The rows of the plan that runs `tokens`. Twelve sizes serve every batch of several inputs.
pub fn rows_for(tokens: u32) -> u32 {
    if tokens <= 256 { tokens.max(MIN_ROWS).next_power_of_two() } else { tokens.next_multiple_of(256) }
}
