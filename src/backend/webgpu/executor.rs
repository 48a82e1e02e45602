//! A device as the layers above see it.

use futures::future::LocalBoxFuture;

use super::plan::Plan;
use crate::base::{Result, Signal};
use crate::gpu::{Batch, Device};
use crate::ops::Program;
use crate::runtime::{Runtime, Tensor};

/// The device that a runtime had when this was made. After a loss and a recovery, the runtime has an unequal one.
#[derive(Clone, PartialEq)]
pub struct Executor(pub(super) Device);

impl Executor {
    /// The runtime's working device.
    pub fn of(runtime: &Runtime) -> Result<Self> {
        runtime.device().map(Self)
    }

    /// The same, after any recovery that is under way or that the loss policy allows.
    pub async fn when_ready(runtime: &Runtime) -> Result<Self> {
        runtime.ready_device().await.map(Self)
    }

    /// The size of the largest tensor that an op can take. Larger weights are split into parts.
    pub fn max_tensor_bytes(&self) -> u64 {
        self.0.capabilities().max_binding_bytes
    }

    /// Whether the work is done by the CPU, on which nothing is worth doing ahead.
    pub fn is_software(&self) -> bool {
        self.0.capabilities().software
    }

    /// Fires when the device is lost or closed.
    pub fn closed(&self) -> &Signal {
        self.0.closed()
    }

    /// Waits until the device has done all that was submitted or written before this call.
    pub fn idle(&self) -> impl Future<Output = Result<()>> + use<> {
        self.0.idle()
    }

    /// Gives declared tensors zeroed memory, and waits to hear that there was enough. Errors name a tensor by the
    /// purpose beside it.
    pub async fn allocate(&self, tensors: &[(&Tensor, &str)]) -> Result<()> {
        tensors.iter().try_for_each(|(tensor, purpose)| tensor.allocate(&self.0, purpose).map(drop))?;
        for (tensor, _) in tensors {
            tensor.verify().await?;
        }
        Ok(())
    }

    pub fn commands(&self) -> Result<Commands> {
        Batch::new(&self.0).map(Commands)
    }

    /// Submits what `record` adds to a program, without waiting and without keeping a plan. The future tells whether
    /// the device accepted it.
    pub fn run_now(
        &self,
        record: impl FnOnce(&mut Program) -> Result<()>,
    ) -> Result<LocalBoxFuture<'static, Result<()>>> {
        let mut program = Program::new(self.max_tensor_bytes());
        record(&mut program)?;
        let (plan, mut commands) = (Plan::build_now(&self.0, &program)?, self.commands()?);
        commands.run(&plan);
        let checks = [plan.checks(), &[commands.0.submit()]].concat();
        Ok(Box::pin(async move {
            for check in checks {
                check.await?;
            }
            Ok(())
        }))
    }
}

/// Plans and copies that go to the device together. Build and submit them with no `await` between, so that no write
/// overtakes them.
pub struct Commands(pub(super) Batch);

impl Commands {
    pub fn run(&mut self, plan: &Plan) {
        plan.encode(&mut self.0);
    }

    /// Copies between two tensors, each given with an offset in bytes.
    pub fn copy(&mut self, from: (&Tensor, u64), to: (&Tensor, u64), bytes: u64) -> Result<()> {
        self.0.copy(from.0.buffer()?, from.1, to.0.buffer()?, to.1, bytes)
    }

    /// If the device refuses the commands, then reading `dependant` fails, and so does a later plan on it.
    pub fn submit_for(self, dependant: &Tensor) -> Result<()> {
        dependant.buffer().map(|buffer| buffer.depend_on(self.0.submit()))
    }

    /// The future tells whether the device accepted the commands.
    pub fn submit(self) -> impl Future<Output = Result<()>> + use<> {
        let (closed, verdict) = (self.0.device().closed().clone(), self.0.submit());
        async move { closed.race(verdict).await }
    }
}
