//! The memory that a model's programs would take on a device, found without allocating any.

use std::collections::HashMap;

use super::assign::share;
use super::cpu::working_bytes;
use super::executor::Executor;
use super::webgpu::{PARAMS_BYTES, lower};
use crate::base::Result;
use crate::cpu::MAX_TENSOR_BYTES;
use crate::gpu::Capabilities;
use crate::ops::{Memory, Program};
use crate::runtime::Tensor;

/// The programs of one [`Planner`](super::Planner), which share their scratch memory.
#[derive(Clone)]
pub struct Footprint {
    capabilities: Capabilities,
    /// By their handles, which stay distinct because the tensors are held.
    tensors: HashMap<u64, Tensor>,
    scratch: Vec<u64>,
    launches: u64,
    /// None on a GPU.
    cpu_threads: Option<u32>,
    working_bytes: u64,
}

impl Footprint {
    /// An empty one. Without a device it assumes the least that any has. The CPU's programs have about the
    /// scratch values that a software adapter's do.
    pub fn on(executor: Option<&Executor>) -> Self {
        let capabilities = match executor {
            Some(Executor::Gpu(device)) => device.capabilities(),
            Some(Executor::Cpu(_)) => {
                Capabilities { software: true, max_binding_bytes: MAX_TENSOR_BYTES, ..Capabilities::BASELINE }
            }
            None => Capabilities::BASELINE,
        };
        let cpu_threads = if let Some(Executor::Cpu(device)) = executor { Some(device.threads()) } else { None };
        Self { capabilities, tensors: HashMap::new(), scratch: Vec::new(), launches: 0, cpu_threads, working_bytes: 0 }
    }

    /// As [`Executor::max_tensor_bytes`].
    pub fn max_tensor_bytes(&self) -> u64 {
        self.capabilities.max_binding_bytes
    }

    /// Adds the program that `record` makes.
    pub fn add(&mut self, record: &dyn Fn(&mut Program) -> Result<()>) -> Result<()> {
        let mut program = Program::new(self.max_tensor_bytes());
        record(&mut program)?;
        let lowered = lower(&program, self.capabilities)?;
        for memory in lowered.launches.iter().flat_map(|launch| launch.memories()) {
            if let Memory::Tensor(tensor) = memory {
                self.tensors.insert(tensor.handle(), tensor.clone());
            }
        }
        let slots = lowered.assign_scratch().slot_bytes;
        let shared = share(&self.scratch, &slots);
        self.scratch.extend(slots.into_iter().zip(shared).filter(|(_, at)| at.is_none()).map(|(bytes, _)| bytes));
        self.launches += lowered.launches.len() as u64;
        if let Some(threads) = self.cpu_threads {
            self.working_bytes = self.working_bytes.max(working_bytes(&program, threads));
        }
        Ok(())
    }

    fn sizes(&self) -> impl Iterator<Item = u64> {
        self.tensors.values().map(|tensor| tensor.byte_length()).chain(self.scratch.iter().copied())
    }

    /// Of the tensors that the programs bind, their scratch memory and their parameters.
    pub fn bytes(&self) -> u64 {
        self.sizes().sum::<u64>() + self.launches * PARAMS_BYTES as u64 + self.working_bytes
    }

    /// Whether the device can bind each of those.
    pub fn is_bindable(&self) -> bool {
        self.sizes().all(|bytes| bytes <= self.max_tensor_bytes())
    }
}
