//! Where each tensor of a checkpoint is, whatever the file format.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::file::File;
use crate::base::Result;
use crate::formats::{StoredType, TensorInfo};
use crate::tensor::DType;
use crate::{ensure, error};

/// The tensors of one model, by name. Clones share them.
#[derive(Clone, Default)]
pub struct TensorIndex {
    tensors: Rc<BTreeMap<String, (File, TensorInfo)>>,
    is_gguf: bool,
}

impl TensorIndex {
    pub fn new(tensors: BTreeMap<String, (File, TensorInfo)>) -> Self {
        Self { tensors: Rc::new(tensors), is_gguf: false }
    }

    pub fn of_gguf(tensors: BTreeMap<String, (File, TensorInfo)>) -> Self {
        Self { is_gguf: true, ..Self::new(tensors) }
    }

    /// Whether llama.cpp's conventions hold: no matrix is transposed, and a norm's gain has no offset.
    pub fn is_gguf(&self) -> bool {
        self.is_gguf
    }

    /// The same tensors under the names that `rename` gives them.
    pub fn renamed(&self, rename: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let tensors = self.tensors.iter().map(|(name, tensor)| Ok((rename(name)?, tensor.clone())));
        Ok(Self { tensors: Rc::new(tensors.collect::<Result<_>>()?), ..*self })
    }

    /// The values of a short f32 tensor, if there is one of that name. It is no longer among the tensors afterwards.
    pub async fn take_floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        const MAX: u64 = 4096;
        let Some((file, info)) = Rc::make_mut(&mut self.tensors).remove(name) else { return Ok(None) };
        ensure!(
            info.stored == StoredType::Dense(DType::F32) && info.elements() <= MAX,
            InvalidModel,
            "{}, tensor {name}: expected at most {MAX} of float32, found {:?} of {}",
            file.path(),
            info.shape,
            info.stored
        );
        Ok(Some(file.read(info.bytes).await?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn get(&self, name: &str) -> Result<&(File, TensorInfo)> {
        self.tensors.get(name).ok_or_else(|| {
            let shared = |other: &&str| other.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            let nearest = self.names().max_by_key(shared).map(|other| format!(", such as {other}")).unwrap_or_default();
            error!(InvalidModel, "expected a tensor named {name}, found only {} others{nearest}", self.tensors.len())
        })
    }
}
