//! Pictures on the host, before they reach a model.

mod resize;

pub use resize::Resampler;
