//! What both the main module and the CPU's module know: a program as the one sends it to the other, and the layouts of
//! weights and tables in a device's memory.

mod blocks;
mod packing;
mod program;
mod settings;
mod tables;
pub mod tiles;

pub use blocks::*;
pub use packing::*;
pub use program::*;
pub use settings::*;
pub use tables::*;
