//! From a checkpoint to a language model that answers requests.

use futures::try_join;

use super::engine::{GpuEngine, LanguageSpec};
use super::files::LanguageFiles;
use super::measure::{self, ModelInfo};
use super::model::LanguageModel;
use crate::backend::Executor;
use crate::base::Result;
use crate::ensure;
use crate::models::decoder::DecoderConfig;
use crate::runtime::Runtime;
use crate::serve::Lease;
use crate::source::{Checkpoint, Progress};
use crate::weights::Quantize;

#[derive(Clone, Default)]
pub struct LanguageOptions {
    pub runtime: Option<Runtime>,
    pub context_length: Option<u32>,
    pub quantize: Option<Quantize>,
}

pub async fn load_language_model(
    checkpoint: Checkpoint,
    options: LanguageOptions,
    progress: &Progress,
) -> Result<LanguageModel<GpuEngine>> {
    let runtime = Lease::new(options.runtime).await?;
    let max_tensor_bytes = Executor::when_ready(&runtime).await?.max_tensor_bytes();
    let LanguageFiles { config, tensors, text } = LanguageFiles::read(&checkpoint).await?;
    let context_length = context_length(&config, max_tensor_bytes, options.context_length)?;
    let spec = LanguageSpec { config, tensors, context_length, quantize: options.quantize };
    measure::check_budget(&runtime, &spec)?;
    let (engine, text) = try_join!(GpuEngine::load(runtime, spec, progress), text.read(&checkpoint))?;
    Ok(LanguageModel::new(checkpoint.name(), text, engine))
}

/// Reads the config and the headers alone, and needs no GPU.
pub async fn inspect_language_model(checkpoint: Checkpoint, quantize: Option<Quantize>) -> Result<ModelInfo> {
    let LanguageFiles { config, tensors, .. } = LanguageFiles::read(&checkpoint).await?;
    measure::describe(&config, &tensors, quantize, checkpoint.is_cached())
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
