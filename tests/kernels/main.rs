//! Every tier of every kernel against the naive reference of its op, at ragged sizes, on WebGPU and on the CPU.

#![cfg(target_arch = "wasm32")]

mod attention;
mod bench;
mod cpu;
mod heads;
mod integer;
mod linear;
mod packed;
mod pictures;
mod recurrent;
mod rows;
mod sample;
mod shorts;

wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);
