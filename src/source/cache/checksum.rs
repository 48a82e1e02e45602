//! The checksum of a piece, whose bytes pass through a window of wasm memory that stays in the processor's cache.
//!
//! `disk-worker.js` has an instance of this same module, and calls the two exports with no bindings around them. So
//! they take and give numbers alone, and call no import.

use std::cell::RefCell;

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;
use xxhash_rust::xxh64::Xxh64;

const WINDOW_BYTES: u32 = 128 << 10;

struct Sum {
    hash: Xxh64,
    window: Vec<u8>,
}

thread_local! {
    static SUM: RefCell<Sum> = const { RefCell::new(Sum { hash: Xxh64::new(0), window: Vec::new() }) };
}

/// Begins a checksum, and gives the address of a window of that size.
#[wasm_bindgen(js_name = startChecksum)]
pub fn start(seed: u64, window_bytes: u32) -> usize {
    SUM.with_borrow_mut(|sum| {
        sum.hash.reset(seed);
        sum.window.resize(window_bytes as usize, 0);
        sum.window.as_mut_ptr() as usize
    })
}

/// Adds the window's first bytes, and gives the checksum so far.
#[wasm_bindgen(js_name = addToChecksum)]
pub fn add(length: usize) -> u64 {
    SUM.with_borrow_mut(|Sum { hash, window }| {
        hash.update(&window[..length]);
        hash.digest()
    })
}

/// Computes it on this thread.
pub fn of(seed: u64, bytes: &Uint8Array) -> u64 {
    start(seed, WINDOW_BYTES);
    (0..bytes.length()).step_by(WINDOW_BYTES as usize).fold(add(0), |_, at| {
        let part = bytes.subarray(at, at + WINDOW_BYTES);
        let length = part.length() as usize;
        SUM.with_borrow_mut(|sum| part.copy_to(&mut sum.window[..length]));
        add(length)
    })
}
