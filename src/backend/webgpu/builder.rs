//! Makes plans of one model's programs, for what its GPU can really do.

use std::rc::Rc;

use futures::future::{LocalBoxFuture, try_join};
use futures::{FutureExt, TryFutureExt};

use super::calibrate::prefers_integers;
use super::lower::{Lowered, can_use_integers, lower, lower_probe, subgroup_matrix_shader};
use super::plan::{Plan, Shaders};
use super::scratch::ScratchPool;
use super::template::Template;
use crate::base::js_host::{now, warn};
use crate::base::{Code, Result};
use crate::gpu::{Batch, Capabilities, Device};
use crate::ops::Program;

/// Holds the scratch memory that the plans share.
#[derive(Default)]
pub struct Builder(ScratchPool);

impl Builder {
    pub async fn plan(&self, device: &Device, program: &Program) -> Result<Plan> {
        let _trim = self.0.trim_later();
        self.build(device, &lower_for(device, program).await?).await
    }

    async fn build(&self, device: &Device, lowered: &Lowered) -> Result<Plan> {
        let shaders = Shaders::of(lowered)?;
        let pipelines = shaders.compile(device).await?;
        let plan = Plan::bind(device, Template::new(lowered, &shaders, pipelines)?, &self.0)?;
        for check in plan.checks() {
            device.closed().race(check.clone()).await?;
        }
        Ok(plan)
    }

    pub async fn calibrate(&self, device: &Device, program: Program) -> Result<()> {
        if !can_use_integers(&program) {
            return Ok(());
        }
        let (capabilities, _trim) = (device.capabilities(), self.0.trim_later());
        let time = async |integer, rounds| {
            let plan = self.build(device, &lower_probe(capabilities, integer, rounds)?).await?;
            let (mut batch, start) = (Batch::new(device)?, now());
            plan.encode(&mut batch);
            try_join(device.closed().race(batch.submit()), device.idle()).await.map(|_| now() - start)
        };
        let integer_dots = match prefers_integers(device.adapter_name(), time).await {
            Err(error) if error.code == Code::KernelCompile => {
                warn(&format!("Holdfast goes on without integer dot products: {}", error.message));
                false
            }
            verdict => verdict?,
        };
        device.restrict(Capabilities { integer_dots, ..device.capabilities() });
        Ok(())
    }

    pub async fn start_compiling(device: &Device, program: Program) -> Result<LocalBoxFuture<'static, Result<()>>> {
        Ok(Shaders::of(&lower_for(device, &program).await?)?.compile(device).map_ok(drop).boxed_local())
    }

    /// Frees the scratch memory that no plan holds.
    pub fn trim(&self) {
        self.0.trim();
    }
}

/// A browser may offer subgroup matrices, and yet refuse our shader.
async fn lower_for(device: &Device, program: &Program) -> Result<Lowered> {
    let capabilities = device.capabilities();
    if capabilities.subgroup_matrices {
        match device.compile(&Rc::new(subgroup_matrix_shader(capabilities)?)).await {
            Err(error) if error.code == Code::KernelCompile && device.capabilities().subgroup_matrices => {
                warn(&format!("Holdfast goes on without subgroup matrices: {}", error.message));
                device.restrict(Capabilities { subgroup_matrices: false, ..capabilities });
            }
            _ => device.closed().check()?,
        }
    }
    lower(program, device.capabilities())
}
