//! Which kind of device a new runtime gets.

use wasm_bindgen::JsCast;

use super::{Runtime, RuntimeOptions};
use crate::base::{Result, package};
use crate::gpu::has_hardware_adapter;

/// The `backend` option.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    #[default]
    WebGpu,
    Cpu,
    Auto,
}

impl Backend {
    pub const NAMED: [(&str, Self); 3] = [("webgpu", Self::WebGpu), ("cpu", Self::Cpu), ("auto", Self::Auto)];

    /// Whether this comes to the CPU here. A software adapter would be many times slower than that.
    pub async fn is_cpu(self) -> bool {
        self == Self::Cpu || (self == Self::Auto && !has_hardware_adapter().await)
    }
}

impl Runtime {
    /// A runtime on a new instance of the CPU's module.
    pub async fn with_new_cpu(options: RuntimeOptions) -> Result<Self> {
        Ok(Self::on_cpu(package::start_cpu().await?.unchecked_into(), options))
    }
}
