//! What a model takes, known before its weights are fetched.

use serde::Serialize;

use super::kind::ModelKind;
use crate::backend::{Executor, Footprint};
use crate::base::Result;
use crate::runtime::{Runtime, RuntimeOptions};
use crate::source::TensorIndex;
use crate::weights::{Quantize, WeightLoader};

/// The device that a load would get, as far as sizes go.
pub struct Target {
    /// It has that device's budget, and no device. A model declares its tensors on it.
    pub runtime: Runtime,
    empty: Footprint,
    has_device: bool,
}

impl Target {
    pub(super) fn new(executor: Option<&Executor>, memory_budget: Option<u64>) -> Self {
        let runtime = Runtime::new(RuntimeOptions { memory_budget, ..RuntimeOptions::default() });
        Self { runtime, empty: Footprint::on(executor), has_device: executor.is_some() }
    }

    pub fn max_tensor_bytes(&self) -> u64 {
        self.empty.max_tensor_bytes()
    }

    pub fn footprint(&self) -> Footprint {
        self.empty.clone()
    }

    /// It splits matrices as the device needs them, and cannot load.
    pub fn weights(&self, tensors: &TensorIndex, quantize: Option<Quantize>) -> WeightLoader {
        WeightLoader::with_part_limit(&self.runtime, tensors, self.max_tensor_bytes()).quantizing(quantize)
    }
}

/// The memory that running a model takes.
pub struct Needs {
    pub bytes: u64,
    /// With less than `bytes`, the networks of some models can take turns.
    pub least_bytes: u64,
    pub is_bindable: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelInfo {
    kind: &'static str,
    architecture: String,
    parameters: u64,
    context_length: u32,
    download_bytes: u64,
    gpu_bytes: u64,
    required_bytes: u64,
    fits: bool,
    cached: bool,
}

impl ModelInfo {
    /// The sums over a model's networks.
    pub fn new(kind: ModelKind, architecture: &str, networks: &[WeightLoader], cached: bool) -> Self {
        let sum = |figure: fn(&WeightLoader) -> u64| networks.iter().map(figure).sum();
        Self {
            kind: kind.name(),
            architecture: architecture.into(),
            parameters: sum(WeightLoader::parameters),
            context_length: 0,
            download_bytes: sum(WeightLoader::download_bytes),
            gpu_bytes: sum(WeightLoader::gpu_bytes),
            required_bytes: sum(WeightLoader::peak_bytes),
            fits: false,
            cached,
        }
    }

    /// Adds what it `needs` on `target`. That is an error if the device cannot hold one of its tensors at all.
    pub fn running_on(mut self, target: &Target, context_length: u32, needs: Result<Needs>) -> Self {
        self.context_length = context_length;
        if let Ok(Needs { bytes, least_bytes, is_bindable }) = needs {
            self.required_bytes = bytes;
            self.fits = target.has_device && is_bindable && least_bytes <= target.runtime.ledger().available();
        }
        self
    }
}

/// What one prompt or input may hold at most.
#[derive(Clone, Copy, Default, Serialize)]
pub struct InputLimits {
    pub tokens: u32,
    pub characters: usize,
    /// Of an embedding that it becomes.
    pub dimensions: u32,
}
