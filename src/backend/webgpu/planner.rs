//! A model's cache of plans, and the scratch memory that they share.

use std::cell::RefCell;
use std::hash::Hash;
use std::rc::Rc;

use futures::future::{LocalBoxFuture, try_join};
use futures::{FutureExt, TryFutureExt};
use wasm_bindgen_futures::spawn_local;

use super::calibrate::prefers_integers;
use super::executor::Executor;
use super::lower::{Lowered, can_use_integers, lower, lower_probe, subgroup_matrix_shader};
use super::plan::{Plan, Shaders};
use super::scratch::ScratchPool;
use super::template::Template;
use crate::base::js_host::{now, warn};
use crate::base::{Code, Result};
use crate::gpu::{Capabilities, Device, offers_integer_dots};
use crate::object::{Lru, Ref, TensorShape};
use crate::ops::Program;
use crate::runtime::Runtime;

/// Builds and keeps the plans of one model, by their kind and the shape of their input, a tuple from the shape cache.
///
/// The plans share scratch buffers, so one must be submitted to its end before another starts.
pub struct Planner<K> {
    runtime: Runtime,
    device: Device,
    plans: RefCell<Lru<(K, TensorShape), Ref<Plan>>>,
    pool: ScratchPool,
}

impl<K: Hash + Eq> Planner<K> {
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let plans = RefCell::new(Lru::new(runtime.options().plan_cache_capacity));
        Ok(Self { device: runtime.device()?, runtime: runtime.clone(), plans, pool: ScratchPool::default() })
    }

    pub fn executor(&self) -> Executor {
        Executor(self.device.clone())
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
        let _trim = self.pool.trim_later();
        let plan = self.build(&self.lower(record).await?).await?;
        let plan = self.runtime.heap().alloc(plan);
        self.plans.borrow_mut().insert(key, plan.clone());
        Ok(plan)
    }

    async fn build(&self, lowered: &Lowered) -> Result<Plan> {
        let shaders = Shaders::of(lowered)?;
        let pipelines = shaders.compile(&self.device).await?;
        let plan = Plan::bind(&self.device, Template::new(lowered, &shaders, pipelines)?, &self.pool)?;
        for check in plan.checks() {
            self.device.closed().race(check.clone()).await?;
        }
        Ok(plan)
    }

    /// Turns the integer kernels on, if the program that `record` makes can use them and they are faster here. That is
    /// timed, so call this before the GPU is given weights to take in.
    pub async fn calibrate(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<()> {
        let capabilities = self.device.capabilities();
        if capabilities.software || !offers_integer_dots() {
            return Ok(());
        }
        let mut program = Program::new(capabilities.max_binding_bytes);
        record(&mut program)?;
        if !can_use_integers(&program) {
            return Ok(());
        }
        let _trim = self.pool.trim_later();
        let time = async |integer, rounds| {
            let plan = self.build(&lower_probe(capabilities, integer, rounds)?).await?;
            let (mut commands, start) = (self.executor().commands()?, now());
            commands.run(&plan);
            try_join(commands.submit(), self.device.idle()).await.map(|_| now() - start)
        };
        let integer_dots = match prefers_integers(self.device.adapter_name(), time).await {
            Err(error) if error.code == Code::KernelCompile => {
                warn(&format!("Holdfast goes on without integer dot products: {}", error.message));
                false
            }
            verdict => verdict?,
        };
        self.device.restrict(Capabilities { integer_dots, ..self.device.capabilities() });
        Ok(())
    }

    /// Compiles the pipelines of a program whose tensors need have no memory yet.
    pub async fn warm(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<()> {
        self.start_compiling(record).await?.await
    }

    /// As [`warm`](Self::warm), for a caller that goes on meanwhile.
    pub async fn start_compiling(
        &self,
        record: impl FnOnce(&mut Program) -> Result<()>,
    ) -> Result<LocalBoxFuture<'static, Result<()>>> {
        Ok(Shaders::of(&self.lower(record).await?)?.compile(&self.device).map_ok(drop).boxed_local())
    }

    /// For shaders that may never be needed, so a failure is left to the plan that needs one. A software adapter has
    /// no idle cores for that.
    pub async fn compile_in_background(&self, record: impl FnOnce(&mut Program) -> Result<()>) {
        if !self.device.capabilities().software
            && let Ok(compiling) = self.start_compiling(record).await
        {
            spawn_local(compiling.map(drop));
        }
    }

    /// Drops the cache's reference to every plan, and frees the scratch memory that no other plan holds.
    pub fn clear(&self) {
        self.plans.borrow_mut().clear();
        self.pool.trim();
    }

    /// Lowers for what the device can really do: a browser may offer subgroup matrices, and yet refuse our shader.
    async fn lower(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<Lowered> {
        let capabilities = self.device.capabilities();
        if capabilities.subgroup_matrices {
            match self.device.compile(&Rc::new(subgroup_matrix_shader(capabilities)?)).await {
                Err(error) if error.code == Code::KernelCompile && self.device.capabilities().subgroup_matrices => {
                    warn(&format!("Holdfast goes on without subgroup matrices: {}", error.message));
                    self.device.restrict(Capabilities { subgroup_matrices: false, ..capabilities });
                }
                _ => self.device.closed().check()?,
            }
        }
        let mut program = Program::new(capabilities.max_binding_bytes);
        record(&mut program)?;
        lower(&program, self.device.capabilities())
    }
}
