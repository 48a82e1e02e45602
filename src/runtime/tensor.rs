//! Tensors: the objects that apps, weights and caches all are.

use std::cell::{OnceCell, RefCell};
use std::fmt;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, OptionFuture};
use js_sys::Uint8Array;

use super::Runtime;
use super::matrix::Matrix;
use crate::base::{Code, Error, Result};
use crate::gpu::{Buffer, Check, Device};
use crate::object::{Object, Ref, TensorShape};
use crate::tensor::{DType, zeroed};
use crate::{bail, cpu, ensure, error};

pub type Tensor = Ref<TensorData>;

/// A dense, row-major array.
pub struct TensorData {
    shape: TensorShape,
    _in_shape_count: Rc<()>,
    dtype: DType,
    byte_length: u64,
    whole: bool,
    shared: Rc<Shared>,
}

/// What a tensor and its views have in common.
struct Shared {
    id: u64,
    storage: Storage,
    /// The outcome of the last write, which a synchronous call cannot know. Reading the tensor reports it.
    verdict: RefCell<Option<Check>>,
}

/// Where a tensor's memory is. The numbers are DLPack's device types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceType {
    Host = 1,
    Gpu = 15,
}

/// The memory that a tensor and its views share.
pub enum Storage {
    Host(RefCell<Vec<u8>>),
    /// Empty until the tensor is allocated.
    Gpu(OnceCell<Buffer>),
    /// The same in a runtime on the CPU back end, which takes the GPU's place.
    Cpu(OnceCell<cpu::Buffer>),
    /// Weights that are quantised, or too large for one buffer. The tensor's shape and dtype are those they stand for.
    Packed(Matrix),
    /// No memory: the tensor stands for one of the values of a function that is being recorded.
    Recorded {
        recording: u64,
        value: usize,
    },
}

impl Object for TensorData {
    fn type_key(&self) -> &'static str {
        "ffi.Tensor"
    }
}

impl TensorData {
    pub fn shape(&self) -> &[u32] {
        &self.shape
    }

    /// The tuple from the shape cache, of which the tensor owns a reference.
    pub fn shape_tuple(&self) -> &TensorShape {
        &self.shape
    }

    /// Equal for a tensor and its views. It grows with the heap's handles, and so tells which memory is the newer.
    pub fn storage_id(&self) -> u64 {
        self.shared.id
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn byte_length(&self) -> u64 {
        self.byte_length
    }

    pub fn storage(&self) -> &Storage {
        &self.shared.storage
    }

    pub fn element_count(&self) -> u64 {
        self.byte_length / self.dtype.size()
    }

    pub fn device_type(&self) -> DeviceType {
        if matches!(self.storage(), Storage::Host(_)) { DeviceType::Host } else { DeviceType::Gpu }
    }

    /// False for a view of only the first bytes of its storage.
    pub fn is_whole(&self) -> bool {
        self.whole
    }

    pub(super) fn verdict(&self) -> Option<Check> {
        self.shared.verdict.borrow().clone()
    }

    pub(super) fn set_verdict(&self, verdict: Option<Check>) {
        self.shared.verdict.replace(verdict);
    }

    /// Waits for the late verdicts on the allocation and the contents, as they are at the time of this call.
    pub fn verify(&self) -> impl Future<Output = Result<()>> + use<> {
        let (buffer, verdict) = (self.buffer().ok().cloned(), self.verdict());
        async move {
            if let Some(buffer) = buffer {
                buffer.verify().await?;
            }
            OptionFuture::from(verdict).await.unwrap_or(Ok(()))
        }
    }

    /// The buffer, unless it went with its device.
    pub fn living_buffer(&self) -> Result<&Buffer> {
        let buffer = self.buffer()?;
        buffer.device().closed().check().map_err(|error| match error.code {
            Code::DeviceLost => error.context(format!("a {self} went with its device and cannot come back")),
            _ => error,
        })?;
        Ok(buffer)
    }

    /// Gives a deferred tensor its memory. `purpose` names it in errors.
    pub fn allocate(&self, device: &Device, purpose: &str) -> Result<&Buffer> {
        if let Storage::Gpu(cell) = self.storage()
            && cell.get().is_none()
        {
            let buffer = Buffer::storage(device, self.byte_length, purpose)?;
            return Ok(cell.get_or_init(|| buffer));
        }
        self.buffer()
    }

    pub fn allocate_on_cpu(&self, device: &cpu::Device, purpose: &str) -> Result<()> {
        if let Storage::Cpu(cell) = self.storage()
            && cell.get().is_none()
        {
            _ = cell.set(cpu::Buffer::new(device, self.byte_length, purpose)?);
        }
        Ok(())
    }

    /// Queues a write at byte `offset` of a device's tensor, which precedes every later submission. Both the offset and
    /// the length are multiples of 4.
    pub fn write(&self, offset: u64, values: &[impl bytemuck::Pod]) -> Result<()> {
        self.write_bytes(offset, bytemuck::cast_slice(values))
    }

    fn write_bytes(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        match self.cpu_buffer() {
            Some(buffer) => buffer.write(offset, bytes),
            None => self.buffer()?.write(offset, bytes),
        }
    }

    /// As [`write`](Self::write), for bytes that never enter wasm memory. Zeros fill the last word.
    pub fn write_js(&self, offset: u64, bytes: &Uint8Array) -> Result<()> {
        if let Some(buffer) = self.cpu_buffer() {
            return buffer.write_js(offset, bytes);
        }
        let whole_words = bytes.length() & !3;
        if whole_words == bytes.length() {
            return self.buffer()?.write_js(offset, bytes);
        }
        self.buffer()?.write_js(offset, &bytes.subarray(0, whole_words))?;
        let mut tail = bytes.subarray(whole_words, bytes.length()).to_vec();
        tail.resize(4, 0);
        self.write(offset + u64::from(whole_words), &tail)
    }

    /// The first `bytes` of a device's tensor, after the work that is submitted at the time of this call.
    pub fn read(&self, bytes: u64) -> Result<LocalBoxFuture<'static, Result<Uint8Array>>> {
        Ok(match self.cpu_buffer() {
            Some(buffer) => buffer.read(bytes)?.boxed_local(),
            None => self.buffer()?.read(0, bytes).boxed_local(),
        })
    }

