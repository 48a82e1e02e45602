//! From a checkpoint to a language model that answers requests.

use std::rc::Rc;

use futures::try_join;

use super::engine::{Driver, KvPool, LanguageSpec, MIN_CACHED_TOKENS};
use super::files::LanguageFiles;
use super::model::LanguageModel;
use crate::backend::Executor;
use crate::base::Result;
use crate::ensure;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead};
use crate::ops::PAGE_TOKENS;
use crate::serve::{Lease, LoadSettings, ModelInfo, Resident};
use crate::source::{Checkpoint, Progress};
use crate::weights::{Quantize, WeightLoader, budget};

const DEFAULT_PARALLEL: u32 = 8;
/// The most sequences that run at once.
pub const MAX_PARALLEL: u32 = 32;
/// Each sequence has a page table for the whole context, so a config cannot ask for any length.
const MAX_CONTEXT: u64 = 1 << 24;

impl LanguageModel<Driver> {
    /// The tokenizer is built while the weights arrive.
    pub async fn load(checkpoint: &Checkpoint, runtime: Lease, settings: &LoadSettings) -> Result<Self> {
        let max_tensor_bytes = Executor::of(&runtime)?.max_tensor_bytes();
        let LanguageFiles { config, tensors, text } = LanguageFiles::read(checkpoint).await?;
        let context_length = context_length(&config, max_tensor_bytes, settings.context_length)?;
        let cache_bytes = KvPool::bytes(&config, MIN_CACHED_TOKENS.min(context_length));
        budget::check(&runtime, &tensors, settings.quantize, cache_bytes, &|weights| declare(&config, weights))?;
        let (parallel, speculate) = (settings.parallel.unwrap_or(DEFAULT_PARALLEL), settings.speculate.unwrap_or(true));
        let quantize = settings.quantize;
        let spec = Rc::new(LanguageSpec { config, tensors, context_length, quantize, parallel, speculate });
        let (resident, text) = try_join!(Resident::load(runtime, spec, &settings.progress), text.read(checkpoint))?;
        Ok(Self::new(checkpoint.name(), text, Driver::start(resident)))
    }

    /// Reads all that [`load`](Self::load) does, and keeps none of it.
    pub async fn download(checkpoint: &Checkpoint, progress: &Progress) -> Result<()> {
        let LanguageFiles { config, tensors, text } = LanguageFiles::read(checkpoint).await?;
        let weights = budget::measure(&tensors, None, &|weights| declare(&config, weights))?;
        try_join!(weights.download(progress), text.read(checkpoint)).map(drop)
    }

    /// Reads the config and the headers alone.
    pub async fn inspect(checkpoint: &Checkpoint, quantize: Option<Quantize>) -> Result<ModelInfo> {
        let LanguageFiles { config, tensors, .. } = LanguageFiles::read(checkpoint).await?;
        let weights = budget::measure(&tensors, quantize, &|weights| declare(&config, weights))?;
        Ok(ModelInfo::new(&config.architecture, &[weights], checkpoint.is_cached()))
    }
}

fn declare(config: &DecoderConfig, weights: &mut WeightLoader) -> Result<()> {
    LanguageHead::new(config, &Decoder::new(config, weights)?, weights).map(drop)
}

/// What was asked for, or else the model's own, as far as one layer's keys fit a binding.
pub fn context_length(config: &DecoderConfig, max_tensor_bytes: u64, asked: Option<u32>) -> Result<u32> {
    let bindable = (max_tensor_bytes.min(u32::MAX.into()) / config.bound_bytes_per_position()).min(MAX_CONTEXT) as u32;
    let most = config.max_positions.min(bindable / PAGE_TOKENS * PAGE_TOKENS);
    let length = asked.unwrap_or(most).min(config.max_positions);
    ensure!(
        (1..=most).contains(&length),
        InvalidArgument,
        "contextLength: expected 1 to {most}, the most that this model allows on this device, found {length}"
    );
    Ok(length)
}
