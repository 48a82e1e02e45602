//! Model architectures: a config and a forward pass each.

mod config;
pub mod decoder;
pub mod encoder;
pub mod flux2;
pub mod vae;
pub mod vit;
