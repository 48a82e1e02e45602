//! The CPU's wasm module as a device: memory of its own, and a queue that works behind the caller as a GPU's does.
//! `src/js/cpu/device.ts` is the other side.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use futures::TryFutureExt;
use js_sys::{Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::base::package::EndOnTrap;
use crate::base::{Error, Result, Signal};
use crate::gpu::Ledger;
use crate::{ensure, error};

/// An object may take less than 2 GiB, and a smaller one finds a place more easily.
pub const MAX_TENSOR_BYTES: u64 = 1 << 30;

#[wasm_bindgen]
extern "C" {
    /// A `CpuDevice`.
    pub type RawCpu;
    type Run;

    /// The bytes that tensors may take.
    #[wasm_bindgen(method, getter)]
    pub fn capacity(this: &RawCpu) -> f64;
    #[wasm_bindgen(method, getter)]
    fn threads(this: &RawCpu) -> u32;
    #[wasm_bindgen(method, getter)]
    fn failure(this: &RawCpu) -> Option<String>;
    #[wasm_bindgen(method)]
    fn allocate(this: &RawCpu, bytes: u32) -> u32;
    #[wasm_bindgen(method)]
    fn release(this: &RawCpu, address: u32, bytes: u32);
    #[wasm_bindgen(method)]
    fn write(this: &RawCpu, address: u32, bytes: &[u8]);
    #[wasm_bindgen(method, js_name = write)]
    fn write_js(this: &RawCpu, address: u32, bytes: &Uint8Array);
    #[wasm_bindgen(method)]
    fn copy(this: &RawCpu, from: u32, to: u32, bytes: u32);
    #[wasm_bindgen(method)]
    fn read(this: &RawCpu, address: u32, bytes: u32) -> Promise;
    #[wasm_bindgen(method, js_name = newPlan)]
    fn new_plan(this: &RawCpu, program: &[u8]) -> u32;
    #[wasm_bindgen(method, js_name = scratchBytes)]
    fn scratch_bytes(this: &RawCpu, plan: u32) -> u32;
    #[wasm_bindgen(method, js_name = dropPlan)]
    fn drop_plan(this: &RawCpu, plan: u32);
    #[wasm_bindgen(method)]
    fn run(this: &RawCpu, plan: u32, scratch: u32) -> Run;
    #[wasm_bindgen(method)]
    fn cancel(this: &Run);
    #[wasm_bindgen(method)]
    fn destroy(this: &RawCpu);
}

/// Clones share one device. It does everything in the order of the calls, the freeing of memory included, so nothing
/// has to outlive the call that names it.
#[derive(Clone)]
pub struct Device(Rc<DeviceState>);

struct DeviceState {
    raw: RawCpu,
    ledger: Rc<Ledger>,
    closed: Signal,
    /// The scratch memory of the latest plan. Plans run one after another, so any that fits can share it.
    scratch: RefCell<Weak<Allocation>>,
    _on_trap: EndOnTrap,
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Device {
    pub fn new(raw: RawCpu, ledger: Rc<Ledger>) -> Self {
        let (_on_trap, (closed, scratch)) = (EndOnTrap::new(&raw, "destroy"), Default::default());
        Self(Rc::new(DeviceState { raw, ledger, closed, scratch, _on_trap }))
    }

    pub fn closed(&self) -> &Signal {
        &self.0.closed
    }

    pub fn threads(&self) -> u32 {
        self.0.raw.threads()
    }

    /// Fails if the device is closed, or if one of its threads has trapped.
    pub fn check(&self) -> Result<()> {
        if let Some(failure) = self.0.raw.failure() {
            self.0.closed.fire(error!(Internal, "the CPU back end has stopped ({failure}); load the model again"));
        }
        self.0.closed.check()
    }

    /// Ends the threads, and fails pending work with `reason`.
    pub fn close(&self, reason: Error) {
        self.0.closed.fire(reason);
        self.0.raw.destroy();
    }

    /// Waits until the device has done all that it was given before this call.
    pub fn idle(&self) -> impl Future<Output = Result<()>> + use<> {
        self.read(0, 0).map_ok(drop)
    }

    fn read(&self, address: u32, bytes: u32) -> impl Future<Output = Result<Uint8Array>> + use<> {
        let (device, reading) = (self.clone(), JsFuture::from(self.0.raw.read(address, bytes)));
        async move {
            let outcome = reading.await;
            device.check().map(|()| outcome.unwrap_or_default().unchecked_into())
        }
    }
}

/// A counted reference to zeroed memory, which is freed with the last one.
#[derive(Clone)]
pub struct Buffer(Rc<Allocation>);

struct Allocation {
    device: Device,
    address: u32,
    size: u32,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.device.0.raw.release(self.address, self.size);
        self.device.0.ledger.give_back(self.size.into());
    }
}

impl Buffer {
    pub fn new(device: &Device, bytes: u64, purpose: &str) -> Result<Self> {
        let (DeviceState { raw, ledger, .. }, size) = (&*device.0, bytes.max(1).next_multiple_of(16));
        device.check()?;
        // A ledger on the CPU has a budget below 4 GiB.
        ledger.take(size, purpose)?;
        match raw.allocate(size as u32) {
            0 => {
                ledger.give_back(size);
                Err(error!(OutOfMemory, "{purpose} needs {size} bytes, for which wasm's memory has no room"))
            }
            address => Ok(Self(Rc::new(Allocation { device: device.clone(), address, size: size as u32 }))),
        }
    }

    /// The address of `bytes` from `offset` on.
    pub fn address(&self, offset: u64, bytes: u64) -> Result<u32> {
        let size = self.0.size;
        self.0.device.closed().check()?;
        ensure!(offset + bytes <= size.into(), Internal, "{bytes} bytes from {offset} exceed a buffer of {size}");
        Ok(self.0.address + offset as u32)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.address(offset, bytes.len() as u64).map(|address| self.0.device.0.raw.write(address, bytes))
    }

    pub fn write_js(&self, offset: u64, bytes: &Uint8Array) -> Result<()> {
        self.address(offset, bytes.length().into()).map(|address| self.0.device.0.raw.write_js(address, bytes))
    }

    pub fn copy(&self, offset: u64, to: &Self, to_offset: u64, bytes: u64) -> Result<()> {
        self.0.device.0.raw.copy(self.address(offset, bytes)?, to.address(to_offset, bytes)?, bytes as u32);
        Ok(())
    }

    pub fn read(&self, bytes: u64) -> Result<impl Future<Output = Result<Uint8Array>> + use<>> {
        Ok(self.0.device.read(self.address(0, bytes)?, bytes as u32))
    }
}

/// A program that the module has lowered. It owns a reference to every buffer that it uses.
pub struct Plan {
    device: Device,
    address: u32,
    /// The last is its scratch memory.
    buffers: Vec<Buffer>,
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.device.0.raw.drop_plan(self.address);
    }
}

