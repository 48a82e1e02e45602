//! Runs programs on a device. The layers above use the names here, and deal in tensors, never in GPU buffers.

pub mod webgpu;

pub use webgpu::{Commands, Executor, Pace, PacedRun, Plan, Planner, ReadbackRing, run_within};
