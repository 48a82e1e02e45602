//! What a model computes, with no word of how: a [`Program`] is a list of [`Op`]s on [`View`]s.
//!
//! Each op has a file with its operands, the method of `Program` that checks and records it, and its naive reference
//! in f64. The [`Interpreter`] runs those references; a back end runs the same ops fast, and is tested against it.

mod angles;
mod argmax;
mod attention;
mod batched_matmul;
mod blocks;
mod convolution;
mod delta_net;
mod elementwise;
mod embed;
mod gate;
mod gather;
mod group_norm;
mod heads;
mod interpreter;
mod linear;
mod norm;
mod pack;
mod pairwise;
mod picture;
mod pool;
mod program;
mod recurrent;
mod row_table;
mod sample;
mod short_conv;
mod softmax;
mod strided;
mod view;

pub use angles::AnglesOp;
pub use argmax::ArgmaxOp;
pub use attention::{Attention, AttentionOp, JointAttentionOp, Mask};
pub use batched_matmul::BatchedMatmulOp;
pub use convolution::{PatchesOp, Resample, Window};
pub use delta_net::{DeltaNet, DeltaNetOp};
pub use elementwise::MapOp;
pub use embed::{EmbedOp, Ids};
pub use gate::GateOp;
pub use gather::GatherOp;
pub use group_norm::{GroupNorm, GroupNormOp};
pub use heads::{HeadNorm, Heads, Rotation, SplitHeadsOp};
pub use holdfast_cpu_protocol::{
    Activation, DeltaShape, HeadShape, PAGE_TOKENS, Pairing, Pairwise, Pooling, QueryScaling, REPORT_WORDS, Row,
    SamplerSettings,
};
pub use interpreter::{HostMatrix, Interpreter};
pub use linear::{Linear, LinearOp, MAX_STEP_ROWS, Precision, ProjectHeadsOp};
pub use norm::{Norm, NormOp};
pub use pack::{PackOp, StoredRows};
pub use pairwise::PairwiseOp;
pub use picture::{Picture, RgbaOp};
pub use pool::PoolOp;
pub use program::{Destination, Output, Program, RowOffset, Scratch};
pub use recurrent::RecurrentState;
pub use row_table::{Pages, RowTable};
pub use sample::{Adjustments, SampleOp, Sampler, token_distribution};
pub use short_conv::{ShortConv, ShortConvOp};
pub use softmax::SoftmaxOp;
pub use strided::{MAX_AXES, Strided};
pub use view::{Memory, View};

pub use crate::formats::{Levels, Packing, Scales};
pub use crate::runtime::{Matrix, MatrixPart, WeightFormat};

/// One operation, whose operands have been checked.
///
/// An op states what surrounds it, such as the norm before a matmul and the residual after, so that a back end can
/// fuse them without searching the program for patterns.
#[allow(clippy::large_enum_variant, reason = "a program is short, and lives only until it is lowered")]
pub enum Op {
    Angles(AnglesOp),
    Argmax(ArgmaxOp),
    Attention(AttentionOp),
    BatchedMatmul(BatchedMatmulOp),
    DeltaNet(DeltaNetOp),
    Embed(EmbedOp),
    Gate(GateOp),
    Gather(GatherOp),
    GroupNorm(GroupNormOp),
    JointAttention(JointAttentionOp),
    Linear(LinearOp),
    Map(MapOp),
    Norm(NormOp),
    Pack(PackOp),
    Pairwise(PairwiseOp),
    Patches(PatchesOp),
    Pool(PoolOp),
    ProjectHeads(ProjectHeadsOp),
    Rgba(RgbaOp),
    Sample(SampleOp),
    ShortConv(ShortConvOp),
    Softmax(SoftmaxOp),
    SplitHeads(SplitHeadsOp),
}
