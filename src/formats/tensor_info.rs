//! What a header says of one tensor, whatever the file format.

use std::fmt;

use super::BlockType;
use crate::base::ranges::Span;
use crate::tensor::DType;

/// How a tensor's elements are stored.
#[derive(Clone, Debug, PartialEq)]
pub enum StoredType {
    Dense(DType),
    Blocks(BlockType),
    /// E4M3 floats. Another tensor has the factors that make them weights.
    Fp8,
    /// Those factors once they are laid out by rows: an f32 for each run of this many weights. No file has this type.
    Fp8Scales(u32),
    /// A type that cannot be loaded, by the format's name for it. It is an error only to use such a tensor.
    Other(String),
}

impl StoredType {
    /// The elements that are stored together, and their bytes. A type that cannot be loaded has none.
    pub fn unit(&self) -> [u64; 2] {
        match self {
            Self::Dense(dtype) => [1, dtype.size()],
            Self::Blocks(blocks) => [blocks.weights(), blocks.bytes()].map(u64::from),
            Self::Fp8 => [1, 1],
            Self::Fp8Scales(run) => [u64::from(*run), 4],
            Self::Other(_) => [1, 0],
        }
    }

    /// The bytes of a row of `cols` elements, which is whole units.
    pub fn row_bytes(&self, cols: u32) -> u64 {
        let [elements, bytes] = self.unit();
        u64::from(cols) / elements * bytes
    }

    /// The values of whole units, for the references of ops.
    pub fn decode(&self, bytes: &[u8]) -> Vec<f64> {
        match self {
            Self::Dense(dtype) => dtype.decode(bytes).collect(),
            Self::Blocks(kind) => {
                let weights = |block| (0..kind.weights() as usize).map(move |index| kind.decode(block, index));
                bytes.chunks_exact(kind.bytes() as usize).flat_map(weights).collect()
            }
            Self::Fp8 => bytes.iter().copied().map(decode_fp8).collect(),
            Self::Fp8Scales(run) => {
                DType::F32.decode(bytes).flat_map(|scale| std::iter::repeat_n(scale, *run as usize)).collect()
            }
            Self::Other(_) => Vec::new(),
        }
    }
}

fn decode_fp8(byte: u8) -> f64 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 15), f64::from(byte & 7) / 8.0);
    let magnitude = if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2_f64.powi(exponent - 7) };
    if byte < 0x80 { magnitude } else { -magnitude }
}

impl fmt::Display for StoredType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Dense(dtype) => dtype.fmt(f),
            Self::Blocks(blocks) => blocks.name().fmt(f),
            Self::Fp8 => f.write_str("F8_E4M3"),
            Self::Fp8Scales(_) => f.write_str("scales of F8_E4M3"),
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
    /// Some places of the first axis, which has at least one.
    pub fn rows(&self, rows: Span) -> Self {
        let (start, row_bytes) = (self.bytes.start, (self.bytes.end - self.bytes.start) / self.shape[0]);
        let shape = [&[rows.end - rows.start], &self.shape[1..]].concat();
        Self { bytes: start + rows.start * row_bytes..start + rows.end * row_bytes, shape, stored: self.stored.clone() }
    }

    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use super::*;
    use crate::formats::gguf::tests::fixture;

    /// On the blocks that `scripts/fixtures/gguf_blocks.py` writes.
    #[test]
    fn every_type_decodes_as_in_the_gguf_package() {
        let samples: serde_json::Value = serde_json::from_slice(&fixture("blocks.json")).unwrap();
        for kind in BlockType::ALL {
            let bytes: Vec<u8> = serde_json::from_value(samples[kind.name()]["bytes"].clone()).unwrap();
            let expected: Vec<f64> = serde_json::from_value(samples[kind.name()]["weights"].clone()).unwrap();
            let found = StoredType::Blocks(kind).decode(&bytes);
            assert_eq!((bytes.len(), found.len()), (kind.bytes() as usize, expected.len()), "{kind:?}");
            assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-5), "{kind:?}");
        }
    }
}
