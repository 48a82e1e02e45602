//! A device as the layers above see it.

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};

use super::planner::Plan;
use super::webgpu::{self, Pace};
use crate::base::{Result, Signal};
use crate::gpu::{self, Batch};
use crate::ops::Program;
use crate::runtime::{Runtime, Tensor};
use crate::{bail, cpu};

/// Tells how some work went. The work goes on whether or not this is awaited.
pub(super) type Outcome<T = ()> = LocalBoxFuture<'static, Result<T>>;

/// The device that a runtime had when this was made. After a loss and a recovery, the runtime has an unequal one.
#[derive(Clone, PartialEq)]
pub enum Executor {
    Gpu(gpu::Device),
    Cpu(cpu::Device),
}

impl Executor {
    /// The runtime's working device.
    pub fn of(runtime: &Runtime) -> Result<Self> {
        match runtime.cpu() {
            Some(device) => device.check().map(|()| Self::Cpu(device.clone())),
            None => runtime.device().map(Self::Gpu),
        }
    }

    /// The same, after any recovery that is under way or that the loss policy allows.
    pub async fn when_ready(runtime: &Runtime) -> Result<Self> {
        if runtime.cpu().is_some() { Self::of(runtime) } else { runtime.ready_device().await.map(Self::Gpu) }
    }

    pub(super) fn gpu(&self) -> Result<&gpu::Device> {
        let Self::Gpu(device) = self else { bail!(Internal, "expected a GPU, found the CPU") };
        Ok(device)
    }

    /// The size of the largest tensor that an op can take. Larger weights are split into parts.
    pub fn max_tensor_bytes(&self) -> u64 {
        match self {
            Self::Gpu(device) => device.capabilities().max_binding_bytes,
            Self::Cpu(_) => cpu::MAX_TENSOR_BYTES,
        }
    }

    /// Whether the CPU does the work, be it through a software adapter. Nothing is worth doing ahead there.
    pub fn is_software(&self) -> bool {
        !matches!(self, Self::Gpu(device) if !device.capabilities().software)
    }

    /// Whether this is the CPU back end.
    pub fn is_cpu(&self) -> bool {
        matches!(self, Self::Cpu(_))
    }

    /// The size of the plan that runs `rows`, which on a GPU is `padded`. On the CPU a plan of a new size costs next to
    /// nothing, and a row of padding as much as any other.
    pub fn plan_rows(&self, rows: usize, padded: fn(u32) -> u32) -> u32 {
        if self.is_cpu() { rows as u32 } else { padded(rows as u32) }
    }

