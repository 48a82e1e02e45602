//! Runs programs on WebGPU: lowers their ops to WGSL launches, binds those into plans, and paces the submissions.

mod assign;
mod calibrate;
mod compose;
mod executor;
mod launch;
mod lower;
mod operands;
mod pace;
mod plan;
mod planner;
mod replay;
mod ring;
mod scratch;
mod sources;
mod template;

pub use executor::{Commands, Executor};
pub use launch::{Launch, MAX_STORAGE_BINDINGS, PARAMS_BYTES, Variant};
pub use lower::{Lowered, lower, lower_probe};
pub use pace::{Pace, PacedRun};
pub use plan::Plan;
pub use planner::Planner;
pub use replay::{Backing, CompiledProgram, Replay};
pub use ring::ReadbackRing;
pub use scratch::ScratchPool;
