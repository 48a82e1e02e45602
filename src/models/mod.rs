//! Model architectures: a config and a forward pass each.

pub mod config;
pub mod decoder;
pub mod encoder;
pub mod flux2;
pub mod gguf;
pub mod vae;
