//! The device and its loss, buffers, pipelines and command batches. Only this layer names WebGPU types.

mod adapter;
mod batch;
mod buffer;
mod check;
mod device;
mod ledger;
mod pipeline;

pub use adapter::{Capabilities, RawDevice, has_hardware_adapter, offers_integer_dots, request_device};
pub use batch::{Batch, Binding, Dispatch};
pub use buffer::{Buffer, Readback};
pub use check::Check;
pub use device::{Device, Loss};
pub use ledger::Ledger;
pub use pipeline::{Access, Pipeline, Shader};
