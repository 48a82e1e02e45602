//! Image generation: from a prompt and references to pixels.

mod denoiser;
mod edit;
mod job;
mod latents;
mod model;
mod preview;
mod prompt;
mod reference;
mod rehearsal;
mod request;
mod schedule;
mod session;
mod spec;

pub use denoiser::{DenoiserTensors, TokenLayout};
pub use job::ImageCall;
pub use model::{Image, ImageModel};
