//! What happens to stored bytes on their way into a tensor.

use std::borrow::Cow;

use half::{bf16, f16};
use js_sys::Uint8Array;

use crate::base::Result;
use crate::tensor::DType;

/// Bytes on either side of the wasm's boundary. They cross it only when they have to, as wasm memory never shrinks.
#[derive(Clone, Copy)]
pub enum Bytes<'a> {
    Js(&'a Uint8Array),
    Wasm(&'a [u8]),
}

impl<'a> Bytes<'a> {
    pub fn in_wasm(self) -> Cow<'a, [u8]> {
        match self {
            Self::Js(bytes) => bytes.to_vec().into(),
            Self::Wasm(bytes) => bytes.into(),
        }
    }

    pub fn in_js(self) -> Uint8Array {
        match self {
            Self::Js(bytes) => bytes.clone(),
            Self::Wasm(bytes) => bytes.into(),
        }
    }
}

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
