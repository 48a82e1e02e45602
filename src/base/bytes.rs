//! Bytes that may be in JavaScript's memory.

use std::borrow::Cow;

use js_sys::{Function, Uint8Array};
use wasm_bindgen::JsCast;

use super::js_host::property;

/// Bytes on either side of the wasm's boundary. They cross it only when they have to, as wasm memory never shrinks.
#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    Js(&'a Uint8Array),
    Wasm(&'a [u8]),
}

impl<'a> Bytes<'a> {
    pub fn in_wasm(self) -> Cow<'a, [u8]> {
        match self {
            Self::Js(bytes) => bytes.to_vec().into(),
            Self::Wasm(bytes) => bytes.into(),
        }
    }

    /// A copy of the first `count` bytes, or of all.
    pub fn start(self, count: u32) -> Vec<u8> {
        match self {
            Self::Js(bytes) => bytes.subarray(0, count).to_vec(),
            Self::Wasm(bytes) => bytes.iter().copied().take(count as usize).collect(),
        }
    }

    pub fn in_js(self) -> Uint8Array {
        match self {
            Self::Js(bytes) => bytes.clone(),
            Self::Wasm(bytes) => bytes.into(),
        }
    }
}

/// Frees the memory behind a view now. The collector would let a hundred megabytes of such buffers pile up first.
pub fn free(bytes: &Uint8Array) {
    let buffer = bytes.buffer();
    if let Ok(transfer) = property(&buffer, "transfer").dyn_into::<Function>() {
        _ = transfer.call1(&buffer, &0.into());
    }
}
