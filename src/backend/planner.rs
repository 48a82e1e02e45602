//! A model's cache of plans.

use std::cell::RefCell;
use std::hash::Hash;

use futures::FutureExt;
use wasm_bindgen_futures::spawn_local;

use super::executor::{Executor, Outcome, accepted};
use super::webgpu::{self, Builder};
use crate::base::{Code, Result};
use crate::cpu;
use crate::gpu::offers_integer_dots;
use crate::object::{Lru, Object, Ref, TensorShape};
use crate::ops::Program;
use crate::runtime::Runtime;

/// A program that is ready to submit. It owns a reference to all that it uses.
pub enum Plan {
    Gpu(webgpu::Plan),
    Cpu(cpu::Plan),
}

impl Object for Plan {
    fn type_key(&self) -> &'static str {
        "holdfast.Plan"
    }
}

/// Builds and keeps the plans of one model, by their kind and the shape of their input, a tuple from the shape cache.
///
/// The plans share scratch buffers, so one must be submitted to its end before another starts.
pub struct Planner<K> {
    runtime: Runtime,
    executor: Executor,
    plans: RefCell<Lru<(K, TensorShape), Ref<Plan>>>,
    builder: Builder,
}

impl<K: Hash + Eq> Planner<K> {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let plans = RefCell::new(Lru::new(runtime.options().plan_cache_capacity));
        Ok(Self { executor: Executor::of(runtime)?, runtime: runtime.clone(), plans, builder: Builder::default() })
    }

    pub fn executor(&self) -> Executor {
        self.executor.clone()
    }

    /// The caller's own reference to the plan of this `kind` and `shape`. If none is kept, it is built from what
    /// `record` adds to a program.
    pub async fn plan(
        &self,
        kind: K,
        shape: &[u32],
        record: impl FnOnce(&mut Program) -> Result<()>,
    ) -> Result<Ref<Plan>> {
        let key = (kind, self.runtime.store().tensor_shape(shape));
        if let Some(plan) = self.plans.borrow_mut().get(&key) {
            return Ok(plan);
        }
        let program = self.executor.program(record)?;
        let plan = loop {
            match build(&self.executor, &self.builder, &program).await {
                // Smaller plans hold scratch memory of their own, and can be built again on this one's.
                Err(error) if error.code == Code::OutOfMemory && self.plans.borrow().stats().size > 0 => self.clear(),
                built => break self.runtime.heap().alloc(built?),
            }
        };
        self.plans.borrow_mut().insert(key, plan.clone());
        Ok(plan)
    }

    /// Turns a GPU's integer kernels on, if the program that `record` makes can use them and they are faster there.
    /// That is timed, so call this before the GPU is given weights to take in.
    pub async fn calibrate(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<()> {
        if self.executor.is_software() || !offers_integer_dots() {
            return Ok(());
        }
        self.builder.calibrate(self.executor.gpu()?, self.executor.program(record)?).await
    }

    /// Compiles the pipelines of a program whose tensors need have no memory yet.
    pub async fn warm(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<()> {
        self.start_compiling(record).await?.await
    }

    /// As [`warm`](Self::warm), for a caller that goes on meanwhile.
    pub async fn start_compiling(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<Outcome> {
        let Executor::Gpu(device) = &self.executor else { return Ok(accepted()) };
        Builder::start_compiling(device, self.executor.program(record)?).await
    }

    /// For shaders that may never be needed, so a failure is left to the plan that needs one. A software adapter has
    /// no idle cores for that.
    pub async fn compile_in_background(&self, record: impl FnOnce(&mut Program) -> Result<()>) {
        if !self.executor.is_software()
            && let Ok(compiling) = self.start_compiling(record).await
        {
            spawn_local(compiling.map(drop));
        }
    }

    /// Drops the cache's reference to every plan, and frees the scratch memory that no other plan holds.
    pub fn clear(&self) {
        self.plans.borrow_mut().clear();
        self.builder.trim();
    }
}

async fn build(executor: &Executor, builder: &Builder, program: &Program) -> Result<Plan> {
    match executor {
        Executor::Gpu(device) => builder.plan(device, program).await.map(Plan::Gpu),
        Executor::Cpu(device) => super::cpu::build(device, program).map(Plan::Cpu),
    }
}
