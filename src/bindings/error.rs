//! Starts the instance, and turns an [`Error`] into what JavaScript catches.

use wasm_bindgen::prelude::*;

use crate::base::Error;
use crate::base::package::{self, Package};

/// Called once after instantiation.
#[wasm_bindgen]
pub fn setup(package: Package) {
    console_error_panic_hook::set_once();
    package::set(package);
}

impl From<Error> for JsValue {
    fn from(error: Error) -> Self {
        let thrown = error.foreign_value::<JsValue>().cloned().or_else(|| package::make_error(&error));
        thrown.unwrap_or_else(|| js_sys::Error::new(&error.to_string()).into())
    }
}
