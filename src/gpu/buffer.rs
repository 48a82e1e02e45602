//! GPU memory, and reading it back.

use std::cell::RefCell;
use std::rc::Rc;

use js_sys::{Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{GpuBuffer, GpuErrorFilter};

use super::batch::Batch;
use super::check::{Check, scoped};
use super::device::Device;
use crate::base::js_host::{describe, object};
use crate::base::package::EndOnTrap;
use crate::base::{Code, Result};
use crate::{ensure, error};

const MAP_READ: u32 = 0x01;
const COPY_SRC: u32 = 0x04;
const COPY_DST: u32 = 0x08;
const UNIFORM: u32 = 0x40;
const STORAGE: u32 = 0x80;

/// A counted reference to zeroed GPU memory, which is freed with the last one.
#[derive(Clone)]
pub struct Buffer(Rc<Allocation>);

struct Allocation {
    device: Device,
    raw: GpuBuffer,
    id: u64,
    size: u64,
    checks: RefCell<Vec<Check>>,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.device.0.free(self.id);
    }
}

impl Buffer {
    /// A buffer for kernels. WebGPU reports a lack of memory late: [`verify`](Self::verify) it before trusting it.
    pub fn storage(device: &Device, bytes: u64, purpose: &str) -> Result<Self> {
        Self::new(device, bytes, STORAGE | COPY_SRC | COPY_DST, purpose)
    }

    pub fn uniform(device: &Device, bytes: u64, purpose: &str) -> Result<Self> {
        Self::new(device, bytes, UNIFORM | COPY_DST, purpose)
    }

    fn new(device: &Device, bytes: u64, usage: u32, purpose: &str) -> Result<Self> {
        device.closed().check()?;
        let most = device.raw().limits().max_buffer_size() as u64 & !15;
        ensure!(bytes <= most, OutOfMemory, "{purpose} needs a buffer of {bytes} bytes, but this device allows {most}");
        // Kernels read 16 bytes at a time.
        let size = bytes.max(1).next_multiple_of(16);
        device.ledger().take(size, purpose)?;
        let what = format!("allocating {size} bytes of GPU memory for {purpose}");
        let descriptor =
            object(&[("size", &(size as f64).into()), ("usage", &usage.into()), ("label", &purpose.into())]);
        let (raw, check) = scoped(device.raw(), GpuErrorFilter::OutOfMemory, (Code::OutOfMemory, what.clone()), || {
            device.raw().create_buffer(&descriptor)
        });
        let raw = raw.map_err(|thrown| {
            device.ledger().give_back(size);
            error!(OutOfMemory, "{what}: {}", describe(&thrown))
        })?;
        let id = device.0.last_buffer.get() + 1;
        device.0.last_buffer.set(id);
        device.0.buffers.borrow_mut().insert(id, (raw.clone(), size, EndOnTrap::new(&raw, "destroy")));
        Ok(Self(Rc::new(Allocation { device: device.clone(), raw, id, size, checks: RefCell::new(vec![check]) })))
    }

    /// The size asked for, rounded up to 16 bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Unique on its device.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Whether another reference exists.
    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    pub(super) fn raw(&self) -> &GpuBuffer {
        &self.0.raw
    }

    /// Queues a write, which precedes every later submission. `offset` and the length are multiples of 4.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.check_range(offset, bytes.len() as u64)?;
        let written = self.device().0.queue.write_buffer_with_f64_and_u8_slice(self.raw(), offset as f64, bytes);
        written.map_err(|thrown| error!(Internal, "writing to the GPU: {}", describe(&thrown)))
    }

    /// As [`write`](Self::write), for bytes that never enter wasm memory.
    pub fn write_js(&self, offset: u64, bytes: &Uint8Array) -> Result<()> {
        self.check_range(offset, bytes.length().into())?;
        let written = self.device().0.queue.write_buffer_with_f64_and_u8_array(self.raw(), offset as f64, bytes);
        written.map_err(|thrown| error!(Internal, "writing to the GPU: {}", describe(&thrown)))
    }

    pub(super) fn check_range(&self, offset: u64, bytes: u64) -> Result<()> {
        self.device().closed().check()?;
        let fits = offset.checked_add(bytes).is_some_and(|end| end <= self.size());
        ensure!(
            fits && (offset | bytes).is_multiple_of(4),
            Internal,
            "expected whole words within a buffer of {} bytes, found {bytes} bytes at {offset}",
            self.size()
        );
        Ok(())
    }

    /// The verdicts that the contents rest on, less those known to be good.
    pub fn checks(&self) -> Vec<Check> {
        let mut checks = self.0.checks.borrow_mut();
        checks.retain(|check| !matches!(check.peek(), Some(Ok(()))));
        checks.clone()
    }

    /// Makes [`verify`](Self::verify) and [`read`](Self::read) fail if `check` does.
    pub fn depend_on(&self, check: Check) {
        self.0.checks.borrow_mut().push(check);
    }

    /// Fails if the allocation did, or anything that the buffer depends on.
    pub async fn verify(&self) -> Result<()> {
        for check in self.checks() {
            self.device().closed().race(check).await?;
        }
        Ok(())
    }

    /// Reads `bytes` from `offset`, a multiple of 4, as they are at the time of this call.
    pub fn read(&self, offset: u64, bytes: u64) -> impl Future<Output = Result<Uint8Array>> + use<> {
        let started = Readback::new(self.device(), bytes).and_then(|readback| {
            let mut batch = Batch::new(self.device())?;
            batch.copy(self, offset, readback.buffer(), 0, bytes.next_multiple_of(4))?;
            Ok(readback.start(batch.submit()))
        });
        let source = self.clone();
        async move {
            let reading = started?;
            source.verify().await?;
            Ok(reading.await?.subarray(0, bytes as u32))
        }
    }
}

/// A buffer that the host can map, reusable once each read has finished.
pub struct Readback(Buffer);

impl Readback {
    pub fn new(device: &Device, bytes: u64) -> Result<Self> {
        Buffer::new(device, bytes, MAP_READ | COPY_DST, "a readback").map(Self)
    }

    /// The destination for a copy.
    pub fn buffer(&self) -> &Buffer {
        &self.0
    }

    /// Starts to map the buffer, after the submission whose verdict is `submitted`.
    pub fn start(&self, submitted: Check) -> impl Future<Output = Result<Uint8Array>> + use<> {
        /// Unmapping also cancels a pending map, so an abandoned read leaves the buffer reusable.
        struct Mapped(Buffer);
        impl Drop for Mapped {
            fn drop(&mut self) {
                self.0.raw().unmap();
            }
        }
        let mapping = JsFuture::from(self.0.raw().map_async(MAP_READ).unchecked_into::<Promise>());
        let mapped = Mapped(self.0.clone());
        async move {
            let Mapped(buffer) = &mapped;
            buffer.verify().await?;
            buffer.device().closed().race(submitted).await?;
            buffer.device().wait(mapping, "reading from the GPU").await?;
            match buffer.raw().get_mapped_range() {
                Ok(range) => Ok(Uint8Array::new(&range.slice(0))),
                Err(thrown) => Err(buffer.device().explain(thrown, "reading from the GPU").await),
            }
        }
    }
}
