//! Weight matrices as ops read them.

use super::Runtime;
use super::tensor::Tensor;
use crate::formats::{Packing, StoredType};
use crate::tensor::DType;

/// How a matrix's rows are stored. Rows follow one another with no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WeightFormat {
    Bf16,
    F16,
    F32,
    Packed(Packing),
}

impl WeightFormat {
    /// The format of a dense matrix of a float dtype.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::Bf16 => Self::Bf16,
            DType::F16 => Self::F16,
            _ => Self::F32,
        }
    }

    /// The format that keeps every value of a stored tensor, if there is one.
    pub fn keeping(stored: &StoredType) -> Option<Self> {
        match stored {
            StoredType::Dense(dtype) if dtype.is_gpu_float() => Some(Self::of(*dtype)),
            StoredType::Blocks(blocks) => Some(Self::Packed(Packing::keeping(*blocks))),
            StoredType::Fp8 => Some(Self::Packed(Packing::FP8)),
            _ => None,
        }
    }

    pub fn row_bytes(self, cols: u32) -> u64 {
        match self {
            Self::Bf16 | Self::F16 => 2 * u64::from(cols),
            Self::F32 => 4 * u64::from(cols),
            Self::Packed(packing) => packing.row_bytes(cols),
        }
    }
}

/// A weight of `[outputs, cols]`, split by rows into parts that each fit a binding.
#[derive(Clone)]
pub struct Matrix {
    pub cols: u32,
    /// Whether each part holds gate rows followed by as many up rows, so that two rows make one output.
    pub gated: bool,
    /// In the order of their outputs.
    pub parts: Vec<MatrixPart>,
}

#[derive(Clone)]
pub struct MatrixPart {
    /// At least `rows * format.row_bytes(cols)` bytes, whatever its shape and dtype.
    pub tensor: Tensor,
    pub format: WeightFormat,
    /// Stored rows, gate and up together.
    pub rows: u32,
}

impl Runtime {
    /// The rows that a packed part of `rows` needs room for. The CPU keeps them in fours.
    pub fn packed_rows(&self, rows: u32) -> u32 {
        if self.cpu().is_some() { rows.saturating_add(3) & !3 } else { rows }
    }
}

impl Matrix {
    /// The width of a matmul with this matrix.
    pub fn outputs(&self) -> u32 {
        self.parts.iter().map(|part| self.outputs_of(part)).sum()
    }

    pub fn outputs_of(&self, part: &MatrixPart) -> u32 {
        if self.gated { part.rows / 2 } else { part.rows }
    }

    /// Each part with the index of its first output.
    pub fn placed_parts(&self) -> impl Iterator<Item = (u32, &MatrixPart)> {
        self.parts.iter().scan(0, |next, part| Some((std::mem::replace(next, *next + self.outputs_of(part)), part)))
    }
}
