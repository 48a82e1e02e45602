//! An app's own WGSL, launched on its tensors.

use std::cell::RefCell;
use std::rc::Rc;

use super::tensor::Tensor;
use super::work::Work;
use super::{Runtime, wgsl};
use crate::base::{Code, Result};
use crate::ensure;
use crate::gpu::{Access, Binding, Device, Pipeline, Shader};

/// The largest uniform binding that every device allows.
const MAX_UNIFORM_BYTES: u64 = 65_536;

pub struct Kernel {
    shader: Rc<Shader>,
    /// A reference of the kernel's own, which eviction from the device's cache leaves alone.
    compiled: RefCell<(Device, Pipeline)>,
}

impl Runtime {
    pub async fn compile_kernel(&self, name: String, code: String, entry_point: Option<String>) -> Result<Kernel> {
        let device = self.ready_device().await?;
        let bindings = wgsl::bindings(&code).map_err(|error| error.context(format!("kernel \"{name}\"")));
        let shader = Rc::new(Shader { name, code, entry_point, bindings: bindings.clone().ok() });
        // The compiler's complaint says more than ours about code that is not WGSL at all.
        let pipeline = device.compile(&shader).await?;
        bindings?;
        Ok(Kernel { shader, compiled: RefCell::new((device, pipeline)) })
    }

    /// Binds `tensors` in order, in group 0.
    pub fn launch(&self, kernel: &Kernel, tensors: &[Tensor], workgroups: [u32; 3]) -> Result<()> {
        let declared = kernel.shader.bindings.as_deref().unwrap_or_default();
        self.run(Code::InvalidArgument, &format!("launching \"{}\"", kernel.shader.name), |work| {
            let (expected, found) = (declared.len(), tensors.len());
            ensure!(found == expected, InvalidArgument, "expected {expected} tensors, one a binding, found {found}");
            let mut bindings = Vec::new();
            for (index, (tensor, &access)) in tensors.iter().zip(declared).enumerate() {
                bindings.push(bind(work, tensor, access).map_err(|error| error.context(format!("binding {index}")))?);
            }
            check_aliases(&bindings, declared)?;
            let pipeline = kernel.pipeline(&work.device)?;
            work.dispatch(pipeline, bindings, workgroups)
        })
    }
}

impl Kernel {
    /// After a recovery the kernel compiles again, for the new device.
    fn pipeline(&self, device: &Device) -> Result<Pipeline> {
        if self.compiled.borrow().0 != *device {
            self.compiled.replace((device.clone(), device.compile_now(&self.shader)?));
        }
        Ok(self.compiled.borrow().1.clone())
    }
}

fn bind(work: &mut Work, tensor: &Tensor, access: Access) -> Result<Binding> {
    match access {
        Access::Read => work.read(tensor),
        Access::Write => work.update(tensor),
        Access::Uniform => {
            let Binding { buffer, size, .. } = work.read(tensor)?;
            let most = MAX_UNIFORM_BYTES;
            ensure!(size <= most, ShapeMismatch, "expected at most {most} bytes in a uniform, found a {}", **tensor);
            let copy = work.uniform(size)?;
            work.batch.copy(&buffer, 0, &copy, 0, size)?;
            Ok(copy.into())
        }
    }
}

fn check_aliases(bindings: &[Binding], declared: &[Access]) -> Result<()> {
    for (index, written) in bindings.iter().enumerate().filter(|&(index, _)| declared[index] == Access::Write) {
        for (other, binding) in bindings.iter().enumerate() {
            ensure!(
                other == index || binding.buffer.id() != written.buffer.id(),
                InvalidArgument,
                "expected memory of its own at the writable binding {index}, found it at binding {other} too"
            );
        }
    }
    Ok(())
}
