//! A program bound to pipelines and buffers.

use std::collections::HashMap;
use std::rc::Rc;

use futures::future::try_join_all;

use super::lower::Lowered;
use super::scratch::ScratchPool;
use super::template::Template;
use crate::base::{Code, Result};
use crate::gpu::{Batch, Binding, Check, Device, Dispatch, Pipeline, Shader};
use crate::ops::Program;
use crate::runtime::Tensor;

/// Replaying a plan creates nothing. It owns a reference to every pipeline and buffer that it uses.
pub struct Plan {
    dispatches: Vec<(Dispatch, u64)>,
    checks: Vec<Check>,
}

/// The distinct shaders of a program. Each is compiled once, however small the pipeline cache is.
pub(super) struct Shaders {
    /// Each with the names of its storage bindings.
    pub distinct: Vec<(Rc<Shader>, Vec<String>)>,
    pub of_launch: Vec<usize>,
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

impl Plan {
    /// Builds a plan with scratch memory of its own, without waiting. Its [`checks`](Self::checks) tell if it works.
    pub fn build_now(device: &Device, program: &Program) -> Result<Self> {
        Self::bind(device, Template::compile_now(device, program)?, &ScratchPool::default())
    }

    /// Binds a template to the tensors that its program named.
    pub(super) fn bind(
        device: &Device,
        (template, tensors): (Template, Vec<Tensor>),
        pool: &ScratchPool,
    ) -> Result<Self> {
        let own = template.own_memory(device, pool.take(device, template.scratch_bytes())?)?;
        let operands = tensors.iter().map(|tensor| Ok(Some(tensor.buffer()?.clone().into())));
        let operands = operands.collect::<Result<Vec<Option<Binding>>>>()?;
        let (dispatches, bound) = device.validated(Code::Internal, "binding a plan", || {
            let each = template.steps().iter().map(|step| Ok((step.bind(device, &own, &operands)?, step.work)));
            each.collect::<Result<Vec<_>>>()
        });
        // Causes come before their effects, so that the first failure is the one to report.
        let buffers = operands.iter().flatten().flat_map(|binding| binding.buffer.checks()).chain(own.checks());
        Ok(Self { dispatches: dispatches?, checks: buffers.chain(template.checks()).chain([bound]).collect() })
    }

    /// The verdicts on the plan's buffers, pipelines and bindings.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    pub fn encode(&self, batch: &mut Batch) {
        self.dispatches.iter().for_each(|(dispatch, _)| batch.dispatch(dispatch));
    }

    /// Each dispatch with the multiplications that it makes.
    pub(in crate::backend) fn dispatches(&self) -> &[(Dispatch, u64)] {
        &self.dispatches
    }
}
