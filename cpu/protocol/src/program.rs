//! A program whose operands have addresses. Each op means what its namesake in the main crate's `ops` does, and has
//! been checked there.

use serde::{Deserialize, Serialize};

use crate::{Activation, DeltaShape, HeadShape, Packing, Pairing, Pairwise, Pooling, QueryScaling};

#[derive(Serialize, Deserialize)]
pub struct Program {
    pub ops: Vec<Op>,
    /// The end of the last scratch value.
    pub scratch_bytes: u32,
}

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "a program is short, and lives only until it is lowered")]
pub enum Op {
    Attention(Attention),
    DeltaNet(DeltaNet),
    Embed { table: Matrix, ids: Ids, scale: f32, result: Destination },
    Gate { x: View, gates: View, result: Destination },
    Linear(Linear, Destination),
    Map { x: View, activation: Activation, scale: f32, result: Destination },
    Norm { x: View, norm: Norm, factor: Option<View>, result: Destination },
    Pack(Pack),
    Pairwise { kind: Pairwise, x: Walk<2>, y: Walk<2>, result: Destination },
    Pool { x: View, ranges: View, pooling: Pooling, result: Destination },
    ProjectHeads(Linear, Heads),
    Sample(Sample),
    ShortConv { scan: Scan, taps: View, bias: Option<View> },
    SplitHeads(View, Heads),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Element {
    F32,
    F16,
    Bf16,
    /// An i32 or a u32.
    Word,
}

impl Element {
    pub const fn bytes(self) -> usize {
        if matches!(self, Self::F16 | Self::Bf16) { 2 } else { 4 }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct View {
    /// Whether `at` counts from the start of the scratch memory, which each run is given.
    pub in_scratch: bool,
    pub at: u32,
    pub element: Element,
    /// In elements.
    pub stride: u32,
    pub rows: u32,
    pub cols: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Destination {
    pub view: View,
    pub accumulates: bool,
}

/// The elements that lie at wrapping multiples of `strides` from a view's first.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(bound(serialize = "[u32; AXES]: Serialize", deserialize = "[u32; AXES]: Deserialize<'de>"))]
pub struct Walk<const AXES: usize> {
    pub start: View,
    pub strides: [u32; AXES],
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Matrix {
    pub cols: u32,
    pub gated: bool,
    pub parts: Vec<MatrixPart>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MatrixPart {
    pub at: u32,
    pub format: Format,
    pub rows: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Format {
    Dense(Element),
    Packed(Packing),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Norm {
    pub centred: bool,
    pub eps: f32,
    pub gain: Option<View>,
    pub gain_base: f32,
    pub shift: Option<View>,
}

#[derive(Serialize, Deserialize)]
pub struct Linear {
    pub x: View,
    pub weight: Matrix,
    pub norm: Option<Norm>,
    pub bias: Option<View>,
    pub activation: Activation,
    pub scales: Option<View>,
    /// Whether the inputs of packed weights may be rounded to integers.
    pub may_round: bool,
    /// Whether 16-bit float weights and their inputs may be rounded to 16-bit integers.
    pub may_shorten: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RowTable {
    pub view: View,
    pub feed: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pages {
    pub rows: RowTable,
    pub tables: View,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ids {
    Each(View),
    Tokens(RowTable),
    Positions(RowTable),
}

#[derive(Serialize, Deserialize)]
pub struct Heads {
    pub shape: HeadShape,
    pub norm: Option<HeadNorm>,
    pub rotation: Option<Rotation>,
    pub query_scaling: Option<QueryScaling>,
    pub keys_and_values: Option<[View; 2]>,
    pub pages: Option<Pages>,
    pub queries: Destination,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HeadNorm {
    pub gains: View,
    pub eps: f32,
    pub of_values: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rotation {
    pub angles: View,
    pub pairing: Pairing,
    pub side_by_side: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Attention {
    pub shape: HeadShape,
    pub queries: View,
    pub keys: View,
    pub values: View,
    pub scale: f32,
    pub mask: Mask,
    /// `[heads, queries, keys]` of floats that are added to the scores.
    pub biases: Option<Walk<3>>,
    pub result: Destination,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Mask {
    All,
    Causal { window: Option<u32> },
    Paged { pages: Pages, window: Option<u32>, is_chunk: bool },
    Ranges(View),
}

/// The operands that every recurrent op has.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scan {
    pub joint: View,
    pub pool: View,
    pub pages: Pages,
    pub is_chunk: bool,
    pub result: Destination,
}

#[derive(Serialize, Deserialize)]
pub struct DeltaNet {
    pub scan: Scan,
    pub shape: DeltaShape,
    pub taps: View,
    pub rates: View,
    pub step_bias: View,
    pub gains: View,
    pub eps: f32,
}

/// Each number is the address of a tensor.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub logits: View,
    pub rows: RowTable,
    pub settings: u32,
    /// The bias, the history and the masks.
    pub adjustments: Option<[u32; 3]>,
    pub report: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Pack {
    /// The address of the first stored row.
    pub source: u32,
    pub stored: Stored,
    pub count: u32,
    pub cols: u32,
    pub target: MatrixPart,
    pub first_row: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stored {
    Dense(Element),
    /// Those that the target's packing keeps.
    Blocks,
    Fp8,
    Fp8Scales(u32),
}
