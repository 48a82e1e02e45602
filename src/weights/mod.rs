//! From a checkpoint's tensors to a model's weights: declare, transform, pack, upload, and keep to a budget.

pub mod budget;
mod loader;
mod packer;
mod rows;
mod tensor_cache;
mod transform;
mod units;
mod upload;

pub use loader::WeightLoader;
pub use packer::Quantize;
pub use rows::Rows;
pub use tensor_cache::fetch_tensor_cache;
