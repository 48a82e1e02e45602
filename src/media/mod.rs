//! Pictures on the host, before they reach a model.

mod bitmap;
mod resize;

pub use bitmap::{Bitmap, PendingBitmap, Size};
pub use resize::{BLACK, Filter, Rgb, WHITE};
