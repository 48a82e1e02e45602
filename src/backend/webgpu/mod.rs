//! Runs programs on WebGPU: lowers their ops to WGSL launches, binds those into plans, and paces the submissions.

mod builder;
mod calibrate;
mod compose;
mod launch;
mod lower;
mod operands;
mod pace;
mod plan;
mod replay;
mod scratch;
mod sources;
mod template;

pub(super) use builder::Builder;
pub use launch::{Launch, MAX_STORAGE_BINDINGS, PARAMS_BYTES, Variant};
pub use lower::{Lowered, lower, lower_probe};
pub use pace::{Pace, PacedRun};
pub use plan::Plan;
pub use replay::{Backing, CompiledProgram, Replay};
pub use scratch::ScratchPool;
