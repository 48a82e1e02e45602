//! A model declares the weights it needs; they are then measured, allocated and fetched in one go.

mod filters;
mod fp8;
mod host;
mod lora;
mod matrices;
mod transposed;
mod whole;

use std::collections::BTreeMap;
use std::rc::Rc;

use self::lora::Adapting;
pub use self::lora::{Axis, Lora};
use super::packer::{Packer, Quantize};
use super::rows::Rows;
use super::transform::{Map, Transform, Verbatim, Widen};
use super::upload::{self, Piece, Pieces};
use crate::backend::Executor;
use crate::base::ranges::{self, Span};
use crate::base::{Error, Result};
use crate::formats::{StoredType, TensorInfo};
use crate::runtime::{Runtime, Tensor};
use crate::source::{File, Progress, TensorIndex};
use crate::tensor::DType;
use crate::{ensure, error};

/// Declarations check the checkpoint's headers and return tensors that have no memory until [`load`](Self::load).
pub struct WeightLoader {
    runtime: Runtime,
    index: TensorIndex,
    max_part_bytes: u64,
    quantize: Option<Quantize>,
    packer: Rc<Packer>,
    adapting: Adapting,
    /// Each with the name that errors give it.
    targets: Vec<(Tensor, String)>,
    pieces: Pieces,
    /// The elements that are used of each stored tensor.
    used: BTreeMap<String, Vec<Span>>,
}

/// Consecutive elements of a stored tensor.
struct Elements {
    name: String,
    span: Span,
}

impl WeightLoader {
    /// Splits matrices to fit the runtime's device.
    pub fn new(runtime: &Runtime, index: &TensorIndex) -> Result<Self> {
        Ok(Self::with_part_limit(runtime, index, Executor::of(runtime)?.max_tensor_bytes()))
    }

    /// Needs no device until the load, so it can measure a model anywhere.
    pub fn with_part_limit(runtime: &Runtime, index: &TensorIndex, max_part_bytes: u64) -> Self {
        let (runtime, index, packer) = (runtime.clone(), index.clone(), Packer::new(runtime, max_part_bytes));
        let (adapting, targets, pieces, used) = Default::default();
        Self { runtime, index, max_part_bytes, quantize: None, packer, adapting, targets, pieces, used }
    }

    /// Quantises the matrices of floats that are declared from now on, if their rows are whole blocks.
    pub fn quantizing(self, quantize: Option<Quantize>) -> Self {
        Self { quantize, ..self }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.index.contains(name)
    }

    pub fn rows_of(&self, name: &str) -> Option<u64> {
        self.index.get(name).ok()?.1.shape.first().copied()
    }

    pub fn is_gguf(&self) -> bool {
        self.index.is_gguf()
    }

    /// An f32 tensor of shape `[len]`, stored with any shape that has `len` elements.
    pub fn flattened(&mut self, name: &str, len: u32, map: Map) -> Result<Tensor> {
        let info = &self.index.get(name)?.1;
        let shape = &info.shape;
        ensure!(
            info.elements() == u64::from(len),
            InvalidModel,
            "tensor {name}: expected {len} elements, found shape {shape:?}"
        );
        self.declare(&[len], DType::F32, vec![Elements { name: name.into(), span: 0..len.into() }], map)
    }

    /// Stored vectors end to end as one f32 tensor. Their elements count as rows.
    pub fn vectors(&mut self, vectors: &[Rows], map: Map) -> Result<Tensor> {
        let mut contents = Vec::new();
        for Rows { name, total, range } in vectors {
            self.check_shape(name, &[*total])?;
            contents.push(Elements { name: name.clone(), span: range.start.into()..range.end.into() });
        }
        self.declare(&[sum(vectors.iter().map(Rows::count))?], DType::F32, contents, map)
    }

    /// The GPU memory that the declared weights take.
    pub fn gpu_bytes(&self) -> u64 {
        self.targets.iter().map(|(tensor, _)| tensor.byte_length().max(1).next_multiple_of(16)).sum()
    }

    /// The GPU memory that loading them takes.
    pub fn peak_bytes(&self) -> u64 {
        self.gpu_bytes() + self.packer.staging_bytes()
    }

    /// The stored bytes that they are made from.
    pub fn download_bytes(&self) -> u64 {
        upload::download_bytes(&self.pieces)
    }