    /// As [`buffer`](Self::buffer), of a tensor that has memory on the CPU back end.
    pub fn cpu_buffer(&self) -> Option<&cpu::Buffer> {
        let Storage::Cpu(cell) = self.storage() else { return None };
        cell.get()
    }

    /// For this layer and the back end alone.
    pub fn buffer(&self) -> Result<&Buffer> {
        match self.storage() {
            Storage::Gpu(cell) => cell.get().ok_or_else(|| error!(Internal, "a {self} was used before it had memory")),
            Storage::Cpu(_) => bail!(Internal, "a {self} has no memory on a GPU"),
            Storage::Host(_) => bail!(InvalidArgument, "expected a tensor on the GPU, found one on the host"),
            Storage::Packed(_) => Err(Self::packed_error()),
            Storage::Recorded { .. } => bail!(
                InvalidArgument,
                "expected a tensor with contents, found one that only stands for a value inside a captured function"
            ),
        }
    }

    /// For any use of packed weights but the two that they have.
    pub fn packed_error() -> Error {
        error!(InvalidArgument, "expected a dense tensor, found packed weights, which only linear and embedding take")
    }
}

impl fmt::Display for TensorData {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} tensor of shape {:?}", self.dtype, self.shape())
    }
}

impl Runtime {
    /// A zeroed tensor for an app.
    pub fn empty(&self, shape: &[u32], dtype: DType, place: DeviceType) -> Result<Tensor> {
        self.disposed().check()?;
        if place == DeviceType::Gpu {
            ensure!(dtype != DType::F64, InvalidArgument, "expected a dtype that WebGPU has, found float64");
            return self.zeros(shape, dtype, &format!("a {dtype} tensor of shape {shape:?}"));
        }
        self.tensor(shape, dtype, Storage::Host(RefCell::new(zeroed(dtype.byte_length(shape)?)?)))
    }

    /// The first bytes of `base` under another shape and dtype. The view keeps the storage alive, not `base`.
    pub fn view(&self, base: &Tensor, shape: &[u32], dtype: DType) -> Result<Tensor> {
        let byte_length = dtype.byte_length(shape).unwrap_or(u64::MAX);
        ensure!(
            byte_length <= base.byte_length,
            ShapeMismatch,
            "view: expected at most the {} bytes of a {}, found {dtype} of shape {shape:?}",
            base.byte_length,
            **base
        );
        if base.device_type() == DeviceType::Gpu {
            ensure!(dtype != DType::F64, InvalidArgument, "view: expected a dtype that WebGPU has, found float64");
            if !matches!(base.storage(), Storage::Recorded { .. }) {
                base.living_buffer()?;
            }
        }
        let (whole, shared) = (base.whole && byte_length == base.byte_length, base.shared.clone());
        self.tensor_on(shared, shape, dtype, whole)
    }

    /// Every tensor but a view is made here.
    pub fn tensor(&self, shape: &[u32], dtype: DType, storage: Storage) -> Result<Tensor> {
        let shared = Rc::new(Shared { id: self.heap().new_handle(), storage, verdict: RefCell::default() });
        self.tensor_on(shared, shape, dtype, true)
    }

    fn tensor_on(&self, shared: Rc<Shared>, shape: &[u32], dtype: DType, whole: bool) -> Result<Tensor> {
        let (byte_length, shape) = (dtype.byte_length(shape)?, self.store().tensor_shape(shape));
        Ok(self.heap().alloc(TensorData {
            _in_shape_count: shape.count_tensor(),
            shape,
            dtype,
            byte_length,
            whole,
            shared,
        }))
    }

    /// A device's tensor with no memory yet, so that a model can be laid out and measured before it is paid for.
    pub fn deferred(&self, shape: &[u32], dtype: DType) -> Result<Tensor> {
        let storage = if self.cpu().is_some() { Storage::Cpu(OnceCell::new()) } else { Storage::Gpu(OnceCell::new()) };
        self.tensor(shape, dtype, storage)
    }

    /// A zeroed tensor on the device. `purpose` names it in errors.
    pub fn zeros(&self, shape: &[u32], dtype: DType, purpose: &str) -> Result<Tensor> {
        let tensor = self.deferred(shape, dtype)?;
        match self.cpu() {
            Some(device) => tensor.allocate_on_cpu(device, purpose)?,
            None => drop(tensor.allocate(&self.device()?, purpose)?),
        }
        Ok(tensor)
    }
}
