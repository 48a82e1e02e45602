//! The GGUF format: a header of typed metadata and tensor descriptions, then the tensors' bytes.

mod header;
mod metadata;
mod reader;

pub use header::{Header, MAX_HEADER_BYTES, ParsedHeader, parse_header};
pub use metadata::Metadata;

#[cfg(all(test, not(target_arch = "wasm32")))]
pub(crate) mod tests;
