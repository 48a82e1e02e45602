//! What happens to stored bytes on their way into a tensor.

use half::{bf16, f16};

use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::tensor::DType;

/// A tensor that takes bytes at any offset, each of them once.
pub trait TensorWriter {
    fn write(&self, offset: u64, bytes: Bytes) -> Result<()>;
}

/// Converts one piece of a file, a few units at a time and in any order.
pub trait Transform {
    /// The stored bytes that must be seen together: an element, a block or a row. A piece is a whole number of them.
    fn unit(&self) -> u64;

    /// Writes what whole units become. `offset` counts stored bytes from the start of the piece.
    fn apply(&self, offset: u64, stored: Bytes, target: &dyn TensorWriter) -> Result<()>;
}

/// Leaves the bytes as they are, and outside wasm memory.
pub struct Verbatim {
    /// The piece's place in the tensor, in bytes.
    pub to: u64,
}

impl Transform for Verbatim {
    fn unit(&self) -> u64 {
        1
    }

    fn apply(&self, offset: u64, stored: Bytes, target: &dyn TensorWriter) -> Result<()> {
        target.write(self.to + offset, stored)
    }
}

/// Turns bf16, f16 or f32 into f32, and adds a constant.
pub struct Widen {
    pub from: DType,
    pub add: f32,
    /// The piece's place in the tensor, in bytes.
    pub to: u64,
}

impl Transform for Widen {
    fn unit(&self) -> u64 {
        self.from.size()
    }

    fn apply(&self, offset: u64, stored: Bytes, target: &dyn TensorWriter) -> Result<()> {
        let stored = stored.in_wasm();
        let halves = stored.as_chunks().0.iter();
        let values: Vec<f32> = match self.from {
            DType::Bf16 => halves.map(|bytes| bf16::from_le_bytes(*bytes).to_f32() + self.add).collect(),
            DType::F16 => halves.map(|bytes| f16::from_le_bytes(*bytes).to_f32() + self.add).collect(),
            _ => stored.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes) + self.add).collect(),
        };
        target.write(self.to + offset / self.unit() * 4, Bytes::Wasm(bytemuck::cast_slice(&values)))
    }
}
