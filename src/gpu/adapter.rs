//! Asking the browser for a device, and reading what it can do.

use js_sys::{Array, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Gpu, GpuAdapter, GpuDevice};

use crate::base::Result;
use crate::base::js_host::{describe, object, property};
use crate::{ensure, error};

/// A `GPUDevice`, for the layers that only pass one on.
pub type RawDevice = GpuDevice;

const SUBGROUPS: &str = "subgroups";
const F16: &str = "shader-f16";
const SUBGROUP_MATRICES: &str = "chromium-experimental-subgroup-matrix";
const RAISED_LIMITS: [&str; 3] = ["maxBufferSize", "maxStorageBufferBindingSize", "maxComputeWorkgroupStorageSize"];

/// What kernels are chosen by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The least and the greatest subgroup size, when subgroups are offered.
    pub subgroups: Option<(u32, u32)>,
    /// Whether 16 x 16 x 16 subgroup matrices with f16 inputs and f32 results are offered.
    pub subgroup_matrices: bool,
    /// Whether `dot4I8Packed` has been timed, and found faster than floats.
    pub integer_dots: bool,
    /// Whether the adapter runs on the CPU, where barriers are dear.
    pub software: bool,
    /// The largest storage buffer that can be bound whole.
    pub max_binding_bytes: u64,
    pub workgroup_bytes: u32,
}

impl Capabilities {
    /// What every WebGPU device has.
    pub const BASELINE: Self = Self {
        subgroups: None,
        subgroup_matrices: false,
        integer_dots: false,
        software: false,
        max_binding_bytes: 128 << 20,
        workgroup_bytes: 16384,
    };

    pub(super) fn of(device: &GpuDevice) -> Self {
        let (features, limits, info) = (device.features(), device.limits(), property(device, "adapterInfo"));
        let number = |key| property(&info, key).as_f64().map(|size| size as u32);
        let sizes = (number("subgroupMinSize").unwrap_or(4), number("subgroupMaxSize").unwrap_or(128));
        // Byte offsets in kernels have 32 bits, and some drivers treat them as signed.
        let max_binding = limits.max_storage_buffer_binding_size().min(limits.max_buffer_size()).min(i32::MAX.into());
        // The kernels number their subgroups with this built-in value, which came to WGSL after the feature.
        let has_subgroups = features.has(SUBGROUPS) && wgsl_has("subgroup_id");
        Self {
            subgroups: has_subgroups.then_some(sizes),
            subgroup_matrices: has_subgroups
                && [SUBGROUP_MATRICES, F16].iter().all(|name| features.has(name))
                && offers_f16_tiles(&info),
            integer_dots: false,
            software: property(&info, "isFallbackAdapter").is_truthy(),
            max_binding_bytes: max_binding as u64 & !15,
            workgroup_bytes: limits.max_compute_workgroup_storage_size(),
        }
    }
}

fn wgsl_has(feature: &str) -> bool {
    let language = property(&property(&property(&js_sys::global(), "navigator"), "gpu"), "wgslLanguageFeatures");
    language.is_object() && Array::from(&language).includes(&feature.into(), 0)
}

/// Whether shaders may call `dot4I8Packed`, which says nothing of its speed.
pub fn offers_integer_dots() -> bool {
    wgsl_has("packed_4x8_integer_dot_product")
}

fn offers_f16_tiles(info: &JsValue) -> bool {
    let configs = property(info, "subgroupMatrixConfigs");
    configs.is_object()
        && Array::from(&configs).iter().any(|config| {
            property(&config, "componentType") == "f16"
                && property(&config, "resultComponentType") == "f32"
                && ["M", "N", "K"].iter().all(|side| property(&config, side) == 16)
        })
}

/// The adapter as an error message names it.
pub(super) fn adapter_name(device: &GpuDevice) -> String {
    let info = property(device, "adapterInfo");
    let parts = ["vendor", "architecture", "device", "description"].map(|key| property(&info, key).as_string());
    let name = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
    if name.is_empty() { "an unnamed adapter".into() } else { name }
}

async fn fastest_adapter() -> Result<GpuAdapter> {
    let gpu = property(&property(&js_sys::global(), "navigator"), "gpu");
    ensure!(
        gpu.is_object(),
        WebGpuUnavailable,
        "expected WebGPU, found no navigator.gpu: use a browser that has it, on https or localhost"
    );
    let options = object(&[("powerPreference", &"high-performance".into())]);
    let adapter = granted(gpu.unchecked_into::<Gpu>().request_adapter_with_options(&options).unchecked_into()).await?;
    ensure!(
        adapter.is_object(),
        WebGpuUnavailable,
        "expected a WebGPU adapter, found none: the GPU may be blocklisted or hardware acceleration turned off"
    );
    Ok(adapter.unchecked_into())
}

pub async fn has_hardware_adapter() -> bool {
    // Older browsers say it of the adapter itself.
    let is_software = |of: &JsValue| property(of, "isFallbackAdapter").is_truthy();
    fastest_adapter().await.is_ok_and(|adapter| !is_software(&adapter) && !is_software(&property(&adapter, "info")))
}

/// A new device on the fastest adapter, with every feature and limit that a kernel can use.
pub async fn request_device() -> Result<RawDevice> {
    let adapter = fastest_adapter().await?;
    let offered = adapter.features();
    let features: Array =
        [SUBGROUPS, F16, SUBGROUP_MATRICES].into_iter().filter(|f| offered.has(f)).map(JsValue::from).collect();
    let limits = RAISED_LIMITS.map(|name| (name, property(&adapter.limits(), name)));
    let limits: JsValue = object(&limits.each_ref().map(|(name, value)| (*name, value)));
    let descriptor = object(&[("requiredFeatures", &features), ("requiredLimits", &limits)]);
    Ok(granted(adapter.request_device_with_descriptor(&descriptor).unchecked_into()).await?.unchecked_into())
}

async fn granted(request: Promise) -> Result<JsValue> {
    JsFuture::from(request)
        .await
        .map_err(|e| error!(WebGpuUnavailable, "the browser refused a device: {}", describe(&e)))
}
