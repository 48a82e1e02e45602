//! A language model's tensors, and the programs that run it. Both are laid out without a device.

use super::kv_cache::KvCache;
use super::sampler::SamplerState;
use crate::backend::Executor;
use crate::base::Result;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead, Readout};
use crate::ops::{Cursor, Program, View};
use crate::runtime::{Runtime, Tensor};
use crate::source::TensorIndex;
use crate::tensor::DType;
use crate::weights::{Quantize, WeightLoader};

/// The most prompt tokens that one plan runs.
pub const PREFILL_CHUNK: u32 = 512;

/// All that it takes to put a model on a device, once or again.
pub struct LanguageSpec {
    pub config: DecoderConfig,
    pub tensors: TensorIndex,
    pub context_length: u32,
    pub quantize: Option<Quantize>,
}

/// One of a language model's programs. With the capacity of the KV cache, it is all that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Runs up to `rows` tokens at the cursor, and keeps the hidden state of the last.
    Body { rows: u32 },
    /// Samples the token that follows that state, with or without a bias, penalties and a mask.
    Head { adjusted: bool },
}

impl Step {
    /// The body that runs `tokens`. Its rows are rounded up, so that ten plans serve every prompt.
    pub fn body(tokens: u32) -> Self {
        let rows = tokens.next_multiple_of(match tokens {
            0..=1 => 1,
            2..=32 => 8,
            33..=128 => 32,
            _ => 128,
        });
        Self::Body { rows }
    }
}

/// The weights, KV cache and sampler tensors that plans bind.
pub struct Network {
    decoder: Decoder,
    head: LanguageHead,
    last_hidden: Tensor,
    pub cache: KvCache,
    pub cursor: Cursor,
    pub sampler: SamplerState,
}

impl Network {
    /// Declares the weights in `weights`, and a cache for `capacity` tokens. Nothing has memory yet.
    pub fn declare(
        runtime: &Runtime,
        config: &DecoderConfig,
        weights: &mut WeightLoader,
        capacity: u32,
    ) -> Result<Self> {
        let decoder = Decoder::new(config, weights)?;
        Ok(Self {
            head: LanguageHead::new(config, &decoder, weights)?,
            decoder,
            last_hidden: runtime.deferred(&[config.hidden_size], DType::F32)?,
            cache: KvCache::declare(runtime, config, capacity)?,
            cursor: Cursor::declare(runtime, PREFILL_CHUNK)?,
            sampler: SamplerState::declare(runtime, config.vocab_size)?,
        })
    }

    /// Gives memory to all but the weights and the cache.
    pub(super) async fn allocate(&self, executor: &Executor) -> Result<()> {
        executor.allocate(&[(self.cursor.tensor(), "the cursor"), (&self.last_hidden, "a hidden state")]).await?;
        self.sampler.allocate(executor).await
    }

    pub fn record(&self, step: Step, program: &mut Program) -> Result<()> {
        let last = View::of(&self.last_hidden)?;
        match step {
            Step::Body { rows } => {
                let sequence = self.cache.sequence(&self.cursor)?;
                self.decoder.forward(program, &self.cursor.tokens(rows)?, &sequence, Readout::LastToken(&last))
            }
            Step::Head { adjusted } => {
                let logits = self.head.logits(program, &last)?;
                program.sample(&logits, self.sampler.operands(adjusted), &self.cursor)
            }
        }
    }
}
