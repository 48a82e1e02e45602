//! The wasm modules of `sandboxes/`, whose instances each have a bounded memory of their own.

use std::rc::Rc;

use futures::future::LocalBoxFuture;
use js_sys::{Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use super::bytes::Bytes;
use super::error::{Error, Result};
use super::js_host::describe;
use super::package;

/// An instance. Dropping it gives its memory back.
pub trait Sandbox {
    /// A failure is the module's own words, unless the call trapped.
    fn call(&self, command: &str, input: Bytes) -> Result<Vec<u8>, String>;

    /// Whether a call has trapped, after which none works.
    fn is_broken(&self) -> bool;
}

/// A compiled module.
pub trait SandboxModule {
    /// Makes an instance that traps if it needs more than `max_bytes` of memory.
    fn start(&self, max_bytes: u32) -> Result<Box<dyn Sandbox>>;

    /// An instance that has run `command` without holding up this thread. Nothing, if there is no other thread or the
    /// command failed: the caller then runs it here.
    fn start_after(&self, _max_bytes: u32, _command: &str, _input: &[u8]) -> PreparedSandbox {
        Box::pin(async { None })
    }
}

pub type PreparedSandbox = LocalBoxFuture<'static, Option<Box<dyn Sandbox>>>;

/// Fetches and compiles the module `text` or `grammar`, if this is its first use.
pub async fn load(name: &str) -> Result<Rc<dyn SandboxModule>> {
    let loading: Promise = package::load_sandbox(name)?;
    Ok(Rc::new(JsFuture::from(loading).await.map_err(Error::foreign)?.unchecked_into::<JsModule>()))
}

// The classes of `sandbox.ts`.
#[wasm_bindgen]
extern "C" {
    type JsModule;

    #[wasm_bindgen(method, catch)]
    fn instantiate(this: &JsModule, max_bytes: u32) -> Result<JsInstance, JsValue>;

    #[wasm_bindgen(method, js_name = instantiateAfter)]
    fn instantiate_after(this: &JsModule, max_bytes: u32, command: &str, input: Uint8Array) -> Promise;

    type JsInstance;

    #[wasm_bindgen(method, catch, js_name = call)]
    fn call_from_wasm(this: &JsInstance, command: &str, input: &[u8]) -> Result<Vec<u8>, JsValue>;

    #[wasm_bindgen(method, catch, js_name = call)]
    fn call_from_js(this: &JsInstance, command: &str, input: &Uint8Array) -> Result<Vec<u8>, JsValue>;

    #[wasm_bindgen(method, getter)]
    fn broken(this: &JsInstance) -> bool;
}

impl SandboxModule for JsModule {
    fn start(&self, max_bytes: u32) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(self.instantiate(max_bytes).map_err(Error::foreign)?))
    }

    fn start_after(&self, max_bytes: u32, command: &str, input: &[u8]) -> PreparedSandbox {
        let starting = JsFuture::from(self.instantiate_after(max_bytes, command, input.into()));
        Box::pin(async { Some(Box::new(starting.await.ok()?.unchecked_into::<JsInstance>()) as Box<dyn Sandbox>) })
    }
}

impl Sandbox for JsInstance {
    fn call(&self, command: &str, input: Bytes) -> Result<Vec<u8>, String> {
        match input {
            Bytes::Js(bytes) => self.call_from_js(command, bytes),
            Bytes::Wasm(bytes) => self.call_from_wasm(command, bytes),
        }
        .map_err(|thrown| describe(&thrown))
    }

    fn is_broken(&self) -> bool {
        self.broken()
    }
}
