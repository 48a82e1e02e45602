//! Runs programs on a device.

pub mod webgpu;
