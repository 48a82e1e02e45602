//! From a checkpoint to a language model that answers requests.

use std::rc::Rc;

use futures::try_join;

use super::engine::{KvCache, LanguageSession, LanguageSpec};
use super::files::LanguageFiles;
use super::model::LanguageModel;
use crate::backend::Executor;
use crate::base::Result;
use crate::ensure;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead};
use crate::serve::{Lease, LoadSettings, ModelInfo, Resident};
use crate::source::{Checkpoint, Progress};
use crate::weights::{Quantize, WeightLoader, budget};

/// A model that cannot hold the keys and values of this many tokens is not worth its download.
const MIN_CACHED_TOKENS: u32 = 256;

impl LanguageModel<Resident<LanguageSession>> {
    /// The tokenizer is built while the weights arrive.
    pub async fn load(checkpoint: &Checkpoint, runtime: Lease, settings: &LoadSettings) -> Result<Self> {
        let max_tensor_bytes = Executor::of(&runtime)?.max_tensor_bytes();
        let LanguageFiles { config, tensors, text } = LanguageFiles::read(checkpoint).await?;
        let context_length = context_length(&config, max_tensor_bytes, settings.context_length)?;
        let cache_bytes = KvCache::bytes(&config, MIN_CACHED_TOKENS.min(context_length));
        budget::check(&runtime, &tensors, settings.quantize, cache_bytes, &|weights| declare(&config, weights))?;
        let spec = Rc::new(LanguageSpec { config, tensors, context_length, quantize: settings.quantize });
        let (engine, text) = try_join!(Resident::load(runtime, spec, &settings.progress), text.read(checkpoint))?;
        Ok(Self::new(checkpoint.name(), text, engine))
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
    let bindable = max_tensor_bytes / config.bound_bytes_per_position();
    let most = config.max_positions.min(u32::try_from(bindable).unwrap_or(u32::MAX));
    let length = asked.unwrap_or(most).min(config.max_positions);
    ensure!(
        (1..=most).contains(&length),
        InvalidArgument,
        "contextLength: expected 1 to {most}, the most that this model allows on this device, found {length}"
    );
    Ok(length)
}
