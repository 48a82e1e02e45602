//! Weights of fewer than 16 bits: their layout on a GPU. The CPU has the same planes, and orders their bits otherwise.
//!
//! A row is cut into blocks of 32 weights, and stored as planes of whole words, so that every load is aligned. Byte `i`
//! of a word always belongs to the weights `i`, `i + 4` and so on, so that one shift and one mask give four of them.
//!
//! | Plane | For each | Holds |
//! |---|---|---|
//! | low | 8 weights | With 8 bits, their bytes. With 4 to 6, a word of their low 4 bits |
//! | | 16 weights | With 2 or 3 bits, a word of their low 2 bits |
//! | high | block | A word for each further bit. With 5 or 6 bits, neighbouring octets share each nibble of a word |
//! | scales | block | 16 or 32 bits, as [`Scales`] says |
//! | groups | 8 blocks | A word, for the scales that need one |

use serde::{Deserialize, Serialize};

use super::BlockType;

/// The numbers that a weight's bits stand for, before they are scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Levels {
    /// Integers that count from the middle of their range, or from 0 if the scales have an offset.
    Integers,
    /// -1 and 1 for one bit, and -1 to 2 for two.
    FromMinusOne,
    /// Those of GGUF's IQ4 types.
    NonLinear,
    /// E4M3 floats.
    Fp8,
}

/// What turns a block's levels into weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scales {
    /// One bf16, which has the range of any weight.
    Bf16,
    /// One f16 for this many blocks.
    F16(u32),
    F32,
    /// An f16 of scale and one of offset.
    F16Affine,
    /// A byte of scale and a byte of offset, each times an f16 of the group.
    Affine,
    /// The same with a nibble of each for 16 weights.
    AffineHalves,
    /// A signed byte for each 16 weights, times an f16 of the group.
    Halves,
}

/// The layout of a quantised matrix on the device. How a file stores one is a [`BlockType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Packing {
    pub bits: u32,
    pub levels: Levels,
    pub scales: Scales,
}

impl Packing {
    pub const BLOCK: u32 = 32;
    /// Weights that share a word of the last plane.
    const GROUP: u32 = 256;

    pub const Q4: Self = Self::integers(4, Scales::Bf16);
    pub const Q6: Self = Self::integers(6, Scales::Bf16);
    pub const Q8: Self = Self::integers(8, Scales::Bf16);
    pub const FP8: Self = Self { bits: 8, levels: Levels::Fp8, scales: Scales::F32 };

    const fn integers(bits: u32, scales: Scales) -> Self {
        Self { bits, levels: Levels::Integers, scales }
    }

    /// The packing that holds every value of a file's blocks exactly.
    pub const fn keeping(blocks: BlockType) -> Self {
        match blocks {
            BlockType::Q1_0 => Self { bits: 1, levels: Levels::FromMinusOne, scales: Scales::F16(4) },
            BlockType::Q2_0 => Self { bits: 2, levels: Levels::FromMinusOne, scales: Scales::F16(2) },
            BlockType::Q4_0 => Self::integers(4, Scales::F16(1)),
            BlockType::Q4_1 => Self::integers(4, Scales::F16Affine),
            BlockType::Q5_0 => Self::integers(5, Scales::F16(1)),
            BlockType::Q5_1 => Self::integers(5, Scales::F16Affine),
            BlockType::Q8_0 => Self::integers(8, Scales::F16(1)),
            BlockType::Q2K => Self::integers(2, Scales::AffineHalves),
            BlockType::Q3K => Self::integers(3, Scales::Halves),
            BlockType::Q4K => Self::integers(4, Scales::Affine),
            BlockType::Q5K => Self::integers(5, Scales::Affine),
            BlockType::Q6K => Self::integers(6, Scales::Halves),
            BlockType::Iq4Nl => Self { bits: 4, levels: Levels::NonLinear, scales: Scales::F16(1) },
            BlockType::Iq4Xs => Self { bits: 4, levels: Levels::NonLinear, scales: Scales::Halves },
        }
    }

    /// A row's length is a multiple of this.
    pub fn unit(self) -> u32 {
        match self.scales {
            Scales::F16(blocks) => blocks * Self::BLOCK,
            _ if self.has_groups() => Self::GROUP,
            _ => Self::BLOCK,
        }
    }

    pub fn has_groups(self) -> bool {
        matches!(self.scales, Scales::Affine | Scales::AffineHalves | Scales::Halves)
    }

    pub fn has_offsets(self) -> bool {
        matches!(self.scales, Scales::F16Affine | Scales::Affine | Scales::AffineHalves)
    }

    /// The blocks whose scales are in one word.
    pub fn blocks_a_scale_word(self) -> u32 {
        match self.scales {
            Scales::F16(blocks) => 2 * blocks,
            Scales::F32 | Scales::F16Affine => 1,
            _ => 2,
        }
    }

    /// The words at which the high, scales and groups planes of a row start, and at which the row ends.
    pub fn planes(self, cols: u32) -> [u32; 4] {
        let blocks = cols / Self::BLOCK;
        let low_bits = [8, 4, 2].into_iter().find(|&low| low <= self.bits).unwrap_or(0);
        let scales = blocks * self.bits;
        let groups = scales + blocks.div_ceil(self.blocks_a_scale_word());
        let end = groups + if self.has_groups() { cols / Self::GROUP } else { 0 };
        // Eight bytes are loaded at once.
        [blocks * low_bits, scales, groups, if self.bits == 8 { end.next_multiple_of(2) } else { end }]
    }

    pub fn row_bytes(self, cols: u32) -> u64 {
        4 * u64::from(self.planes(cols)[3])
    }
}
