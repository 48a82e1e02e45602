//! Web Locks, by which tabs take turns to download the same bytes. They save work; nothing's correctness rests on them.

use js_sys::{Function, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};

use super::writes;
use crate::base::js_host::object;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(catch, js_namespace = ["navigator", "locks"], js_name = request)]
    fn request_lock(name: &str, options: &JsValue, callback: &JsValue) -> Result<Promise, JsValue>;
}

/// Released once it is dropped and the writes that were started under it are done.
pub struct Lock {
    release: Function,
}

impl Lock {
    /// `None` if the browser has no locks, or if another has this one and `wait` is off.
    pub async fn take(name: &str, wait: bool) -> Option<Self> {
        let (released, release) = deferred();
        let (answered, answer) = deferred();
        // If this future is dropped, the lock is given back as soon as it is granted.
        let lock = Self { release };
        let callback = Closure::once_into_js(move |granted: JsValue| {
            _ = answer.call1(&JsValue::UNDEFINED, &granted);
            released
        });
        let request = request_lock(name, &object(&[("ifAvailable", &(!wait).into())]), &callback).ok()?;
        let granted = JsFuture::from(Promise::race(&js_sys::Array::of2(&answered, &request))).await.ok()?;
        granted.is_object().then_some(lock)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let release = self.release.clone();
        spawn_local(async move {
            writes::settle().await;
            _ = release.call0(&JsValue::UNDEFINED);
        });
    }
}

/// A promise and the function that resolves it.
fn deferred() -> (Promise, Function) {
    let mut resolver = JsValue::UNDEFINED;
    let promise = Promise::new(&mut |resolve, _| resolver = resolve.into());
    (promise, resolver.unchecked_into())
}
