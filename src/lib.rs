//! Holdfast runs language and diffusion models in the browser on WebGPU.
//!
//! The public interface is the npm package built from `src/js`; this crate is its implementation. The modules are
//! layers, and each imports only from those listed before it in `docs/architecture.md`.

pub mod backend;
pub mod base;
pub mod bindings;
pub mod cpu;
pub mod eager;
pub mod embedding;
pub mod formats;
pub mod gpu;
pub mod image;
pub mod language;
pub mod media;
pub mod models;
pub mod nn;
pub mod object;
pub mod ops;
pub mod runtime;
pub mod serve;
pub mod source;
pub mod tensor;
pub mod text;
pub mod vision;
pub mod weights;