    /// What `record` adds to an empty program for this device.
    pub(super) fn program(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<Program> {
        let mut program = Program::new(self.max_tensor_bytes());
        record(&mut program).map(|()| program)
    }

    /// Fires when the device is lost or closed.
    pub fn closed(&self) -> &Signal {
        match self {
            Self::Gpu(device) => device.closed(),
            Self::Cpu(device) => device.closed(),
        }
    }

    /// Waits until the device has done all that was submitted or written before this call.
    pub fn idle(&self) -> Outcome {
        match self {
            Self::Gpu(device) => device.idle().boxed_local(),
            Self::Cpu(device) => device.idle().boxed_local(),
        }
    }

    /// Gives declared tensors zeroed memory, and waits to hear that there was enough. Errors name a tensor by the
    /// purpose beside it.
    pub async fn allocate(&self, tensors: &[(&Tensor, &str)]) -> Result<()> {
        for (tensor, purpose) in tensors {
            match self {
                Self::Gpu(device) => tensor.allocate(device, purpose).map(drop)?,
                Self::Cpu(device) => tensor.allocate_on_cpu(device, purpose)?,
            }
        }
        for (tensor, _) in tensors {
            tensor.verify().await?;
        }
        Ok(())
    }

    pub fn commands(&self) -> Result<Commands> {
        match self {
            Self::Gpu(device) => Batch::new(device).map(Commands::Gpu),
            Self::Cpu(device) => device.check().map(|()| Commands::Cpu),
        }
    }

    /// Begins a run of long plans. On a GPU, `pace` cuts them into submissions.
    pub fn begin(&self, pace: &Pace) -> PacedRun {
        PacedRun(self.gpu().ok().map(|device| pace.begin(device)))
    }

    /// Submits what `record` adds to a program, without waiting and without keeping a plan. The future tells whether
    /// the device accepted it.
    pub fn run_now(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<Outcome> {
        let program = self.program(record)?;
        let device = match self {
            Self::Gpu(device) => device,
            Self::Cpu(device) => {
                super::cpu::build(device, &program)?.submit();
                return Ok(accepted());
            }
        };
        let (plan, mut batch) = (webgpu::Plan::build_now(device, &program)?, Batch::new(device)?);
        plan.encode(&mut batch);
        let checks = [plan.checks(), &[batch.submit()]].concat();
        Ok(Box::pin(async move {
            for check in checks {
                check.await?;
            }
            Ok(())
        }))
    }
}

pub(super) fn accepted() -> Outcome {
    ready(Ok(())).boxed_local()
}

/// Plans and copies that go to the device together. Build and submit them with no `await` between, so that no write
/// overtakes them.
pub enum Commands {
    Gpu(Batch),
    /// The CPU's queue takes each at once, and refuses none.
    Cpu,
}

impl Commands {
    /// `plan` is one of the same device.
    pub fn run(&mut self, plan: &Plan) {
        match (plan, self) {
            (Plan::Gpu(plan), Self::Gpu(batch)) => plan.encode(batch),
            (Plan::Gpu(_), Self::Cpu) => {}
            (Plan::Cpu(plan), _) => plan.submit(),
        }
    }

    /// Copies between two tensors, each given with an offset in bytes.
    pub fn copy(&mut self, from: (&Tensor, u64), to: (&Tensor, u64), bytes: u64) -> Result<()> {
        match (self, from.0.cpu_buffer().zip(to.0.cpu_buffer())) {
            (Self::Gpu(batch), _) => batch.copy(from.0.buffer()?, from.1, to.0.buffer()?, to.1, bytes),
            (Self::Cpu, Some((source, target))) => source.copy(from.1, target, to.1, bytes),
            (Self::Cpu, None) => bail!(Internal, "cannot copy a {} to a {}", **from.0, **to.0),
        }
    }

    /// If a GPU refuses the commands, then reading `dependant` fails, and so does a later plan on it.
    pub fn submit_for(self, dependant: &Tensor) -> Result<()> {
        let Self::Gpu(batch) = self else { return Ok(()) };
        dependant.buffer().map(|buffer| buffer.depend_on(batch.submit()))
    }

    /// The future tells whether the device accepted the commands.
    pub fn submit(self) -> Outcome {
        let Self::Gpu(batch) = self else { return accepted() };
        let (closed, verdict) = (batch.device().closed().clone(), batch.submit());
        Box::pin(async move { closed.race(verdict).await })
    }
}

/// Plans on their way to the device. Dropping it, or one of its futures, submits no more.
pub struct PacedRun(Option<webgpu::PacedRun>);

impl PacedRun {
    /// Returns when the whole plan is submitted, so that later writes and submissions follow it. By then the CPU has
    /// also run it.
    pub async fn submit(&mut self, plan: &Plan) -> Result<()> {
        match (plan, &mut self.0) {
            (Plan::Gpu(plan), Some(run)) => run.submit(plan).await,
            (Plan::Gpu(_), None) => bail!(Internal, "expected a plan for the CPU, found one for a GPU"),
            (Plan::Cpu(plan), _) => plan.run().await,
        }
    }

    /// Waits until the device has done all that was submitted.
    pub async fn finish(&mut self) -> Result<()> {
        let Some(run) = &mut self.0 else { return Ok(()) };
        run.finish().await
    }
}
