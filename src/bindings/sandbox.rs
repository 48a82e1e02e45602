//! The grammar engine's instances, which `sandbox.ts` makes.

use std::rc::Rc;

use futures::FutureExt;
use js_sys::{Function, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::base::Error;
use crate::base::js_host::describe;
use crate::language::{Sandbox, StartSandbox};

#[wasm_bindgen]
extern "C" {
    type Instance;

    #[wasm_bindgen(method, catch, js_name = call)]
    fn run(this: &Instance, command: &str, input: &[u8]) -> Result<Vec<u8>, JsValue>;

    #[wasm_bindgen(method, getter)]
    fn broken(this: &Instance) -> bool;
}

impl Sandbox for Instance {
    fn call(&self, command: &str, input: &[u8]) -> Result<Vec<u8>, String> {
        self.run(command, input).map_err(|thrown| describe(&thrown))
    }

    fn is_broken(&self) -> bool {
        self.broken()
    }
}

/// `start` returns a promise of an instance.
pub fn starter(start: Function) -> StartSandbox {
    Rc::new(move || {
        let started = start.call0(&JsValue::UNDEFINED);
        async move {
            let promise: Promise = started.map_err(Error::foreign)?.unchecked_into();
            let instance: Instance = JsFuture::from(promise).await.map_err(Error::foreign)?.unchecked_into();
            Ok(Box::new(instance) as Box<dyn Sandbox>)
        }
        .boxed_local()
    })
}
