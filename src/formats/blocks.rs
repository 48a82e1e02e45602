//! GGUF's quantised tensor types, as files store them.

use half::f16;

/// A type that stores each run of a row's weights as one block of integers and scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockType {
    Q4_0,
    Q5_0,
    Q8_0,
    Q4K,
    Q5K,
    Q6K,
}

impl BlockType {
    pub const ALL: [Self; 6] = [Self::Q8_0, Self::Q4_0, Self::Q5_0, Self::Q4K, Self::Q5K, Self::Q6K];

    /// GGUF's name for the type, the weights in a block, and its bytes.
    fn row(self) -> (&'static str, u32, u32) {
        match self {
            Self::Q4_0 => ("Q4_0", 32, 18),
            Self::Q5_0 => ("Q5_0", 32, 22),
            Self::Q8_0 => ("Q8_0", 32, 34),
            Self::Q4K => ("Q4_K", 256, 144),
            Self::Q5K => ("Q5_K", 256, 176),
            Self::Q6K => ("Q6_K", 256, 210),
        }
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn weights(self) -> u32 {
        self.row().1
    }

    pub fn bytes(self) -> u32 {
        self.row().2
    }

    /// Weight `index` of a block, worked out the slow way, for the reference of the op that packs it.
    pub(super) fn decode(self, block: &[u8], index: usize) -> f64 {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f64();
        let bits = |at: usize, shift: usize, count: u32| f64::from((block[at] >> shift) & ((1 << count) - 1));
        // The K types have eight sub-blocks of 32 weights.
        let (sub, within) = (index / 32, index % 32);
        match self {
            Self::Q8_0 => half(0) * f64::from(block[2 + index].cast_signed()),
            Self::Q4_0 => half(0) * (bits(2 + index % 16, index / 16 * 4, 4) - 8.0),
            Self::Q5_0 => {
                let fifth = bits(2 + index / 8, index % 8, 1);
                half(0) * (bits(6 + index % 16, index / 16 * 4, 4) + 16.0 * fifth - 16.0)
            }
            Self::Q4K | Self::Q5K => {
                // Twelve bytes hold a 6-bit scale and a 6-bit offset for each sub-block.
                let [scale, offset] = [0, 4].map(|which| match sub {
                    0..4 => bits(4 + which + sub, 0, 6),
                    _ => bits(8 + sub, which, 4) + 16.0 * bits(which + sub, 6, 2),
                });
                let low = bits(block.len() - 128 + sub / 2 * 32 + within, sub % 2 * 4, 4);
                let fifth = if self == Self::Q5K { bits(16 + within, sub, 1) } else { 0.0 };
                half(0) * scale * (low + 16.0 * fifth) - half(2) * offset
            }
            Self::Q6K => {
                let low = bits(sub / 4 * 64 + sub % 2 * 32 + within, sub / 2 % 2 * 4, 4);
                let high = bits(128 + sub / 4 * 32 + within, sub % 4 * 2, 2);
                half(208) * f64::from(block[192 + index / 16].cast_signed()) * (low + 16.0 * high - 32.0)
            }
        }
    }
}
