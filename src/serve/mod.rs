//! What every kind of model shares: telling its kind, loading it, queueing and aborting its requests, reloading it
//! after the loss of its device, and disposing it.
//!
//! A kind of model brings a [`Session`], which is its weights and plans on one device. A [`Resident`] keeps that on a
//! working device, and a [`Host`] lends the resident to one request at a time.

mod host;
mod info;
mod kind;
mod lease;
mod load;
mod queue;
mod resident;

pub use host::{Host, Task};
pub use info::{InputLimits, ModelInfo, Needs, Target};
pub use kind::ModelKind;
pub use lease::Lease;
pub use load::{Companions, LoadRequest, LoadSettings};
pub use queue::QueueTicket;
pub use resident::{Resident, Session};
