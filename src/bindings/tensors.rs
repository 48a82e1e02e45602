//! Tensors, the tensor cache and an app's kernels.

use js_sys::{Array, Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;

use super::argument::{extents, integers, string, ticket, ticket_number};
use super::runtime::{RuntimeHandle, promise};
use super::source::{absolute_url, load_request};
use crate::base::Result;
use crate::base::js_host::object;
use crate::ensure;
use crate::runtime::{DeviceType, Kernel, Runtime, Tensor, convert_js};
use crate::serve::LoadRequest;
use crate::source::{Checkpoint, SourceOptions};
use crate::tensor::DType;
use crate::weights::fetch_tensor_cache;

#[wasm_bindgen]
impl RuntimeHandle {
    pub fn empty(&self, shape: &Array, dtype: &JsValue, on_gpu: bool) -> Result<f64> {
        let (shape, dtype) = (extents("empty: shape", shape)?, parse_dtype("empty", dtype)?);
        self.produce(|runtime| runtime.empty(&shape, dtype, place(on_gpu)))
    }

    pub fn view(&self, base: f64, shape: &Array, dtype: &JsValue) -> Result<f64> {
        let (base, shape, dtype) = (self.tensor(base)?, extents("view: shape", shape)?, parse_dtype("view", dtype)?);
        self.produce(|runtime| runtime.view(&base, &shape, dtype))
    }

    /// `{ shape, dtype, device }`
    pub fn describe_tensor(&self, tensor: f64) -> Result<JsValue> {
        let tensor = self.tensor(tensor)?;
        let shape: Array = tensor.shape().iter().map(|&extent| JsValue::from(extent)).collect();
        let device = JsValue::from(tensor.device_type() as u32);
        Ok(object(&[("shape", &shape), ("dtype", &tensor.dtype().name().into()), ("device", &device)]))
    }

    pub fn copy_tensor(&self, from: f64, to: f64) -> Result<()> {
        self.runtime().copy(&self.tensor(from)?, &self.tensor(to)?).map_err(|error| error.context("copyFrom"))
    }

    pub fn write_elements(&self, tensor: f64, bytes: &Uint8Array, dtype: &str) -> Result<()> {
        let written = self.runtime().write_elements(&self.tensor(tensor)?, bytes, DType::parse(dtype)?);
        written.map_err(|error| error.context("copyFrom"))
    }

    pub fn write_bytes(&self, tensor: f64, bytes: &Uint8Array) -> Result<()> {
        self.runtime().write_bytes(&self.tensor(tensor)?, bytes).map_err(|error| error.context("copyFromRawBytes"))
    }

    /// A host tensor's elements as bytes of `dtype`.
    pub fn host_elements(&self, tensor: f64, dtype: &str) -> Result<Uint8Array> {
        let tensor = self.tensor(tensor)?;
        convert_js(&self.runtime().host_bytes(&tensor)?, tensor.dtype(), DType::parse(dtype)?)
    }

    /// A promise of any tensor's elements as bytes of `dtype`.
    pub fn read_elements(&self, tensor: f64, dtype: &str) -> Result<Promise> {
        let tensor = self.tensor(tensor)?;
        let (from, to) = (tensor.dtype(), DType::parse(dtype)?);
        let reading = self.runtime().read_bytes(&tensor)?;
        Ok(future_to_promise(async move { Ok(convert_js(&reading.await?, from, to)?.into()) }))
    }

    pub fn cached_tensor(&self, name: &JsValue) -> Result<Option<f64>> {
        let tensor = self.runtime().tensor_cache()?.get(&string("tensorCacheGet: name", name)?);
        tensor.map(|tensor| self.produce(|_| Ok(tensor))).transpose()
    }

    pub fn cache_tensor(&self, name: &JsValue, tensor: f64, replace: bool) -> Result<()> {
        let (name, tensor) = (string("tensorCacheUpdate: name", name)?, self.tensor(tensor)?);
        self.runtime().tensor_cache()?.set(&name, tensor, replace).map_err(|error| error.context("tensorCacheUpdate"))
    }

    pub fn uncache_tensor(&self, name: &JsValue) -> Result<()> {
        self.runtime().tensor_cache()?.remove(&string("tensorCacheRemove: name", name)?);
        Ok(())
    }

    pub fn clear_tensor_cache(&self) -> Result<()> {
        self.runtime().tensor_cache()?.clear();
        Ok(())
    }

    /// `options` has `signal` and `onProgress`.
    pub fn fetch_tensor_cache(&self, url: &JsValue, on_gpu: bool, options: &JsValue) -> Result<Promise> {
        let url = absolute_url("fetchTensorCache: url", &string("fetchTensorCache: url", url)?)?;
        let (LoadRequest { source, settings, .. }, abort) =
            load_request(Some("fetchTensorCache"), &url.into(), options)?;
        let runtime = self.runtime().clone();
        Ok(promise(async move {
            let folder = Checkpoint::open(source, SourceOptions { cache: false, ..SourceOptions::default() }).await?;
            abort.signal().race(fetch_tensor_cache(&runtime, &folder, place(on_gpu), settings.progress)).await
        }))
    }

    /// A promise of a [`KernelHandle`].
    pub fn compile_kernel(&self, name: &JsValue, code: &JsValue, entry_point: &JsValue) -> Result<Promise> {
        let (name, code) = (string("compileKernel: name", name)?, string("compileKernel: code", code)?);
        let entry_point = (!entry_point.is_undefined()).then(|| string("compileKernel: entryPoint", entry_point));
        let (runtime, entry_point) = (self.runtime().clone(), entry_point.transpose()?);
        Ok(future_to_promise(
            async move { Ok(KernelHandle(runtime.compile_kernel(name, code, entry_point).await?).into()) },
        ))
    }

    pub fn launch(&self, kernel: &KernelHandle, tensors: &[f64], workgroups: &Array) -> Result<()> {
        let tensors = tensors.iter().map(|&tensor| self.tensor(tensor)).collect::<Result<Vec<_>>>()?;
        let counts: Vec<u32> = integers("launch: workgroups", "a count from 0 to 65535", workgroups)?;
        let found = counts.len();
        ensure!((1..=3).contains(&found), InvalidArgument, "launch: expected 1 to 3 workgroup counts, found {found}");
        self.runtime().launch(&kernel.0, &tensors, [0, 1, 2].map(|axis| counts.get(axis).copied().unwrap_or(1)))
    }
}

/// What the `Kernel` class of `src/js` wraps.
#[wasm_bindgen]
pub struct KernelHandle(Kernel);

impl RuntimeHandle {
    pub(super) fn tensor(&self, tensor: f64) -> Result<Tensor> {
        self.store().get(ticket(tensor), "a tensor")
    }

    /// Makes a tensor for the current scope. With none open, nothing is made.
    pub(super) fn produce(&self, make: impl FnOnce(&Runtime) -> Result<Tensor>) -> Result<f64> {
        self.store().table()?.current_scope()?;
        self.store().hand_out(make(self.runtime())?).map(ticket_number)
    }
}

pub(super) fn place(on_gpu: bool) -> DeviceType {
    if on_gpu { DeviceType::Gpu } else { DeviceType::Host }
}

pub(super) fn parse_dtype(call: &str, name: &JsValue) -> Result<DType> {
    string("dtype", name).and_then(|name| DType::parse(&name)).map_err(|error| error.context(call))
}
