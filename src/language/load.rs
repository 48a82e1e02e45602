//! From a checkpoint to a language model that answers requests.

use std::rc::Rc;

use futures::future::OptionFuture;
use futures::{TryFutureExt, try_join};

use super::engine::{Driver, LanguageSpec, MIN_CACHED_TOKENS, StatePool};
use super::files::LanguageFiles;
use super::model::LanguageModel;
use super::model_text::ModelText;
use crate::backend::Executor;
use crate::base::Result;
use crate::base::js_host::warn;
use crate::ensure;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead};
use crate::ops::{PAGE_TOKENS, Packing};
use crate::runtime::Runtime;
use crate::serve::{Lease, LoadSettings, ModelInfo, Resident};
use crate::source::{Checkpoint, Progress};
use crate::vision::{Gallery, Vision};
use crate::weights::{Adapter, Quantize, WeightLoader, budget};

const DEFAULT_PARALLEL: u32 = 8;
/// The most sequences that run at once.
pub const MAX_PARALLEL: u32 = 32;
/// Each sequence has a page table for the whole context, so a config cannot ask for any length.
const MAX_CONTEXT: u64 = 1 << 24;
/// Before a per-layer table gets more bits, one part in this many of a budget stays free for plans and long prompts.
const SPARE_SHARE: u64 = 8;

impl LanguageModel<Driver> {
    /// The tokenizer is built while the weights arrive.
    pub async fn load(checkpoint: &Checkpoint, runtime: Lease, settings: &LoadSettings) -> Result<Self> {
        let adapter = OptionFuture::from(settings.companions.get("adapter").map(Adapter::read)).await.transpose()?;
        let max_tensor_bytes = Executor::of(&runtime)?.max_tensor_bytes();
        let LanguageFiles { config, tensors, text } = LanguageFiles::read(checkpoint).await?;
        let context_length = context_length(&config, max_tensor_bytes, settings.context_length)?;
        let (parallel, speculate) = (settings.parallel.unwrap_or(DEFAULT_PARALLEL), settings.speculate.unwrap_or(true));
        let (quantize, gallery) = (settings.quantize, Rc::new(Gallery::new(config.hidden_size)));
        let spec = LanguageSpec { config, tensors, adapter, context_length, quantize, parallel, speculate, gallery };
        let (spec, shared) = (Rc::new(within_budget(&runtime, spec)?), Runtime::clone(&runtime));
        let loading = Resident::load(runtime, spec.clone(), &settings.progress);
        let (resident, mut text) = try_join!(loading, text.read(checkpoint).map_ok(ModelText::warmed_up))?;
        let vision = Vision::of(&shared, checkpoint, (&spec.config, &spec.tensors), &text.tokenizer, &spec.gallery)?;
        text.sight = vision.as_ref().map(|vision| vision.family);
        Ok(Self::new(checkpoint.name(), text, Driver::start(resident)).seeing(vision))
    }

    /// Reads all that [`load`](Self::load) does, and keeps none of it.
    pub async fn download(checkpoint: &Checkpoint, progress: &Progress) -> Result<()> {
        let LanguageFiles { config, tensors, text } = LanguageFiles::read(checkpoint).await?;
        let weights = budget::measure(&tensors, None, &|weights| declare(&config, None, weights))?;
        try_join!(weights.download(progress), text.read(checkpoint)).map(drop)
    }

    /// Reads the config and the headers alone.
    pub async fn inspect(checkpoint: &Checkpoint, quantize: Option<Quantize>) -> Result<ModelInfo> {
        let LanguageFiles { config, tensors, .. } = LanguageFiles::read(checkpoint).await?;
        let weights = budget::measure(&tensors, quantize, &|weights| declare(&config, None, weights))?;
        Ok(ModelInfo::new(&config.architecture, &[weights], checkpoint.is_cached()))
    }
}

fn declare(config: &DecoderConfig, adapter: Option<&Adapter>, weights: &mut WeightLoader) -> Result<()> {
    weights.adapt(adapter);
    LanguageHead::new(config, &Decoder::new(config, weights)?, weights).map(drop)
}

/// Fails unless the model fits the runtime's budget. Gemma 4's per-layer table is half of it and is read a row at a
/// time, so that table alone gives up bits where this is enough.
fn within_budget(runtime: &Runtime, mut spec: LanguageSpec) -> Result<LanguageSpec> {
    let state_bytes = StatePool::first_bytes(&spec.config, MIN_CACHED_TOKENS.min(spec.context_length));
    let check = |spec: &LanguageSpec, spare_bytes: u64| {
        let declare = |weights: &mut WeightLoader| declare(&spec.config, spec.adapter.as_ref(), weights);
        budget::check(runtime, &spec.tensors, spec.quantize, state_bytes + spare_bytes, &declare)
    };
    for packing in [Packing::Q8, Packing::Q6, Packing::Q4] {
        if spec.config.per_layer_inputs.is_some() && check(&spec, runtime.ledger().available() / SPARE_SHARE).is_err() {
            spec.config.per_layer_inputs.iter_mut().for_each(|table| table.packing = Some(packing));
        }
    }
    check(&spec, 0)?;
    let packing = spec.config.per_layer_inputs.and_then(|table| table.packing).filter(|_| !spec.tensors.is_gguf());
    if let Some(Packing { bits, .. }) = packing {
        warn(&format!("Holdfast keeps the per-layer table in {bits} bits, to fit {}", runtime.ledger().names()[1]));
    }
    Ok(spec)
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
