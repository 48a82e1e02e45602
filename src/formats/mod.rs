//! The file formats of weights. Parsers take bytes and do no I/O, so they are tested and fuzzed natively.

pub mod gguf;
pub mod safetensors;
mod tensor_info;
pub mod tvm;

pub use holdfast_cpu_protocol::{BlockType, Levels, Packing, Scales};
pub use tensor_info::{StoredType, TensorInfo};

/// Whether `path`, which a file of a checkpoint may name, stays inside its folder.
pub fn is_relative_path(path: &str) -> bool {
    !path.contains('\\') && path.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
}
