//! What a header says of one tensor, whatever the file format.

use std::fmt;

use crate::backend::webgpu::kernels::Packing;
use crate::base::ranges::Span;
use crate::tensor::DType;

/// How a tensor's elements are stored.
#[derive(Clone, Debug, PartialEq)]
pub enum StoredType {
    Dense(DType),
    /// Blocks of one of GGUF's quantised types, with its name.
    Packed(Packing, &'static str),
    /// A type that cannot be loaded, by the format's name for it. It is an error only to use such a tensor.
    Other(String),
}

impl fmt::Display for StoredType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dense(dtype) => dtype.fmt(f),
            Self::Packed(_, name) => name.fmt(f),
            Self::Other(name) => name.fmt(f),
        }
    }
}

/// One tensor of a file. A parser has checked that `bytes` lies in the file and, for a known type, fits the shape.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    pub bytes: Span,
    /// Outermost first.
    pub shape: Vec<u64>,
    pub stored: StoredType,
}

impl TensorInfo {
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }
}
