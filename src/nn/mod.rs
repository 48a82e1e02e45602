//! The building blocks that models share.

mod scope;

pub use scope::{Module, Projection, WeightScope};
