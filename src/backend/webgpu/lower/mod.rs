//! From ops to kernel launches. Lowering is a pure function of an op and the capabilities, so it runs natively for
//! any device that can be described.

mod attention;
mod elements;
mod heads;
mod integer;
mod linear;
mod matmul;
mod pack;
mod pictures;
mod recurrent;
mod rows;
mod sample;
mod subgroup_matmul;

pub use integer::lower_probe;
pub use subgroup_matmul::subgroup_matrix_shader;

use super::launch::Launch;
use crate::backend::assign::{Assignment, assign};
use crate::base::Result;
use crate::gpu::Capabilities;
use crate::ops::{LinearOp, Memory, Op, Program, ProjectHeadsOp, Scratch, View};
use crate::tensor::DType;

/// The launches of a program, with its scratch values and those that its kernels need besides.
pub struct Lowered {
    pub launches: Vec<Launch>,
    pub scratch: Scratch,
    capabilities: Capabilities,
}

pub fn lower(program: &Program, capabilities: Capabilities) -> Result<Lowered> {
    let mut lowered = Lowered { launches: Vec::new(), scratch: program.scratch_values().clone(), capabilities };
    program.ops().iter().try_for_each(|op| lowered.op(op))?;
    Ok(lowered)
}

/// Whether fast integer dot products would change how `program` is lowered.
pub fn can_use_integers(program: &Program) -> bool {
    program.ops().iter().any(|op| match op {
        Op::Linear(LinearOp { linear, precision, .. }) | Op::ProjectHeads(ProjectHeadsOp { linear, precision, .. }) => {
            linear.weight.parts.iter().any(|part| precision.allows_integers(part))
        }
        _ => false,
    })
}

impl Lowered {
    pub(in crate::backend) fn assign_scratch(&self) -> Assignment {
        let scratch = |memory: &Memory| if let Memory::Scratch(value) = memory { Some(*value) } else { None };
        let uses: Vec<_> = self.launches.iter().map(|launch| launch.memories().filter_map(scratch).collect()).collect();
        assign(self.scratch.sizes(), &uses)
    }

    /// Appends the launches of `op`. No op's launches depend on the ops before it.
    fn op(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::Angles(op) => self.angles(op),
            Op::Argmax(op) => self.argmax(op),
            Op::Attention(op) => self.attention(op)?,
            Op::BatchedMatmul(op) => self.batched_matmul(op),
            Op::DeltaNet(op) => self.delta_net(op),
            Op::Embed(op) => self.embed(op),
            Op::Gate(op) => self.gate(op),
            Op::Gather(op) => self.gather(op),
            Op::GroupNorm(op) => self.group_norm(op)?,
            Op::JointAttention(op) => self.joint_attention(op)?,
            Op::Linear(op) => self.linear(op)?,
            Op::Map(op) => self.map(op),
            Op::Norm(op) => self.norm(op),
            Op::Pack(op) => self.pack(op),
            Op::Pairwise(op) => self.pairwise(op),
            Op::Patches(op) => self.patches(op)?,
            Op::Pool(op) => self.pool(op),
            Op::ProjectHeads(op) => self.project_heads(op)?,
            Op::Rgba(op) => self.rgba(op)?,
            Op::Sample(op) => self.sample(op)?,
            Op::ShortConv(op) => self.short_conv(op),
            Op::Softmax(op) => self.softmax(op),
            Op::SplitHeads(op) => self.split_heads(op),
        }
        Ok(())
    }

    fn push(&mut self, launch: Launch) {
        self.launches.push(launch);
    }

    /// An f32 matrix that passes from one launch of an op to another.
    fn temporary(&mut self, shape: [u32; 2]) -> Result<View> {
        self.scratch.matrix(DType::F32, shape)
    }

    /// `launch` with a workgroup that suits a reduction of `items`: one thread where barriers are slow.
    fn reducing(&self, launch: Launch, items: u32) -> Launch {
        let threads = if self.capabilities.software { 1 } else { items.min(256).next_power_of_two().max(32) };
        launch.reducing(threads, self.capabilities)
    }
}
