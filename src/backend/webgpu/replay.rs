//! Plans for an app's tensors, which may be others at each call.

use std::collections::HashMap;
use std::rc::Rc;

use super::scratch::ScratchPool;
use super::template::{OwnMemory, Template, has_failed};
use crate::backend::Executor;
use crate::base::{Code, Result};
use crate::error;
use crate::gpu::{Binding, Buffer, Check, Device, Dispatch};
use crate::ops::Program;
use crate::runtime::{Tensor, Work};

/// An argument up to this size is copied into a buffer of the plan's own, which is cheaper than binding it anew. A
/// position is read in every layer.
const MAX_COPIED_BYTES: u64 = 256;

/// The memory for which a program's tensor, which has none, stands.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Backing {
    /// That of the tensor at `index` of those that a run is given, from byte `offset`, a multiple of 256.
    Given { index: usize, offset: u64, is_written: bool },
    /// The plan's own, which starts with these words, and then zeros.
    Own(Rc<[u32]>),
}

/// All of a plan that takes time to make. It holds no GPU memory and no object.
pub struct CompiledProgram {
    device: Device,
    template: Template,
    /// With its bytes.
    operands: Vec<(Backing, u64)>,
}

impl CompiledProgram {
    /// `backings` has every tensor that `program` names.
    pub fn new(executor: &Executor, program: &Program, backings: &[(Tensor, Backing)]) -> Result<Self> {
        let device = executor.gpu()?;
        let (template, tensors) = Template::compile_now(device, program)?;
        let backings: HashMap<_, _> = backings.iter().map(|(tensor, backing)| (tensor.handle(), backing)).collect();
        let operand = |tensor: &Tensor| {
            let backing = backings.get(&tensor.handle()).ok_or_else(|| error!(Internal, "an operand has no memory"))?;
            Ok(((*backing).clone(), tensor.byte_length()))
        };
        Ok(Self { device: device.clone(), template, operands: tensors.iter().map(operand).collect::<Result<_>>()? })
    }

    /// Whether its constants are few enough to keep it for later calls.
    pub fn is_small(&self) -> bool {
        self.operands.iter().all(|(backing, _)| !matches!(backing, Backing::Own(words) if words.len() > 1 << 16))
    }

    /// Whether it was made for this device, and no shader is known to have failed. A compiler may fail for a passing
    /// reason.
    pub fn works_on(&self, executor: &Executor) -> bool {
        executor.gpu().is_ok_and(|device| self.device == *device) && !self.template.checks().any(has_failed)
    }
}

/// A compiled program with its own buffers, and bound to the tensors that stay the same from run to run.
pub struct Replay {
    program: Rc<CompiledProgram>,
    own: OwnMemory,
    /// `None` for those that each run binds.
    operands: Vec<Option<Binding>>,
    dispatches: Vec<Option<Dispatch>>,
    /// The given tensor that each run copies into a buffer.
    copied: Vec<(usize, Buffer)>,
    checks: Vec<Check>,
}

impl Replay {
    /// `fixed` has the given tensors that every run will have. Without a `pool`, scratch memory is the plan's alone.
    pub fn new(program: &Rc<CompiledProgram>, fixed: &[Option<Tensor>], pool: Option<&ScratchPool>) -> Result<Self> {
        let CompiledProgram { device, template, .. } = &**program;
        let mut sizes = template.scratch_bytes().to_vec();
        // With sizes that double, a pool stays within a few times its largest plan as prompts grow.
        for bytes in sizes.iter_mut().filter(|_| pool.is_some()) {
            *bytes = bytes.next_power_of_two().min(device.capabilities().max_binding_bytes);
        }
        let own = template.own_memory(device, pool.unwrap_or(&ScratchPool::default()).take(device, &sizes)?)?;
        let (mut operands, mut copied, mut checks) = (Vec::new(), Vec::new(), own.checks().collect::<Vec<_>>());
        let mut new_buffer = |bytes| {
            let buffer = Buffer::storage(device, bytes, "a plan's operand")?;
            checks.extend(buffer.checks());
            Result::Ok(buffer)
        };
        for (backing, bytes) in &program.operands {
            operands.push(match *backing {
                Backing::Own(ref words) => {
                    let buffer = new_buffer(*bytes)?;
                    buffer.write(0, bytemuck::cast_slice(words))?;
                    Some(buffer.into())
                }
                Backing::Given { index, offset, is_written } => match &fixed[index] {
                    Some(tensor) => Some(range(tensor, offset, *bytes)?),
                    None if *bytes <= MAX_COPIED_BYTES && offset == 0 && !is_written => {
                        let buffer = new_buffer(*bytes)?;
                        copied.push((index, buffer.clone()));
                        Some(buffer.into())
                    }
                    None => None,
                },
            });
        }
        let (dispatches, bound) = device.validated(Code::Internal, "binding a plan", || {
            let steps = template.steps().iter();
            steps
                .map(|step| step.is_bound_by(&operands).then(|| step.bind(device, &own, &operands)).transpose())
                .collect()
        });
        checks.extend(template.checks().chain([bound]));
        let dispatches: Result<_> = dispatches;
        Ok(Self { program: program.clone(), own, operands, dispatches: dispatches?, copied, checks })
    }

    /// Whether it is for this device, and nothing in it is known to have failed.
    pub fn works_on(&self, executor: &Executor) -> bool {
        executor.gpu().is_ok_and(|device| self.program.device == *device)
            && !self.checks.iter().cloned().any(has_failed)
    }

    /// Adds the plan to `work`, whose results then fail if the plan does.
    pub fn run(&self, work: &mut Work, given: &[Tensor]) -> Result<()> {
        let CompiledProgram { device, template, operands: backings } = &*self.program;
        let mut operands = self.operands.clone();
        for (operand, (backing, bytes)) in operands.iter_mut().zip(backings) {
            if let (None, Backing::Given { index, offset, .. }) = (&operand, backing) {
                *operand = Some(range(&given[*index], *offset, *bytes)?);
            }
        }
        for (index, buffer) in &self.copied {
            work.batch.copy(given[*index].living_buffer()?, 0, buffer, 0, buffer.size())?;
        }
        for (step, dispatch) in template.steps().iter().zip(&self.dispatches) {
            work.batch.dispatch(&dispatch.clone().map_or_else(|| step.bind(device, &self.own, &operands), Ok)?);
        }
        self.checks.iter().for_each(|check| work.depend_on(check.clone()));
        Ok(())
    }
}

/// Kernels read 16 bytes at a time, and buffers are padded for that.
fn range(tensor: &Tensor, offset: u64, bytes: u64) -> Result<Binding> {
    Ok(Binding { buffer: tensor.living_buffer()?.clone(), offset, size: bytes.next_multiple_of(16) })
}
