//! Image generation: from a prompt and references to pixels.

mod denoiser;
mod latents;
mod model;
mod prompt;
mod reference;
mod request;
mod schedule;
mod session;
mod spec;

pub use denoiser::{DenoiserTensors, TokenLayout};
pub use model::{Image, ImageCall, ImageModel};
