//! A program that is lowered and compiled, but bound to no memory.

use std::collections::HashMap;

use futures::FutureExt;

use super::launch::PARAMS_BYTES;
use super::lower::{Lowered, lower};
use super::plan::Shaders;
use crate::base::Result;
use crate::error;
use crate::gpu::{Binding, Buffer, Check, Device, Dispatch, Pipeline};
use crate::ops::{Memory, Program};
use crate::runtime::Tensor;

/// It holds no GPU memory and no tensor.
pub(super) struct Template {
    steps: Vec<Step>,
    params: Vec<u32>,
    scratch_bytes: Vec<u64>,
    pipelines: Vec<Pipeline>,
}

/// One launch of a template.
pub(super) struct Step {
    pipeline: Pipeline,
    params_offset: u64,
    bindings: Vec<Bound>,
    workgroups: [u32; 3],
    /// The multiplications that it makes.
    pub work: u64,
}

/// What a storage binding gets.
#[derive(Clone, Copy)]
enum Bound {
    Scratch(usize),
    Operand(usize),
}

/// The buffers that a template needs besides its operands.
pub(super) struct OwnMemory {
    params: Buffer,
    scratch: Vec<Buffer>,
}

impl OwnMemory {
    pub fn checks(&self) -> impl Iterator<Item = Check> {
        self.scratch.iter().chain([&self.params]).flat_map(Buffer::checks)
    }
}

impl Template {
    /// With the operands: the tensors that the launches bind, in the order in which [`Step::bind`] takes their memory.
    pub fn new(lowered: &Lowered, shaders: &Shaders, pipelines: Vec<Pipeline>) -> Result<(Self, Vec<Tensor>)> {
        let (launches, assignment) = (&lowered.launches, lowered.assign_scratch());
        let (mut operands, mut known) = (Vec::new(), HashMap::new());
        let mut resolve = |memory: &Memory| match memory {
            Memory::Tensor(tensor) => Ok(Bound::Operand(*known.entry(tensor.handle()).or_insert_with(|| {
                operands.push(tensor.clone());
                operands.len() - 1
            }))),
            Memory::Scratch(value) => {
                assignment.slot_of[*value].map(Bound::Scratch).ok_or_else(|| error!(Internal, "scratch has no buffer"))
            }
        };
        let (mut steps, mut params) = (Vec::new(), Vec::new());
        for (launch, &shader) in launches.iter().zip(&shaders.of_launch) {
            let names = &shaders.distinct[shader].1;
            steps.push(Step {
                pipeline: pipelines[shader].clone(),
                params_offset: 4 * params.len() as u64,
                bindings: names.iter().map(|name| resolve(launch.memory(name)?)).collect::<Result<_>>()?,
                workgroups: launch.workgroups(),
                work: launch.work(),
            });
            params.extend(launch.params());
            params.resize(steps.len() * PARAMS_BYTES / 4, 0);
        }
        Ok((Self { steps, params, scratch_bytes: assignment.slot_bytes, pipelines }, operands))
    }

    /// Does not wait for the compiler. The [`checks`](Self::checks) tell if it succeeded.
    pub fn compile_now(device: &Device, program: &Program) -> Result<(Self, Vec<Tensor>)> {
        let lowered = lower(program, device.capabilities())?;
        let shaders = Shaders::of(&lowered)?;
        let pipelines = shaders.distinct.iter().map(|(shader, _)| device.compile_now(shader));
        Self::new(&lowered, &shaders, pipelines.collect::<Result<_>>()?)
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The size of each buffer that [`own_memory`](Self::own_memory) takes.
    pub fn scratch_bytes(&self) -> &[u64] {
        &self.scratch_bytes
    }

    pub fn checks(&self) -> impl Iterator<Item = Check> {
        self.pipelines.iter().map(Pipeline::check)
    }

    pub fn own_memory(&self, device: &Device, scratch: Vec<Buffer>) -> Result<OwnMemory> {
        let params = Buffer::uniform(device, 4 * self.params.len() as u64, "a plan's parameters")?;
        params.write(0, bytemuck::cast_slice(&self.params))?;
        Ok(OwnMemory { params, scratch })
    }
}

impl Step {
    /// Whether `operands` has all that this step binds.
    pub fn is_bound_by(&self, operands: &[Option<Binding>]) -> bool {
        self.bindings.iter().all(|bound| !matches!(*bound, Bound::Operand(index) if operands[index].is_none()))
    }

    pub fn bind(&self, device: &Device, own: &OwnMemory, operands: &[Option<Binding>]) -> Result<Dispatch> {
        let params = Binding { buffer: own.params.clone(), offset: self.params_offset, size: PARAMS_BYTES as u64 };
        let storage = self.bindings.iter().map(|bound| match *bound {
            Bound::Scratch(slot) => Ok(own.scratch[slot].clone().into()),
            Bound::Operand(index) => operands[index].clone().ok_or_else(|| error!(Internal, "an operand is not bound")),
        });
        let bindings = [Ok(params)].into_iter().chain(storage).collect::<Result<_>>()?;
        Dispatch::new(device, self.pipeline.clone(), bindings, self.workgroups)
    }
}

/// Whether a check is known to have failed. It does not wait.
pub(super) fn has_failed(check: Check) -> bool {
    matches!(check.now_or_never(), Some(Err(_)))
}
