//! The late verdict on a WebGPU call, which never throws by itself.

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};
use js_sys::Promise;
use wasm_bindgen::JsCast;
use wasm_bindgen_futures::JsFuture;
use web_sys::{GpuDevice, GpuErrorFilter};

use crate::base::js_host::describe;
use crate::base::{Code, Error, Result};

/// Resolves once the GPU process has accepted or refused something. Clones share the verdict.
pub type Check = Shared<LocalBoxFuture<'static, Result<()>>>;

/// Runs `calls` in an error scope. An error that it catches gets `code`, and `what` before its message.
pub(super) fn scoped<T>(
    device: &GpuDevice,
    filter: GpuErrorFilter,
    (code, what): (Code, String),
    calls: impl FnOnce() -> T,
) -> (T, Check) {
    device.push_error_scope(filter);
    let result = calls();
    let caught = JsFuture::from(device.pop_error_scope().unchecked_into::<Promise>());
    let verdict = async move {
        match caught.await {
            Ok(error) if error.is_object() => Err(Error::new(code, describe(&error)).context(what)),
            // A rejection means that the device is gone, which its own signal reports.
            _ => Ok(()),
        }
    };
    (result, verdict.boxed_local().shared())
}
