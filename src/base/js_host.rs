//! Small services of the JavaScript host that pages, workers and Node all have.

use js_sys::{Function, JsString, Promise, Reflect, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &Function, milliseconds: f64) -> JsValue;

    #[wasm_bindgen(catch, js_namespace = ["crypto", "subtle"])]
    fn digest(algorithm: &str, data: &Uint8Array) -> Result<Promise, JsValue>;

    #[wasm_bindgen(js_name = clearTimeout)]
    fn clear_timeout(timer: &JsValue);

    /// Milliseconds on a monotonic clock.
    #[wasm_bindgen(js_namespace = performance)]
    pub fn now() -> f64;

    #[wasm_bindgen(js_namespace = console, js_name = warn)]
    fn console_warn(message: &str);

    #[wasm_bindgen(catch, js_name = String)]
    fn stringify(value: &JsValue) -> Result<String, JsValue>;
}

/// Native tests have no console.
pub fn warn(message: &str) {
    if cfg!(target_arch = "wasm32") { console_warn(message) } else { eprintln!("{message}") }
}

/// As [`now`], for code that native tests run too. Their time stands still.
pub fn clock() -> f64 {
    if cfg!(target_arch = "wasm32") { now() } else { 0.0 }
}

/// Waits for a timer. Dropping the future clears it.
pub async fn sleep(milliseconds: f64) {
    struct Timer(JsValue, JsValue);
    impl Drop for Timer {
        fn drop(&mut self) {
            clear_timeout(&self.0);
            // The promise's Rust callbacks are freed only when it settles.
            let _ = self.1.unchecked_ref::<Function>().call0(&JsValue::UNDEFINED);
        }
    }
    let mut timer = None;
    let promise = Promise::new(&mut |resolve, _| {
        timer = Some(Timer(set_timeout(&resolve, milliseconds), resolve.into()));
    });
    let _ = JsFuture::from(promise).await;
    drop(timer);
}

/// `value[key]`, or `undefined` when that cannot be read.
pub fn property(value: &JsValue, key: &str) -> JsValue {
    Reflect::get(value, &key.into()).unwrap_or_default()
}

/// The longest address or option, in UTF-16 units.
pub const MAX_NAME_UNITS: u32 = 1 << 16;

/// A copy of `value` if it is a string of at most `units`.
pub fn string_within(value: &JsValue, units: u32) -> Option<String> {
    value.dyn_ref::<JsString>().filter(|text| text.length() <= units).map(String::from)
}

/// A copy of the start of `value`, if it is a string.
pub fn start_of_string(value: &JsValue, units: usize) -> Option<String> {
    value.dyn_ref::<JsString>().map(|text| text.slice(0, units as u32).into())
}

/// A plain object with the given properties.
pub fn object<T: JsCast>(properties: &[(&str, &JsValue)]) -> T {
    let object = js_sys::Object::new();
    for (key, value) in properties {
        let _ = Reflect::set(&object, &(*key).into(), value);
    }
    object.unchecked_into()
}

/// The message of a thrown value.
pub fn describe(thrown: &JsValue) -> String {
    property(thrown, "message").as_string().or_else(|| stringify(thrown).ok()).unwrap_or_else(|| "unknown error".into())
}

pub async fn sha256(bytes: &Uint8Array) -> Result<Vec<u8>, JsValue> {
    Ok(Uint8Array::new(&JsFuture::from(digest("SHA-256", bytes)?).await?).to_vec())
}
