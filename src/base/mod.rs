//! What every layer needs: errors, cancellation, the JavaScript host, and the reading of JSON and options.

pub mod config;
mod error;
pub mod fields;
pub mod js_host;
pub mod json;
pub mod ranges;
mod signal;

pub use error::{Code, Error, Result, alternatives};
pub use signal::Signal;
