//! Weights of fewer than 16 bits: their layout on the device.
//!
//! A row is cut into blocks of 32 weights, and stored as planes of whole words, so that every load is aligned:
//!
//! | Plane | For each | Holds |
//! |---|---|---|
//! | low | 8 weights | Their 8 bytes, or a word with their low 4 bits: byte `i` has weight `i` below weight `i + 4` |
//! | high | block | Bits 4 and 5, in a word for each bit. Neighbouring octets share each nibble of a word |
//! | scales | block | 16 bits, as [`Scales`] says |
//! | groups | 8 blocks | A word, for the scales that need one |

use crate::formats::BlockType;

/// What turns a block's integers into weights. Integers count from the middle of their range, except for `Affine`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scales {
    /// One bf16, which has the range of any weight.
    Bf16,
    F16,
    /// A byte of scale and a byte of offset, each times an f16 of the group.
    Affine,
    /// A signed byte for each 16 weights, times an f16 of the group.
    Halves,
}

/// The layout of a quantised matrix on the device. How a file stores one is a [`BlockType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub bits: u32,
    pub scales: Scales,
}

impl Packing {
    /// Weights that share 16 bits of scale.
    pub const BLOCK: u32 = 32;
    /// Weights that share a word of the last plane.
    const GROUP: u32 = 256;

    pub const Q4: Self = Self { bits: 4, scales: Scales::Bf16 };
    pub const Q6: Self = Self { bits: 6, scales: Scales::Bf16 };
    pub const Q8: Self = Self { bits: 8, scales: Scales::Bf16 };

    /// The packing that holds every value of a file's blocks exactly.
    pub fn keeping(blocks: BlockType) -> Self {
        let (bits, scales) = match blocks {
            BlockType::Q4_0 => (4, Scales::F16),
            BlockType::Q5_0 => (5, Scales::F16),
            BlockType::Q8_0 => (8, Scales::F16),
            BlockType::Q4K => (4, Scales::Affine),
            BlockType::Q5K => (5, Scales::Affine),
            BlockType::Q6K => (6, Scales::Halves),
        };
        Self { bits, scales }
    }

    /// A row's length is a multiple of this.
    pub fn unit(self) -> u32 {
        if matches!(self.scales, Scales::Affine | Scales::Halves) { Self::GROUP } else { Self::BLOCK }
    }

    /// The words at which the high, scales and groups planes of a row start, and at which the row ends.
    pub fn planes(self, cols: u32) -> [u32; 4] {
        let blocks = cols / Self::BLOCK;
        let scales = blocks * self.bits;
        let groups = scales + blocks.div_ceil(2);
        let end = groups + if self.unit() == Self::GROUP { cols / Self::GROUP } else { 0 };
        // Eight bytes are loaded at once.
        if self.bits == 8 {
            [scales, scales, groups, end.next_multiple_of(2)]
        } else {
            [4 * blocks, scales, groups, end]
        }
    }

    pub(super) fn row_bytes(self, cols: u32) -> u64 {
        4 * u64::from(self.planes(cols)[3])
    }
}
