//! Where a checkpoint's bytes come from: addresses, local files, HTTP, and the download cache.

mod address;
mod backlog;
pub mod cache;
mod checkpoint;
mod chunk;
mod directory;
mod file;
mod gguf;
mod http;
mod index;
mod listing;
mod local;
mod pasted;
mod progress;
mod safetensors;

pub use address::{Address, Scope, Source, SourceOptions, is_url};
pub use checkpoint::{Checkpoint, Part, Wanted};
pub use chunk::Chunk;
pub use file::{File, stream};
pub use gguf::GgufHeader;
pub use index::TensorIndex;
pub use progress::Progress;
pub use safetensors::read_metadata;