impl Plan {
    /// `program` is a serialised one of the protocol, on `buffers`.
    pub fn new(device: &Device, program: &[u8], buffers: Vec<Buffer>) -> Result<Self> {
        device.check()?;
        let address = device.0.raw.new_plan(program);
        ensure!(address != 0, OutOfMemory, "wasm's memory has no room for a plan");
        let (mut plan, bytes) =
            (Self { device: device.clone(), address, buffers }, device.0.raw.scratch_bytes(address));
        let shared = device.0.scratch.borrow().upgrade().filter(|scratch| scratch.size >= bytes).map(Buffer);
        let scratch = shared.map_or_else(|| Buffer::new(device, bytes.into(), "scratch memory"), Ok)?;
        device.0.scratch.replace(Rc::downgrade(&scratch.0));
        plan.buffers.push(scratch);
        Ok(plan)
    }

    fn enqueue(&self) -> Run {
        self.device.0.raw.run(self.address, self.buffers.last().map_or(0, |scratch| scratch.0.address))
    }

    pub fn submit(&self) {
        self.enqueue();
    }

    /// Waits for the plan's end. Dropping the future ends it early, with its results undefined.
    pub async fn run(&self) -> Result<()> {
        struct Cancel(Run);
        impl Drop for Cancel {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        let _cancel = Cancel(self.enqueue());
        self.device.idle().await
    }
}
