//! A language model on one device: a scheduler over a stepper.

use std::rc::Rc;

use super::device::DeviceStepper;
use super::job::JobQueue;
use super::scheduler::{Layout, Scheduler};
use crate::base::Result;
use crate::models::decoder::DecoderConfig;
use crate::runtime::Runtime;
use crate::serve::Session;
use crate::source::{Progress, TensorIndex};
use crate::vision::Gallery;
use crate::weights::{Adapter, Quantize, WeightLoader};

/// A model that cannot hold the keys and values of this many tokens is not worth its download.
pub const MIN_CACHED_TOKENS: u32 = 256;
/// Cached conversations may take half as much memory as the weights, or this much if that is more.
const MIN_CACHE_BYTES: u64 = 256 << 20;

/// All that it takes to put a model on a device, once or again.
pub struct LanguageSpec {
    pub config: DecoderConfig,
    pub tensors: TensorIndex,
    pub adapter: Option<Adapter>,
    pub context_length: u32,
    pub quantize: Option<Quantize>,
    pub parallel: u32,
    pub speculate: bool,
    /// It stays empty in a model that cannot see.
    pub gallery: Rc<Gallery>,
}

pub struct LanguageSession(Scheduler<DeviceStepper>);

impl Session for LanguageSession {
    type Spec = LanguageSpec;

    /// The shaders of the first request compile while the weights arrive.
    async fn load(runtime: &Runtime, spec: &Rc<LanguageSpec>, progress: &Progress) -> Result<Self> {
        let mut weights = WeightLoader::new(runtime, &spec.tensors)?.quantizing(spec.quantize);
        weights.adapt(spec.adapter.as_ref());
        let stepper = DeviceStepper::new(runtime, spec, &mut weights).await?;
        let layout = Layout {
            groups: stepper.groups(),
            chunk_tokens: stepper.chunk_tokens(weights.parameters()),
            slots: spec.parallel,
            context_length: spec.context_length,
            vocab_size: spec.config.vocab_size,
            rope_switch: spec.config.rope_switch(),
            cache_bytes: MIN_CACHE_BYTES.max(weights.gpu_bytes() / 2),
        };
        futures::try_join!(weights.load(progress), stepper.compile_first_passes())?;
        let mut scheduler = Scheduler::new(stepper, layout, spec.speculate);
        scheduler.reserve(MIN_CACHED_TOKENS.min(spec.context_length)).await?;
        scheduler.stepper().warm_up().await?;
        Ok(Self(scheduler))
    }
}

impl LanguageSession {
    pub(super) async fn serve(&mut self, queue: &JobQueue) -> Result<()> {
        self.0.serve(queue).await
    }
}
