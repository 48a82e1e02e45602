//! Weights of fewer than 16 bits: their layout on the GPU, and the kernel that writes it.
//!
//! A row is cut into blocks of 32 weights, and stored as planes of whole words, so that every load is aligned:
//!
//! | Plane | For each | Holds |
//! |---|---|---|
//! | low | 8 weights | Their 8 bytes, or a word with their low 4 bits: byte `i` has weight `i` below weight `i + 4` |
//! | high | block | Bits 4 and 5, in a word for each bit. Neighbouring octets share each nibble of a word |
//! | scales | block | 16 bits, as [`Scales`] says |
//! | groups | 8 blocks | A word, for the scales that need one |

use super::launch::{Launch, kernel};
use super::matrix::{MatrixPart, WeightFormat};
use super::program::Program;
use super::view::Memory;
use crate::base::Result;
use crate::runtime::Tensor;
use crate::{bail, ensure};

/// Weights that share 16 bits of scale.
const BLOCK: u32 = 32;
/// Weights that share a word of the last plane.
const GROUP: u32 = 256;

/// What turns a block's integers into weights. Integers count from the middle of their range, except for `Affine`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scales {
    /// One bf16, which has the range of any weight.
    Bf16,
    F16,
    /// A byte of scale and a byte of offset, each times an f16 of the group.
    Affine,
    /// A signed byte for each 16 weights, times an f16 of the group.
    Halves,
}

/// A quantised format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    bits: u32,
    scales: Scales,
}

impl Packing {
    pub const Q4: Self = Self { bits: 4, scales: Scales::Bf16 };
    pub const Q6: Self = Self { bits: 6, scales: Scales::Bf16 };
    pub const Q8: Self = Self { bits: 8, scales: Scales::Bf16 };

    // GGUF's types. They keep every value, in this module's layout.
    pub const Q4_0: Self = Self { bits: 4, scales: Scales::F16 };
    pub const Q5_0: Self = Self { bits: 5, scales: Scales::F16 };
    pub const Q8_0: Self = Self { bits: 8, scales: Scales::F16 };
    pub const Q4_K: Self = Self { bits: 4, scales: Scales::Affine };
    pub const Q5_K: Self = Self { bits: 5, scales: Scales::Affine };
    pub const Q6_K: Self = Self { bits: 6, scales: Scales::Halves };

    /// A row's length is a multiple of this.
    pub fn unit(self) -> u32 {
        if matches!(self.scales, Scales::Affine | Scales::Halves) { GROUP } else { BLOCK }
    }

    /// The bytes in which a file holds [`unit`](Self::unit) weights.
    pub fn stored_unit_bytes(self) -> u32 {
        let scale_bytes = match self.scales {
            Scales::Bf16 | Scales::F16 => 2,
            Scales::Affine => 16,
            Scales::Halves => 18,
        };
        self.unit() * self.bits / 8 + scale_bytes
    }

    /// The words at which the high, scales and groups planes of a row start, and at which the row ends.
    fn planes(self, cols: u32) -> [u32; 4] {
        let blocks = cols / BLOCK;
        let scales = blocks * self.bits;
        let groups = scales + blocks.div_ceil(2);
        let end = groups + if self.unit() == GROUP { cols / GROUP } else { 0 };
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

    /// For `#include packed`.
    pub(super) fn decoding(self, launch: Launch, cols: u32) -> Launch {
        let planes = ["HIGH_AT", "SCALES_AT", "GROUPS_AT", "ROW_WORDS"].into_iter().zip(self.planes(cols));
        planes.fold(self.flags(launch), |launch, (name, word)| launch.constant(name, word))
    }

    fn flags(self, launch: Launch) -> Launch {
        (launch.constant("BITS", self.bits))
            .flag("BYTES", self.bits == 8)
            .flag("HIGH_BITS", matches!(self.bits, 5 | 6))
            .flag("F16_SCALES", self.scales == Scales::F16)
            .flag("OFFSETS", self.scales == Scales::Affine)
            .flag("HALVES", self.scales == Scales::Halves)
    }
}

/// Consecutive rows as a file holds them, and their place in a packed matrix.
#[derive(Clone)]
pub struct StoredRows {
    /// Floats, which are quantised, or GGUF's blocks of the target's type, which are rearranged.
    pub format: WeightFormat,
    /// Where they start in the source, in bytes.
    pub offset: u32,
    pub count: u32,
    pub cols: u32,
    pub target: MatrixPart,
    pub first_row: u32,
}

impl Program {
    /// Writes rows of a packed matrix, which must still be zero.
    pub fn pack(&mut self, source: &Tensor, rows: &StoredRows) -> Result<()> {
        let StoredRows { format, offset, count, cols, ref target, first_row } = *rows;
        let WeightFormat::Packed(packing) = target.format else {
            bail!(Internal, "pack: expected a packed matrix, found {:?}", target.format);
        };
        let rearranges = matches!(format, WeightFormat::Packed(_));
        let end = u64::from(offset) + u64::from(count) * format.stored_row_bytes(cols);
        ensure!(
            (if packing.scales == Scales::Bf16 { !rearranges } else { format == target.format })
                && cols.is_multiple_of(packing.unit())
                && offset.is_multiple_of(4)
                && end <= source.byte_length()
                && first_row.checked_add(count).is_some_and(|end| end <= target.rows),
            Internal,
            "pack: {count} rows of {cols} weights in {format:?} do not fit {} rows of {packing:?}",
            target.rows
        );
        let planes = ["high_at", "scales_at", "groups_at", "row_words"].into_iter().zip(packing.planes(cols));
        let launch = (packing.flags(Launch::new(kernel!("pack"))))
            .flag(format.flag(), true)
            .constant("UNIT_BYTES", packing.stored_unit_bytes())
            .bind("source", Memory::Tensor(source.clone()))
            .bind("weights", Memory::Tensor(target.tensor.clone()))
            .param("offset", offset)
            .param("first_row", first_row)
            .param("rows", count)
            .param("blocks", cols / BLOCK)
            .threads(count * (cols / BLOCK));
        self.push(planes.fold(launch, |launch, (name, word)| launch.param(name, word)))
    }
}
