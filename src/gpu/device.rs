//! One WebGPU device, from its adoption to its loss.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{GpuBuffer, GpuQueue};

use super::adapter::{Capabilities, RawDevice, adapter_name};
use super::ledger::Ledger;
use super::pipeline::{Compiling, Shader};
use crate::base::js_host::{describe, property, sleep};
use crate::base::package::EndOnTrap;
use crate::base::{Error, Result, Signal};
use crate::object::Lru;
use crate::{bail, error};

/// A lost device rejects its pending promises first and reports the loss after. This is how long that may take.
const LOSS_REPORT_MS: f64 = 2000.0;

/// Why a device was lost, in the browser's words.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Loss {
    pub reason: String,
    pub message: String,
}

/// Clones share one device.
#[derive(Clone)]
pub struct Device(pub(super) Rc<DeviceState>);

pub(super) struct DeviceState {
    pub raw: RawDevice,
    pub queue: GpuQueue,
    pub pipelines: RefCell<Lru<Rc<Shader>, Compiling>>,
    /// Every living buffer with its size, so that closing frees them whoever still holds one.
    pub buffers: RefCell<BTreeMap<u64, (GpuBuffer, u64, EndOnTrap)>>,
    pub last_buffer: Cell<u64>,
    capabilities: Cell<Capabilities>,
    ledger: Rc<Ledger>,
    closed: Signal,
    /// Absent if the device is the app's.
    owned: RefCell<Option<EndOnTrap>>,
}

impl Device {
    /// Adopts `raw`, which closing destroys if it is `owned`. `on_loss` runs if the device is lost while it is open.
    pub fn new(
        raw: RawDevice,
        owned: bool,
        ledger: Rc<Ledger>,
        pipeline_capacity: usize,
        on_loss: impl FnOnce(Loss) + 'static,
    ) -> Result<Self> {
        let Ok(lost) = property(&raw, "lost").dyn_into::<Promise>() else {
            bail!(InvalidArgument, "expected a GPUDevice, found {}", describe(&raw));
        };
        let device = Self(Rc::new(DeviceState {
            queue: raw.queue(),
            pipelines: RefCell::new(Lru::new(pipeline_capacity)),
            buffers: RefCell::default(),
            last_buffer: Cell::new(0),
            capabilities: Cell::new(Capabilities::of(&raw)),
            closed: Signal::default(),
            owned: RefCell::new(owned.then(|| EndOnTrap::new(&raw, "destroy"))),
            raw,
            ledger,
        }));
        let (state, closed) = (Rc::downgrade(&device.0), device.0.closed.clone());
        spawn_local(async move {
            let Ok(info) = closed.race(async { Ok(JsFuture::from(lost).await.unwrap_or_default()) }).await else {
                return;
            };
            let text = |key| property(&info, key).as_string().unwrap_or_default();
            let loss = Loss { reason: text("reason"), message: text("message") };
            if let Some(state) = state.upgrade() {
                state.close(error!(DeviceLost, "the GPU device was lost ({}): {}", loss.reason, loss.message));
                on_loss(loss);
            }
        });
        Ok(device)
    }

    pub fn raw(&self) -> &RawDevice {
        &self.0.raw
    }

    pub fn adapter_name(&self) -> String {
        adapter_name(&self.0.raw)
    }

    pub fn capabilities(&self) -> Capabilities {
        self.0.capabilities.get()
    }

    /// Makes later kernels keep to `capabilities`, which must be no more than the device has.
    pub fn restrict(&self, capabilities: Capabilities) {
        self.0.capabilities.set(capabilities);
    }

    pub fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    /// Fires when the device is lost or closed.
    pub fn closed(&self) -> &Signal {
        &self.0.closed
    }

    /// Fails all pending and later work with `reason`, and frees every buffer. This is no loss.
    pub fn close(&self, reason: Error) {
        self.0.close(reason);
    }

    /// Waits until the GPU has done all that was submitted or written before this call.
    pub fn idle(&self) -> impl Future<Output = Result<()>> + use<> {
        let done = JsFuture::from(self.0.queue.on_submitted_work_done().unchecked_into::<Promise>());
        let device = self.clone();
        async move { device.wait(done, "waiting for the GPU").await.map(drop) }
    }

    /// Waits for one of the device's promises. It ends when the device does.
    pub(super) async fn wait(&self, promise: JsFuture, what: &str) -> Result<JsValue> {
        match self.closed().race(async { Ok(promise.await) }).await? {
            Ok(value) => Ok(value),
            Err(thrown) => Err(self.explain(thrown, what).await),
        }
    }

    /// The error for a call that threw: the device's loss, if that is reported soon after.
    pub(super) async fn explain(&self, thrown: JsValue, what: &str) -> Error {
        let patience = async {
            sleep(LOSS_REPORT_MS).await;
            Ok(error!(Internal, "{what} failed on {}: {}", self.adapter_name(), describe(&thrown)))
        };
        self.closed().race(patience).await.unwrap_or_else(|loss| loss)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl DeviceState {
    pub fn free(&self, buffer: u64) {
        let entry = self.buffers.borrow_mut().remove(&buffer);
        if let Some((raw, bytes, _)) = entry {
            raw.destroy();
            self.ledger.give_back(bytes);
        }
    }

    fn close(&self, reason: Error) {
        if self.closed.check().is_err() {
            return;
        }
        self.closed.fire(reason);
        self.pipelines.borrow_mut().clear();
        let living: Vec<u64> = self.buffers.borrow().keys().copied().collect();
        living.into_iter().for_each(|buffer| self.free(buffer));
        if self.owned.take().is_some() {
            self.raw.destroy();
        }
    }
}

impl Drop for DeviceState {
    fn drop(&mut self) {
        self.close(error!(Disposed, "the runtime has already been disposed"));
    }
}
