//! From a program of kernel launches to a plan that is built once and replayed.

mod assign;
pub mod kernels;
mod pace;
mod plan;
mod planner;

pub use pace::{Pace, PacedRun};
pub use plan::Plan;
pub use planner::Planner;
