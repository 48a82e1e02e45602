//! What the host writes to a device's tables for a step, and what it reads back.

use bytemuck::{Pod, Zeroable};

/// The positions whose keys lie together. It is also the keys in a tile of flash attention.
pub const PAGE_TOKENS: u32 = 64;

/// `row_table.wgsl` reads these fields by their places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Row {
    /// Selects the sequence's page tables and sampler settings.
    pub slot: u32,
    pub position: u32,
    /// An id, or [`FED`](Self::FED).
    pub token: u32,
    /// The row of the RoPE tables.
    pub angles: u32,
    /// How many tokens of the reply come before the one that this row samples.
    pub step: u32,
    pub flags: u32,
}

impl Row {
    pub const WORDS: u32 = size_of::<Self>() as u32 / 4;
    /// Stands for the token that the slot sampled last, which the host need not have read.
    pub const FED: u32 = u32::MAX;
    /// The row only fills its plan. It repeats the last real one and so computes the same, but it changes no state.
    pub const PADDING: u32 = 1;
    /// The row has a mask, which limits what it samples.
    pub const MASKED: u32 = 2;

    /// `rows` with padding up to `count`.
    pub fn padded(rows: &[Self], count: u32) -> Vec<Self> {
        let padding = rows.last().map(|&last| Self { flags: Self::PADDING, ..last });
        rows.iter().copied().chain(padding.into_iter().cycle()).take(count as usize).collect()
    }

    pub fn is_padding(self) -> bool {
        self.flags & Self::PADDING != 0
    }
}

/// The chosen token and 20 alternatives, each a u32 and the bits of its log probability.
pub const REPORT_WORDS: u32 = 2 * 21;
/// Tokens are compared as f32, which holds them exactly below this.
pub const MAX_TOKENS: u32 = (1 << 24) - 1;

/// How a token is chosen. In order: bias, penalties, temperature, top-k, top-p, min-p, draw.
///
/// If a row has a mask that forbids the token so drawn, the same is done among the allowed tokens alone. So a row that
/// ran before its mask was known has the right token whenever the mask turns out to allow it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SamplerSettings {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: u32,
    pub top_p: f32,
    /// How far below the best a score may be, after the temperature: `-ln(min_p)`.
    pub reach: f32,
    pub seed: [u32; 2],
    /// 0 for no log probabilities, and else one more than the number of alternatives.
    pub reports: u32,
    pub repetition_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// Whether the slot's bias and history apply. Otherwise they may hold what an earlier sequence left.
    pub adjusted: u32,
}

impl SamplerSettings {
    pub const WORDS: u32 = size_of::<Self>() as u32 / 4;
}

fn mix(bits: u32) -> u32 {
    let bits = (bits ^ (bits >> 16)).wrapping_mul(0x7feb_352d);
    let bits = (bits ^ (bits >> 15)).wrapping_mul(0x846c_a68b);
    bits ^ (bits >> 16)
}

/// What [`clock_bits`] needs of a seed and a step.
pub fn clock_keys([low, high]: [u32; 2], step: u32) -> [u32; 2] {
    [1, 2].map(|lane| mix(mix(mix(low.wrapping_add(lane)) ^ high).wrapping_add(step.wrapping_mul(0x9e37_79b9))))
}

/// The randomness of a token's clock in a draw. It is a hash, so that every back end draws the same token.
pub fn clock_bits(keys: [u32; 2], token: u32) -> u32 {
    mix(mix(token ^ keys[0]).wrapping_add(keys[1]))
}
