//! The settings of ops that are plain values.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Activation {
    #[default]
    Identity,
    Silu,
    Gelu,
    GeluTanh,
    Relu,
    /// `factor * x`.
    Scale(f32),
    /// `cap * tanh(x / cap)`.
    SoftCap(f32),
}

impl Activation {
    pub const TANH: Self = Self::SoftCap(1.0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pairwise {
    Add,
    Multiply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pooling {
    First,
    Max,
    Mean,
    /// The sum over the square root of the length.
    RootMean,
    /// Each token counts as much as its place, from 1.
    WeightedMean,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeadShape {
    pub heads: u32,
    pub kv_heads: u32,
    pub head_dim: u32,
}

impl HeadShape {
    pub fn query_cols(self) -> u32 {
        self.heads.saturating_mul(self.head_dim)
    }

    pub fn kv_cols(self) -> u32 {
        self.kv_heads.saturating_mul(self.head_dim)
    }

    /// The usual factor of attention's scores: one over the root of a head's size.
    pub fn default_scale(self) -> f32 {
        (self.head_dim as f32).sqrt().recip()
    }
}

/// Which two dimensions of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pairing {
    /// `i` and `i + n / 2`, as in transformers' Llama.
    Halves,
    /// `2i` and `2i + 1`.
    Neighbours,
}

/// Multiplies the queries at a position by `1 + rate * ln(1 + floor(position / period))`, which keeps attention sharp
/// in long sequences.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QueryScaling {
    pub rate: f32,
    pub period: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeltaShape {
    pub key_heads: u32,
    pub value_heads: u32,
    pub key_dim: u32,
    pub value_dim: u32,
    /// Of the causal convolution that queries, keys and values pass through first.
    pub taps: u32,
    /// Whether value head `j` takes key head `j % key_heads`, as in GGUF. Otherwise neighbours share one.
    pub is_tiled: bool,
}

impl DeltaShape {
    pub const MAX_DIM: u32 = 128;
    pub const MAX_TAPS: u32 = 4;

    pub fn key_cols(self) -> u32 {
        self.key_heads * self.key_dim
    }

    pub fn value_cols(self) -> u32 {
        self.value_heads * self.value_dim
    }

    /// The channels of the convolution: queries, keys and values.
    pub fn conv_cols(self) -> u32 {
        2 * self.key_cols() + self.value_cols()
    }

    /// Of one sequence. Each value head has its matrix and its own past inputs, so that heads can run apart.
    pub fn state_floats(self) -> u32 {
        self.value_heads * (self.key_dim * self.value_dim + Self::MAX_TAPS * (2 * self.key_dim + self.value_dim))
    }

    pub fn is_supported(self) -> bool {
        self.key_heads > 0
            && self.value_heads.is_multiple_of(self.key_heads)
            && self.key_dim.is_multiple_of(4)
            && self.key_dim.max(self.value_dim) <= Self::MAX_DIM
            && self.taps <= Self::MAX_TAPS
    }
}
