//! Runs programs on a device, be it a GPU or the CPU. The layers above use the names here, and deal in tensors, never
//! in buffers.

mod assign;
mod cpu;
mod executor;
mod footprint;
mod planner;
mod ring;
pub mod webgpu;

pub use executor::{Commands, Executor, PacedRun};
pub use footprint::Footprint;
pub use planner::{Plan, Planner};
pub use ring::ReadbackRing;
pub use webgpu::{Backing, CompiledProgram, Pace, Replay, ScratchPool};
