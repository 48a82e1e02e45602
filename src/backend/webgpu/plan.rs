//! A program bound to pipelines and buffers.

use std::collections::HashMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::assign::{Assignment, assign};
use super::launch::PARAMS_BYTES;
use super::lower::{Lowered, lower};
use crate::base::{Code, Result};
use crate::error;
use crate::gpu::{Batch, Binding, Buffer, Check, Device, Dispatch, Pipeline, Shader};
use crate::object::Object;
use crate::ops::{Memory, Program};
use crate::runtime::Work;

/// Replaying a plan creates nothing. It owns a reference to every pipeline and buffer that it uses.
pub struct Plan {
    dispatches: Vec<(Dispatch, u64)>,
    checks: Vec<Check>,
}

impl Object for Plan {
    fn type_key(&self) -> &'static str {
        "holdfast.Plan"
    }
}

/// The distinct shaders of a program. Each is compiled once, however small the pipeline cache is.
pub(super) struct Shaders {
    distinct: Vec<(Rc<Shader>, Vec<String>)>,
    of_launch: Vec<usize>,
}

impl Shaders {
    pub fn of(lowered: &Lowered) -> Result<Self> {
        let mut shaders = Self { distinct: Vec::new(), of_launch: Vec::new() };
        let mut known = HashMap::new();
        for launch in &lowered.launches {
            let index = *known.entry(launch.variant()).or_insert(shaders.distinct.len());
            if index == shaders.distinct.len() {
                let (shader, names) = launch.shader()?;
                shaders.distinct.push((Rc::new(shader), names));
            }
            shaders.of_launch.push(index);
        }
        Ok(shaders)
    }

    pub fn compile(&self, device: &Device) -> impl Future<Output = Result<Vec<Pipeline>>> + use<> {
        try_join_all(self.distinct.iter().map(|(shader, _)| device.compile(shader)).collect::<Vec<_>>())
    }
}

pub(super) fn assign_scratch(lowered: &Lowered) -> Assignment {
    let scratch = |memory: &Memory| if let Memory::Scratch(value) = memory { Some(*value) } else { None };
    let uses: Vec<_> = lowered.launches.iter().map(|launch| launch.memories().filter_map(scratch).collect()).collect();
    assign(lowered.scratch.sizes(), &uses)
}

impl Plan {
    /// Builds a plan with scratch memory of its own, without waiting. Its [`checks`](Self::checks) tell if it works.
    pub(super) fn build_now(device: &Device, program: &Program) -> Result<Self> {
        let lowered = &lower(program, device.capabilities())?;
        let shaders = Shaders::of(lowered)?;
        let pipelines = shaders.distinct.iter().map(|(shader, _)| device.compile_now(shader));
        let pipelines = pipelines.collect::<Result<Vec<_>>>()?;
        let assignment = assign_scratch(lowered);
        let slots = assignment.slot_bytes.iter().map(|&bytes| Buffer::storage(device, bytes, "scratch memory"));
        Self::bind(device, lowered, &shaders, &pipelines, &assignment, &slots.collect::<Result<Vec<_>>>()?)
    }

    pub(super) fn bind(
        device: &Device,
        lowered: &Lowered,
        shaders: &Shaders,
        pipelines: &[Pipeline],
        assignment: &Assignment,
        slots: &[Buffer],
    ) -> Result<Self> {
        let launches = &lowered.launches;
        let mut words = vec![0; launches.len() * PARAMS_BYTES / 4];
        for (launch, place) in launches.iter().zip(words.chunks_mut(PARAMS_BYTES / 4)) {
            place.iter_mut().zip(launch.params()).for_each(|(word, param)| *word = *param);
        }
        let params = Buffer::uniform(device, 4 * words.len() as u64, "a plan's parameters")?;
        params.write(0, bytemuck::cast_slice(&words))?;

        let mut buffers = HashMap::from([(params.id(), params.clone())]);
        let mut resolve = |memory: &Memory| -> Result<Binding> {
            let buffer = match memory {
                Memory::Tensor(tensor) => tensor.buffer()?,
                Memory::Scratch(value) => assignment.slot_of[*value]
                    .map(|slot| &slots[slot])
                    .ok_or_else(|| error!(Internal, "a scratch value has no buffer"))?,
            };
            Ok(buffers.entry(buffer.id()).or_insert_with(|| buffer.clone()).clone().into())
        };
        let (dispatches, bound) = device.validated(Code::Internal, "binding a plan", || {
            let each = launches.iter().zip(&shaders.of_launch).enumerate().map(|(index, (launch, &shader))| {
                let offset = (index * PARAMS_BYTES) as u64;
                let mut bindings = vec![Binding { buffer: params.clone(), offset, size: PARAMS_BYTES as u64 }];
                for name in &shaders.distinct[shader].1 {
                    bindings.push(resolve(launch.memory(name)?)?);
                }
                Ok((Dispatch::new(device, pipelines[shader].clone(), bindings, launch.workgroups())?, launch.work()))
            });
            each.collect::<Result<Vec<_>>>()
        });
        // Causes come before their effects, so that the first failure is the one to report.
        let causes = buffers.values().flat_map(Buffer::checks).chain(pipelines.iter().map(Pipeline::check));
        Ok(Self { dispatches: dispatches?, checks: causes.chain([bound]).collect() })
    }

    /// The verdicts on the plan's buffers, pipelines and bindings.
    pub(super) fn checks(&self) -> &[Check] {
        &self.checks
    }

    pub(super) fn encode(&self, batch: &mut Batch) {
        self.dispatches.iter().for_each(|(dispatch, _)| batch.dispatch(dispatch));
    }

    /// Each dispatch with the multiplications that it makes.
    pub(super) fn dispatches(&self) -> &[(Dispatch, u64)] {
        &self.dispatches
    }
}

/// Adds `program` to work on an app's tensors, whose results then fail if the plan does.
pub fn run_within(work: &mut Work, program: &Program) -> Result<()> {
    let plan = Plan::build_now(&work.device, program)?;
    plan.checks().iter().for_each(|check| work.depend_on(check.clone()));
    plan.encode(&mut work.batch);
    Ok(())
}
