//! A loaded language model. Requests and responses cross as JSON text.

use js_sys::{Date, Function, Math, Promise};
use serde_json::Value;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;

use super::sandbox;
use crate::base::{Error, Result, Signal};
use crate::error;
use crate::language::{Arrival, Endpoint, LanguageCall, Service};
use crate::runtime::{Runtime, pending};

/// Freeing it disposes the model.
#[wasm_bindgen]
pub struct LanguageHandle(Box<dyn Service>, Option<Runtime>);

/// A request that is queued or running.
#[wasm_bindgen]
pub struct RequestHandle {
    abort: Signal,
    done: Promise,
}

impl RequestHandle {
    /// Starts `task`, which `abort` ends.
    pub(super) fn new(abort: Signal, task: impl Future<Output = Result<()>> + 'static) -> Self {
        Self { abort, done: future_to_promise(async { Ok(task.await.map(|()| JsValue::UNDEFINED)?) }) }
    }
}

impl LanguageHandle {
    /// `runtime` is the app's, if the model is on one.
    pub fn new(assistant: impl Service + 'static, runtime: Option<Runtime>) -> Self {
        Self(Box::new(assistant), runtime)
    }
}

impl Drop for LanguageHandle {
    fn drop(&mut self) {
        self.0.dispose();
    }
}

#[wasm_bindgen]
impl LanguageHandle {
    /// Throws if the request is wrong, but for its schemas, which are checked later. Then `accepted` is called, and
    /// `receive` with each chunk or with the response. `start_sandbox` is the function in `sandbox.ts`.
    pub fn submit(
        &self,
        chat: bool,
        body: &str,
        accepted: Function,
        receive: Function,
        start_sandbox: Function,
    ) -> Result<RequestHandle> {
        let abort = Signal::default();
        let sink = move |body: Value| {
            receive.call1(&JsValue::UNDEFINED, &body.to_string().into()).map(drop).map_err(Error::foreign)
        };
        let task = self.0.submit(LanguageCall {
            endpoint: if chat { Endpoint::Chat } else { Endpoint::Completions },
            body: parse(body)?,
            arrival: arrival(),
            abort: abort.clone(),
            accepted: Box::new(move || accepted.call0(&JsValue::UNDEFINED).map(drop).map_err(Error::foreign)),
            sink: Box::new(sink),
            start_sandbox: sandbox::starter(start_sandbox),
        })?;
        Ok(RequestHandle::new(abort, pending(self.1.as_ref(), task)))
    }

    pub fn name(&self) -> String {
        self.0.name().into()
    }

    pub fn tokenize(&self, text_json: &str) -> Result<Vec<u32>> {
        self.0.tokenize(&parse(text_json)?)
    }

    pub fn detokenize(&self, ids_json: &str) -> Result<String> {
        self.0.detokenize(&parse(ids_json)?)
    }
}

#[wasm_bindgen]
impl RequestHandle {
    /// Settles when the request has ended.
    pub fn done(&self) -> Promise {
        self.done.clone()
    }

    /// Ends the request; `done` rejects with `reason`.
    pub fn cancel(&self, reason: JsValue) {
        self.abort.fire(Error::foreign(reason));
    }
}

pub(super) fn parse(json: &str) -> Result<Value> {
    serde_json::from_str(json).map_err(|cause| error!(InvalidArgument, "expected data that JSON can hold: {cause}"))
}

fn arrival() -> Arrival {
    let now = Date::new_0();
    let seconds = now.get_time() / 1000.0;
    let random_word = || (Math::random() * f64::from(u32::MAX)) as u64;
    Arrival {
        unix_time: seconds as u64,
        local_time: (seconds - now.get_timezone_offset() * 60.0) as u64,
        entropy: random_word() << 32 | random_word(),
    }
}
