//! From a checkpoint to a language model that answers requests.

use std::rc::Rc;

use futures::future::OptionFuture;
use futures::{TryFutureExt, try_join};

use super::engine::{Driver, LanguageSpec, MIN_CACHED_TOKENS, StatePool};
use super::files::{LanguageFiles, TextSource};
use super::model::LanguageModel;
use super::model_text::ModelText;
use crate::backend::Executor;
use crate::base::Result;
use crate::base::js_host::warn;
use crate::ensure;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead};
use crate::ops::{PAGE_TOKENS, Packing};
use crate::runtime::Runtime;
use crate::serve::{Lease, LoadSettings, ModelInfo, ModelKind, Needs, Resident, Target};
use crate::source::Checkpoint;
use crate::vision::{Gallery, Vision};
use crate::weights::{Adapter, WeightLoader, budget};

const DEFAULT_PARALLEL: u32 = 8;
/// The most sequences that run at once.
pub const MAX_PARALLEL: u32 = 32;
/// Each sequence has a page table for the whole context, so a config cannot ask for any length.
const MAX_CONTEXT: u32 = 1 << 24;
/// Before a per-layer table gets more bits, one part in this many of a budget stays free for plans and long prompts.
const SPARE_SHARE: u64 = 8;

impl LanguageModel<Driver> {
    /// The tokenizer is built while the weights arrive.
    pub async fn load(checkpoint: &Checkpoint, runtime: Lease, settings: &LoadSettings) -> Result<Self> {
        let max_tensor_bytes = Executor::of(&runtime)?.max_tensor_bytes();
        let (mut spec, text) = read_spec(checkpoint, settings).await?;
        spec.context_length = context_length(&spec.config, max_tensor_bytes, settings.context_length)?;
        fit_budget(&runtime, &mut spec)?;
        let packing = spec.config.per_layer_inputs.and_then(|table| table.packing).filter(|_| !spec.tensors.is_gguf());
        if let Some(Packing { bits, .. }) = packing {
            warn(&format!("Holdfast keeps the per-layer table in {bits} bits, to fit {}", runtime.ledger().names()[1]));
        }
        let (spec, shared) = (Rc::new(spec), Runtime::clone(&runtime));
        let loading = Resident::load(runtime, spec.clone(), &settings.progress);
        let (resident, mut text) = try_join!(loading, text.read(checkpoint).map_ok(ModelText::warmed_up))?;
        let vision = Vision::of(&shared, checkpoint, (&spec.config, &spec.tensors), &text.tokenizer, &spec.gallery)?;
        text.sight = vision.as_ref().map(|vision| vision.family);
        Ok(Self::new(checkpoint.name(), text, Driver::start(resident)).seeing(vision))
    }

    /// Reads all that [`load`](Self::load) does, and keeps none of it.
    pub async fn download(checkpoint: &Checkpoint, settings: &LoadSettings) -> Result<()> {
        let (spec, text) = read_spec(checkpoint, settings).await?;
        let weights = budget::measure(&spec.tensors, None, &|weights| declare(&spec, weights))?;
        try_join!(weights.download(&settings.progress), text.read(checkpoint)).map(drop)
    }

    /// Reads the config and the headers alone.
    pub async fn inspect(checkpoint: &Checkpoint, settings: &LoadSettings, target: &Target) -> Result<ModelInfo> {
        let (mut spec, _) = read_spec(checkpoint, settings).await?;
        let weights = budget::measure(&spec.tensors, spec.quantize, &|weights| declare(&spec, weights))?;
        let cached = checkpoint.is_cached() && settings.companions.are_cached();
        let info = ModelInfo::new(ModelKind::Language, &spec.config.architecture, &[weights], cached);
        let allowed = context_length(&spec.config, target.max_tensor_bytes(), settings.context_length);
        let asked = settings.context_length.unwrap_or(MAX_CONTEXT).min(spec.config.max_positions);
        spec.context_length = allowed.as_ref().map_or(asked.clamp(1, MAX_CONTEXT), |&length| length);
        let loads = fit_budget(&target.runtime, &mut spec).is_ok() && allowed.is_ok();
        let needs = spec.needs(target).map(|needs| Needs { is_bindable: needs.is_bindable && loads, ..needs });
        Ok(info.running_on(target, spec.context_length, needs))
    }
}

/// The spec has yet to get its context length, which depends on the device.
async fn read_spec(checkpoint: &Checkpoint, settings: &LoadSettings) -> Result<(LanguageSpec, TextSource)> {
    let adapter = OptionFuture::from(settings.companions.get("adapter").map(Adapter::read)).await.transpose()?;
    let LanguageFiles { config, tensors, text } = LanguageFiles::read(checkpoint).await?;
    let (parallel, speculate) = (settings.parallel.unwrap_or(DEFAULT_PARALLEL), settings.speculate.unwrap_or(true));
    let (quantize, gallery) = (settings.quantize, Rc::new(Gallery::new(config.hidden_size)));
    Ok((LanguageSpec { config, tensors, adapter, context_length: 0, quantize, parallel, speculate, gallery }, text))
}

fn declare(LanguageSpec { config, adapter, .. }: &LanguageSpec, weights: &mut WeightLoader) -> Result<()> {
    weights.adapt(adapter.as_ref());
    LanguageHead::new(config, &Decoder::new(config, weights)?, weights).map(drop)
}

/// Fails unless the model fits the runtime's budget. Gemma 4's per-layer table is half of it and is read a row at a
/// time, so that table alone gives up bits where this is enough.
fn fit_budget(runtime: &Runtime, spec: &mut LanguageSpec) -> Result<()> {
    let state_bytes = StatePool::first_bytes(&spec.config, MIN_CACHED_TOKENS.min(spec.context_length));
    let check = |spec: &LanguageSpec, spare_bytes: u64| {
        let other_bytes = state_bytes + spare_bytes;
        budget::check(runtime, &spec.tensors, spec.quantize, other_bytes, &|weights| declare(spec, weights))
    };
    for packing in [Packing::Q8, Packing::Q6, Packing::Q4] {
        if spec.config.per_layer_inputs.is_some() && check(spec, runtime.ledger().available() / SPARE_SHARE).is_err() {
            spec.config.per_layer_inputs.iter_mut().for_each(|table| table.packing = Some(packing));
        }
    }
    check(spec, 0)
}

/// What was asked for, or else the model's own, as far as one layer's keys fit a binding.
pub fn context_length(config: &DecoderConfig, max_tensor_bytes: u64, asked: Option<u32>) -> Result<u32> {
    let bindable =
        (max_tensor_bytes.min(u32::MAX.into()) / config.bound_bytes_per_position()).min(MAX_CONTEXT.into()) as u32;
    let most = config.max_positions.min(bindable / PAGE_TOKENS * PAGE_TOKENS);
    let length = asked.unwrap_or(most).min(config.max_positions);
    ensure!(
        (1..=most).contains(&length),
        InvalidArgument,
        "contextLength: expected 1 to {most}, the most that this model allows on this device, found {length}"
    );
    Ok(length)
}
