//! Copies between GPU tensors, converting between float dtypes.

use std::rc::Rc;

use super::tensor::Tensor;
use super::work::Work;
use crate::base::Result;
use crate::gpu::{Access, Binding, Shader};
use crate::tensor::DType;
use crate::{bail, ensure};

const ELEMENTS_A_WORKGROUP: u64 = 512;
/// Keeps a dispatch within every device's limits on bindings and workgroups.
const ELEMENTS_A_DISPATCH: u64 = 1 << 24;

thread_local! {
    static CAST: Rc<Shader> = Rc::new(Shader {
        name: "cast".into(),
        code: include_str!("cast.wgsl").into(),
        entry_point: None,
        bindings: Some(vec![Access::Uniform, Access::Read, Access::Write]),
    });
}

impl Work {
    /// Overwrites `to` with the elements of `from`, of which there are as many.
    pub fn copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        let (source, result) = (self.read(from)?, self.overwrite(to)?);
        let aliased = source.buffer.id() == result.buffer.id();
        if from.element_count() == 0 || (aliased && from.dtype() == to.dtype()) {
            return Ok(());
        }
        if from.dtype() == to.dtype() {
            return self.batch.copy(&source.buffer, 0, &result.buffer, 0, source.size);
        }
        ensure!(!aliased, InvalidArgument, "expected tensors with separate memory to convert, found views of one");
        let (Some(source_type), Some(result_type)) = (code(from.dtype()), code(to.dtype())) else {
            bail!(InvalidArgument, "expected one dtype, or two float dtypes, found a {} and a {}", **from, **to);
        };
        let pipeline = CAST.with(|shader| self.device.compile_now(shader))?;
        for start in (0..from.element_count()).step_by(ELEMENTS_A_DISPATCH as usize) {
            let count = (from.element_count() - start).min(ELEMENTS_A_DISPATCH);
            let part = |whole: &Binding, dtype: DType| Binding {
                buffer: whole.buffer.clone(),
                offset: start * dtype.size(),
                size: (count * dtype.size()).next_multiple_of(4),
            };
            let params = self.uniform(12)?;
            params.write(0, bytemuck::cast_slice(&[count as u32, source_type, result_type]))?;
            let bindings = vec![params.into(), part(&source, from.dtype()), part(&result, to.dtype())];
            self.dispatch(pipeline.clone(), bindings, [count.div_ceil(ELEMENTS_A_WORKGROUP) as u32, 1, 1])?;
        }
        Ok(())
    }
}

/// The dtype's number in `cast.wgsl`.
fn code(dtype: DType) -> Option<u32> {
    [DType::Bf16, DType::F16, DType::F32].into_iter().zip(0..).find(|entry| entry.0 == dtype).map(|entry| entry.1)
}
