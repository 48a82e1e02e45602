//! What every kind of model shares.

mod lease;
mod queue;

pub use lease::Lease;
pub use queue::{Queue, QueueTicket};
