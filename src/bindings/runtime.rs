//! A runtime's life: its options, its device and its counters.

use js_sys::{Function, Promise};
use serde::Serialize;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;

use super::argument::as_integer;
use crate::base::fields::{Options, wrong};
use crate::base::js_host::property;
use crate::base::{Error, Result};
use crate::eager::Eager;
use crate::error;
use crate::object::{LruStats, Store};
use crate::runtime::{LossPolicy, Runtime, RuntimeOptions};

/// What the `Runtime` class of `src/js` wraps.
#[wasm_bindgen]
#[derive(Clone)]
pub struct RuntimeHandle(Eager);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    live_objects: usize,
    gpu_bytes: u64,
    dispatches: u64,
    submits: u64,
    shape_cache: LruStats,
}

impl RuntimeHandle {
    pub fn runtime(&self) -> &Runtime {
        self.0.runtime()
    }

    pub(super) fn eager(&self) -> &Eager {
        &self.0
    }

    pub(super) fn store(&self) -> &std::rc::Rc<Store> {
        self.runtime().store()
    }
}

#[wasm_bindgen]
impl RuntimeHandle {
    /// `options` is a plain object with the fields of `RuntimeOptions`.
    pub async fn create(options: JsValue) -> Result<RuntimeHandle> {
        // Unlike other options, `null` is not absence here: it asks for a runtime without a device.
        let device = property(&options, "device");
        let given = Options::of(&options);
        let options = read_options(&given).map_err(|error| error.context("createRuntime"))?;
        given.warn_of_unknown("createRuntime", &["device"]);
        if device.is_undefined() {
            return Runtime::with_new_device(options).await.map(|runtime| Self(Eager::new(&runtime)));
        }
        let handle = Self(Eager::new(&Runtime::new(options)));
        if !device.is_null() {
            handle.attach_device("createRuntime: device", device)?;
        }
        Ok(handle)
    }

    pub fn dispose(&self) {
        self.runtime().dispose();
    }

    pub fn is_disposed(&self) -> bool {
        self.runtime().disposed().check().is_err()
    }

    /// Adopts a device that stays the app's.
    pub fn attach_device(&self, call: &str, device: JsValue) -> Result<()> {
        if !property(&device, "createBuffer").is_function() {
            return Err(wrong(call, "a GPUDevice", device.clone()));
        }
        self.runtime().attach(device.unchecked_into(), false).map_err(|error| error.context(call))
    }

    pub fn last_device(&self) -> JsValue {
        self.runtime().last_device().into()
    }

    pub fn set_auto_dispose(&self, enabled: bool) -> Result<()> {
        self.runtime().disposed().check()?;
        match (enabled, self.runtime().loss_policy()) {
            (true, _) => self.runtime().set_loss_policy(LossPolicy::Dispose),
            (false, LossPolicy::Dispose) => self.runtime().set_loss_policy(LossPolicy::Keep),
            (false, _) => {}
        }
        Ok(())
    }

    /// `listener` takes the reason and the message, and reports its own errors.
    pub fn add_loss_listener(&self, listener: Function) -> Result<u32> {
        self.runtime().disposed().check()?;
        Ok(self.runtime().add_loss_listener(move |loss| {
            drop(listener.call2(&JsValue::UNDEFINED, &loss.reason.as_str().into(), &loss.message.as_str().into()));
        }))
    }

    pub fn remove_loss_listener(&self, key: u32) {
        self.runtime().remove_loss_listener(key);
    }

    pub fn notice_loss(&self) -> Promise {
        promise(self.runtime().notice_loss())
    }

    pub fn recover(&self) -> Promise {
        promise(self.runtime().recover())
    }

    pub fn sync(&self) -> Result<Promise> {
        self.runtime().sync().map(promise)
    }

    pub fn stats(&self) -> Result<JsValue> {
        stats_of(self.runtime())
    }

    pub fn version(&self) -> String {
        env!("CARGO_PKG_VERSION").into()
    }
}

/// The `RuntimeStats` of `src/js`.
pub(super) fn stats_of(runtime: &Runtime) -> Result<JsValue> {
    let ledger = runtime.ledger();
    let stats = Stats {
        live_objects: runtime.heap().live_objects(),
        gpu_bytes: ledger.bytes(),
        dispatches: ledger.dispatches(),
        submits: ledger.submits(),
        shape_cache: runtime.store().shape_cache_stats(),
    };
    serde_wasm_bindgen::to_value(&stats).map_err(|cause| error!(Internal, "stats: {cause}"))
}

/// A promise of work that has no result.
fn promise(work: impl Future<Output = Result<()>> + 'static) -> Promise {
    future_to_promise(async move { work.await.map(|()| JsValue::UNDEFINED).map_err(Error::into) })
}

fn read_options(options: &Options) -> Result<RuntimeOptions> {
    let defaults = RuntimeOptions::default();
    let capacity = |key, default| {
        let read = |value| as_integer(&value).filter(|&capacity: &usize| capacity > 0);
        Result::Ok(options.optional(key, "an integer from 1 to 2^32 - 1", read)?.unwrap_or(default))
    };
    let policies = [("dispose", LossPolicy::Dispose), ("keep", LossPolicy::Keep), ("recover", LossPolicy::Recover)];
    Ok(RuntimeOptions {
        shape_cache_capacity: capacity("shapeCacheCapacity", defaults.shape_cache_capacity)?,
        plan_cache_capacity: capacity("planCacheCapacity", defaults.plan_cache_capacity)?,
        pipeline_cache_capacity: capacity("pipelineCacheCapacity", defaults.pipeline_cache_capacity)?,
        loss_policy: options.choice("deviceLost", &policies)?.unwrap_or(defaults.loss_policy),
        memory_budget: read_memory_budget(options)?,
    })
}

/// iOS ends a tab that passes about 1.5 GB, and reports no lack of memory first. So there the default is a budget.
pub(super) fn read_memory_budget(options: &Options) -> Result<Option<u64>> {
    const IOS_BYTES: u64 = 1 << 30;
    // A budget is often computed, so a fraction and `Infinity` are fine.
    let given = options.number_where("memoryBudget", "a number of bytes", |bytes| bytes >= 0.0)?;
    let agent = property(&property(&js_sys::global(), "navigator"), "userAgent").as_string().unwrap_or_default();
    let is_ios = ["iPhone", "iPod", "iPad"].iter().any(|device| agent.contains(device));
    Ok(given.map(|bytes| bytes as u64).or(is_ios.then_some(IOS_BYTES)))
}
