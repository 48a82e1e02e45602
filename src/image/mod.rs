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

pub use model::{Image, ImageCall, ImageModel};
pub use reference::Bitmap;
pub use spec::ImageSpec;

/// The size of a picture, in pixels or in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    fn area(self) -> u32 {
        self.width * self.height
    }

    fn map(self, change: impl Fn(u32) -> u32) -> Self {
        Self { width: change(self.width), height: change(self.height) }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} x {}", self.width, self.height)
    }
}
