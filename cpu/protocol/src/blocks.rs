//! GGUF's quantised tensor types, as files store them.

use half::f16;

/// The sixteen values of IQ4_NL and IQ4_XS, which lie closer together near zero.
pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// A type that stores each run of a row's weights as one block of integers and scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockType {
    Q1_0,
    Q2_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq4Nl,
    Iq4Xs,
}

impl BlockType {
    pub const ALL: [Self; 14] = {
        use BlockType::*;
        [Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2K, Q3K, Q4K, Q5K, Q6K, Iq4Nl, Iq4Xs, Q1_0, Q2_0]
    };

    /// GGUF's name for the type, the weights in a block, and its bytes.
    fn row(self) -> (&'static str, u32, u32) {
        match self {
            Self::Q1_0 => ("Q1_0", 128, 18),
            Self::Q2_0 => ("Q2_0", 64, 18),
            Self::Q4_0 => ("Q4_0", 32, 18),
            Self::Q4_1 => ("Q4_1", 32, 20),
            Self::Q5_0 => ("Q5_0", 32, 22),
            Self::Q5_1 => ("Q5_1", 32, 24),
            Self::Q8_0 => ("Q8_0", 32, 34),
            Self::Q2K => ("Q2_K", 256, 84),
            Self::Q3K => ("Q3_K", 256, 110),
            Self::Q4K => ("Q4_K", 256, 144),
            Self::Q5K => ("Q5_K", 256, 176),
            Self::Q6K => ("Q6_K", 256, 210),
            Self::Iq4Nl => ("IQ4_NL", 32, 18),
            Self::Iq4Xs => ("IQ4_XS", 256, 136),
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
    pub fn decode(self, block: &[u8], index: usize) -> f64 {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f64();
        let bits = |at: usize, shift: usize, count: u32| f64::from((block[at] >> shift) & ((1 << count) - 1));
        // The K types have eight sub-blocks of 32 weights.
        let (sub, within) = (index / 32, index % 32);
        // In 16 bytes from `at`, the first 16 weights have the low nibbles.
        let nibble = |at: usize| bits(at + within % 16, within / 16 * 4, 4);
        let five_bits = |at: usize| nibble(at + 4) + 16.0 * bits(at + index / 8, index % 8, 1);
        let two_bits = |at: usize| bits(at + sub / 4 * 32 + within, sub % 4 * 2, 2);
        let level = |at: usize| f64::from(IQ4_LEVELS[nibble(at) as usize]);
        match self {
            Self::Q1_0 => half(0) * (2.0 * bits(2 + index / 8, index % 8, 1) - 1.0),
            Self::Q2_0 => half(0) * (bits(2 + index / 4, index % 4 * 2, 2) - 1.0),
            Self::Q8_0 => half(0) * f64::from(block[2 + index].cast_signed()),
            Self::Q4_0 => half(0) * (nibble(2) - 8.0),
            Self::Q4_1 => half(0) * nibble(4) + half(2),
            Self::Q5_0 => half(0) * (five_bits(2) - 16.0),
            Self::Q5_1 => half(0) * five_bits(4) + half(2),
            Self::Iq4Nl => half(0) * level(2),
            Self::Iq4Xs => {
                let scale = bits(4 + sub / 2, sub % 2 * 4, 4) + 16.0 * bits(2 + sub / 4, sub % 4 * 2, 2);
                half(0) * (scale - 32.0) * level(8 + 16 * sub)
            }
            Self::Q2K => half(80) * bits(index / 16, 0, 4) * two_bits(16) - half(82) * bits(index / 16, 4, 4),
            Self::Q3K => {
                let run = index / 16;
                let scale = bits(96 + run % 8, run / 8 * 4, 4) + 16.0 * bits(104 + run % 4, run / 4 * 2, 2);
                half(108) * (scale - 32.0) * (two_bits(32) + 4.0 * bits(within, sub, 1) - 4.0)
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
                half(208) * f64::from(block[192 + index / 16].cast_signed()) * (low + 16.0 * two_bits(128) - 32.0)
            }
        }
    }
}
