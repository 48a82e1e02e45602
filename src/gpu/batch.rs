//! Recording and submitting work.

use std::rc::Rc;

use js_sys::Array;
use wasm_bindgen::prelude::*;
use web_sys::{GpuBindGroup, GpuCommandEncoder, GpuComputePassEncoder, GpuErrorFilter};

use super::buffer::Buffer;
use super::check::{Check, scoped};
use super::device::Device;
use super::pipeline::{Pipeline, check_workgroups};
use crate::base::js_host::{describe, object};
use crate::base::{Code, Result};
use crate::{ensure, error};

/// A range of a buffer, as a kernel sees it. The offset is a multiple of 256.
#[derive(Clone)]
pub struct Binding {
    pub buffer: Buffer,
    pub offset: u64,
    pub size: u64,
}

impl From<Buffer> for Binding {
    fn from(buffer: Buffer) -> Self {
        Self { offset: 0, size: buffer.size(), buffer }
    }
}

/// A kernel bound to its buffers, built once and encoded any number of times. It owns a reference to each.
#[derive(Clone)]
pub struct Dispatch(Rc<Bound>);

struct Bound {
    pipeline: Pipeline,
    group: GpuBindGroup,
    workgroups: [u32; 3],
    _bindings: Vec<Binding>,
}

impl Dispatch {
    /// Binds `bindings` in order, in group 0. Build it inside [`Device::validated`] to learn of a mismatch.
    pub fn new(device: &Device, pipeline: Pipeline, bindings: Vec<Binding>, workgroups: [u32; 3]) -> Result<Self> {
        check_workgroups(pipeline.name(), workgroups)?;
        let entries = Array::new();
        for (binding, index) in bindings.iter().zip(0u32..) {
            binding.buffer.check_range(binding.offset, binding.size)?;
            let (name, most) = (pipeline.name(), device.capabilities().max_binding_bytes);
            ensure!(
                binding.buffer.device() == device,
                InvalidArgument,
                "kernel \"{name}\": a tensor is on another device"
            );
            ensure!(
                binding.size <= most,
                OutOfMemory,
                "kernel \"{name}\" needs to bind {} bytes, but this device allows {most}",
                binding.size
            );
            let (offset, size) = (JsValue::from(binding.offset as f64), JsValue::from(binding.size as f64));
            let resource: JsValue = object(&[("buffer", binding.buffer.raw()), ("offset", &offset), ("size", &size)]);
            entries.push(&object::<JsValue>(&[("binding", &index.into()), ("resource", &resource)]));
        }
        let group = device.raw().create_bind_group(&object(&[("layout", &pipeline.layout()), ("entries", &entries)]));
        Ok(Self(Rc::new(Bound { pipeline, group, workgroups, _bindings: bindings })))
    }
}

impl Device {
    /// Runs `calls`, and gives the verdict on the WebGPU calls among them.
    pub fn validated<T>(&self, code: Code, what: &str, calls: impl FnOnce() -> T) -> (T, Check) {
        scoped(self.raw(), GpuErrorFilter::Validation, (code, what.into()), calls)
    }
}

/// Commands for one submission.
///
/// A batch owns a reference to all that it encodes until it is submitted. From then on the queue keeps the memory
/// alive, and orders later writes after it, so callers may drop or reuse anything at any time.
pub struct Batch {
    device: Device,
    encoder: GpuCommandEncoder,
    pass: Option<GpuComputePassEncoder>,
    dispatches: Vec<Dispatch>,
    buffers: Vec<Buffer>,
}

impl Batch {
    pub fn new(device: &Device) -> Result<Self> {
        device.closed().check()?;
        let encoder = device.raw().create_command_encoder();
        Ok(Self { device: device.clone(), encoder, pass: None, dispatches: Vec::new(), buffers: Vec::new() })
    }

    pub fn dispatch(&mut self, dispatch: &Dispatch) {
        let pass = self.pass.get_or_insert_with(|| self.encoder.begin_compute_pass());
        let Bound { pipeline, group, workgroups: [x, y, z], .. } = &*dispatch.0;
        pass.set_pipeline(pipeline.raw());
        pass.set_bind_group(0, Some(group));
        pass.dispatch_workgroups_with_workgroup_count_y_and_workgroup_count_z(*x, *y, *z);
        self.dispatches.push(dispatch.clone());
    }

    /// Copies between two different buffers. Offsets and `bytes` are multiples of 4.
    pub fn copy(&mut self, from: &Buffer, from_offset: u64, to: &Buffer, to_offset: u64, bytes: u64) -> Result<()> {
        from.check_range(from_offset, bytes)?;
        to.check_range(to_offset, bytes)?;
        self.end_pass();
        self.buffers.extend([from.clone(), to.clone()]);
        let [from_offset, to_offset, bytes] = [from_offset, to_offset, bytes].map(|value| value as f64);
        self.encoder
            .copy_buffer_to_buffer_with_f64_and_f64_and_f64(from.raw(), from_offset, to.raw(), to_offset, bytes)
            .map_err(|thrown| error!(Internal, "copying on the GPU: {}", describe(&thrown)))
    }

    pub fn clear(&mut self, buffer: &Buffer) {
        self.end_pass();
        self.buffers.push(buffer.clone());
        self.encoder.clear_buffer(buffer.raw());
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn is_empty(&self) -> bool {
        self.dispatches.is_empty() && self.buffers.is_empty()
    }

    /// Hands the commands to the GPU. The verdict says whether they were valid, not that they are done.
    pub fn submit(mut self) -> Check {
        self.end_pass();
        self.device.ledger().count_submit(self.dispatches.len() as u64);
        let submit = || self.device.0.queue.submit(&[self.encoder.finish()]);
        self.device.validated(Code::Internal, "the GPU refused a submission", submit).1
    }

    fn end_pass(&mut self) {
        if let Some(pass) = self.pass.take() {
            pass.end();
        }
    }
}