    /// Reads the stored bytes of the declared weights, for the sake of the download cache.
    pub async fn download(&self, progress: &Progress) -> Result<()> {
        upload::stream(&self.pieces, progress, async |_, _| Ok(()), async { Ok(()) }).await
    }

    /// The stored elements that they are made from, each counted once.
    pub fn parameters(&self) -> u64 {
        self.used.values().map(|spans| ranges::total(&ranges::merge(spans.clone()))).sum()
    }

    /// Gives the declared tensors their memory and contents. Dropping the future closes its connections.
    pub async fn load(&self, progress: &Progress) -> Result<()> {
        let executor = Executor::of(&self.runtime)?;
        let (needed, available) = (self.peak_bytes(), self.runtime.ledger().available());
        let [memory, limit] = self.runtime.ledger().names();
        ensure!(
            needed <= available,
            OutOfMemory,
            "the weights need {needed} bytes of {memory}, but {available} of {limit} are left"
        );
        let named: Vec<_> = self.targets.iter().map(|(tensor, name)| (tensor, name.as_str())).collect();
        executor.allocate(&named).await?;
        let tensors: Vec<_> = self.targets.iter().map(|(tensor, _)| tensor.clone()).collect();
        executor.closed().race(upload::upload(&executor, &self.pieces, &tensors, progress)).await?;
        executor.closed().race(self.packer.finish()).await
    }

    fn check_shape(&self, name: &str, expected: &[u32]) -> Result<&TensorInfo> {
        let info = &self.index.get(name)?.1;
        let found = &info.shape;
        let matches = found.iter().copied().eq(expected.iter().map(|&extent| u64::from(extent)));
        ensure!(matches, InvalidModel, "tensor {name}: expected shape {expected:?}, found {found:?}");
        Ok(info)
    }

    /// A tensor that holds `contents` end to end. `dtype` is their stored type, or f32.
    fn declare(&mut self, shape: &[u32], dtype: DType, contents: Vec<Elements>, map: Map) -> Result<Tensor> {
        let (tensor, target) = (self.runtime.deferred(shape, dtype)?, self.targets.len());
        let (mut pieces, mut to) = (Vec::new(), 0);
        for Elements { name, span } in &contents {
            let (file, info) = self.index.get(name)?;
            let from = float_type(name, info)?;
            let transform: Box<dyn Transform> = if from == dtype && map.is_none() {
                Box::new(Verbatim { to })
            } else {
                Box::new(Widen { from, map, to })
            };
            let bytes = info.bytes.start + span.start * from.size()..info.bytes.start + span.end * from.size();
            pieces.push((file.clone(), Piece { bytes, target, transform }));
            to += ranges::length(span) * dtype.size();
        }
        self.record(&tensor, pieces, contents);
        Ok(tensor)
    }

    /// Adds the next target. It cannot fail, so a refused declaration leaves no piece behind.
    fn record(&mut self, tensor: &Tensor, pieces: Vec<(File, Piece)>, contents: Vec<Elements>) {
        let purpose = contents.first().map_or("weights", |elements| &elements.name).to_owned();
        for (file, piece) in pieces {
            match self.pieces.iter_mut().find(|(known, _)| *known == file) {
                Some((_, pieces)) => pieces.push(piece),
                None => self.pieces.push((file, vec![piece])),
            }
        }
        for Elements { name, span } in contents {
            self.used.entry(name).or_default().push(span);
        }
        self.targets.push((tensor.clone(), purpose));
    }
}

fn float_type(name: &str, info: &TensorInfo) -> Result<DType> {
    match &info.stored {
        StoredType::Dense(dtype @ (DType::Bf16 | DType::F16 | DType::F32)) => Ok(*dtype),
        _ => Err(not_floats(name, info)),
    }
}

fn not_floats(name: &str, info: &TensorInfo) -> Error {
    error!(UnsupportedModel, "tensor {name}: expected bfloat16, float16 or float32, found {}", info.stored)
}

fn sum(mut counts: impl Iterator<Item = u32>) -> Result<u32> {
    counts
        .try_fold(0, u32::checked_add)
        .ok_or_else(|| error!(InvalidModel, "expected fewer than 2^32 rows, found more"))
}

#[cfg(all(test, target_arch = "wasm32"))]
mod tests;
