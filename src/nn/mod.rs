//! The building blocks that models share.

mod attention;
mod mlp;
mod projection;
mod rope;
mod scope;

pub use attention::{AttentionContext, Placement, SelfAttention};
pub use mlp::Mlp;
pub use projection::Projection;
pub use rope::Rope;
pub use scope::{ALIGN, Module, WeightScope};
