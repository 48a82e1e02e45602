//! What a language model takes, known before its weights are fetched.

use serde::Serialize;

use super::engine::{KvCache, LanguageSpec};
use crate::base::Result;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead};
use crate::runtime::Runtime;
use crate::source::TensorIndex;
use crate::weights::{Quantize, WeightLoader, budget};

/// A model that cannot hold the keys and values of this many tokens is not worth its download.
const MIN_TOKENS: u32 = 256;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelInfo {
    architecture: String,
    parameters: u64,
    download_bytes: u64,
    gpu_bytes: u64,
    cached: bool,
}

impl ModelInfo {
    pub fn new(architecture: &str, weights: &WeightLoader, cached: bool) -> Self {
        Self::of_networks(architecture, std::slice::from_ref(weights), cached)
    }

    /// The sums over a model's networks.
    pub fn of_networks(architecture: &str, networks: &[WeightLoader], cached: bool) -> Self {
        let sum = |figure: fn(&WeightLoader) -> u64| networks.iter().map(figure).sum();
        Self {
            architecture: architecture.into(),
            parameters: sum(WeightLoader::parameters),
            download_bytes: sum(WeightLoader::download_bytes),
            gpu_bytes: sum(WeightLoader::gpu_bytes),
            cached,
        }
    }
}

pub fn describe(
    config: &DecoderConfig,
    tensors: &TensorIndex,
    quantize: Option<Quantize>,
    cached: bool,
) -> Result<ModelInfo> {
    let weights = budget::measure(tensors, quantize, &|weights| declare(config, weights))?;
    Ok(ModelInfo::new(&config.architecture, &weights, cached))
}

pub fn check_budget(runtime: &Runtime, spec: &LanguageSpec) -> Result<()> {
    let LanguageSpec { config, tensors, context_length, quantize } = spec;
    let cache_bytes = KvCache::bytes(config, MIN_TOKENS.min(*context_length));
    budget::check(runtime, tensors, *quantize, cache_bytes, &|weights| declare(config, weights))
}

fn declare(config: &DecoderConfig, weights: &mut WeightLoader) -> Result<()> {
    LanguageHead::new(config, &Decoder::new(config, weights)?, weights).map(drop)
}
