//! What `src/js/wasm.ts` gives an instance when it starts. Tests of the crate alone run without it.

use std::cell::OnceCell;

use js_sys::Promise;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use super::error::{Error, Result};
use super::js_host::describe;
use crate::error;

#[wasm_bindgen]
extern "C" {
    pub type Package;

    #[wasm_bindgen(method, js_name = makeError)]
    fn make_error(this: &Package, code: &str, message: &str, tokens: Option<u32>, context: Option<u32>) -> JsValue;

    #[wasm_bindgen(method, js_name = loadSandbox)]
    fn load_sandbox(this: &Package, name: &str) -> Promise;

    #[wasm_bindgen(method, js_name = startCpu)]
    fn start_cpu(this: &Package) -> Promise;

    #[wasm_bindgen(method, catch, js_name = openPath)]
    fn open_path(this: &Package, path: &str) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method)]
    fn hold(this: &Package, resource: &JsValue, end: &str);

    #[wasm_bindgen(method, js_name = letGo)]
    fn let_go(this: &Package, resource: &JsValue);
}

thread_local! {
    static PACKAGE: OnceCell<Package> = const { OnceCell::new() };
}

pub fn set(package: Package) {
    PACKAGE.with(|cell| drop(cell.set(package)));
}

fn with<T>(action: impl FnOnce(&Package) -> T) -> Option<T> {
    PACKAGE.with(|cell| cell.get().map(action))
}

/// A `HoldfastError`.
pub fn make_error(error: &Error) -> Option<JsValue> {
    let [tokens, context] = error.sizes.map_or([None; 2], |sizes| sizes.map(Some));
    with(|package| package.make_error(error.code.as_str(), &error.message, tokens, context))
}

pub(super) fn load_sandbox(name: &str) -> Result<Promise> {
    with(|package| package.load_sandbox(name)).ok_or_else(|| error!(Internal, "the package has not been set up"))
}

/// A new `CpuDevice`.
pub async fn start_cpu() -> Result<JsValue> {
    let starting = with(Package::start_cpu).ok_or_else(|| error!(Internal, "the package has not been set up"))?;
    JsFuture::from(starting).await.map_err(Error::foreign)
}

/// Where there is a disk and `text` is a path, its folder or files as a source. `what` names the argument in errors.
pub fn open_path(what: &str, text: &str) -> Result<Option<JsValue>> {
    let opened = with(|package| package.open_path(text)).transpose();
    let opened = opened.map_err(|thrown| error!(InvalidArgument, "{what}: {}", describe(&thrown)))?;
    Ok(opened.filter(JsValue::is_object))
}

/// Has the package end a resource if this instance traps, after which no destructor runs.
pub struct EndOnTrap(JsValue);

impl EndOnTrap {
    /// `end` names the resource's method for that, such as `destroy`.
    pub fn new(resource: &JsValue, end: &str) -> Self {
        with(|package| package.hold(resource, end));
        Self(resource.clone())
    }
}

impl Drop for EndOnTrap {
    fn drop(&mut self) {
        with(|package| package.let_go(&self.0));
    }
}
