//! Turns an [`Error`] into what JavaScript catches.

use std::cell::RefCell;

use js_sys::{Array, Function, Reflect};
use wasm_bindgen::prelude::*;

use crate::base::Error;

thread_local! {
    static ERROR_CLASS: RefCell<Option<Function>> = const { RefCell::new(None) };
}

/// Called once after instantiation, with the class whose constructor takes `(code, message)`.
#[wasm_bindgen]
pub fn setup(error_class: Function) {
    console_error_panic_hook::set_once();
    ERROR_CLASS.set(Some(error_class));
}

impl From<Error> for JsValue {
    fn from(error: Error) -> Self {
        if let Some(value) = error.foreign_value::<JsValue>() {
            return value.clone();
        }
        let arguments = Array::of2(&error.code.as_str().into(), &error.message.as_str().into());
        let typed = ERROR_CLASS.with_borrow(Clone::clone).and_then(|class| Reflect::construct(&class, &arguments).ok());
        typed.unwrap_or_else(|| js_sys::Error::new(&error.to_string()).into())
    }
}
