//! Where each tensor of a checkpoint is, whatever the file format.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::file::File;
use crate::base::Result;
use crate::error;
use crate::formats::TensorInfo;

/// The tensors of one model, by name. Clones share them.
#[derive(Clone, Default)]
pub struct TensorIndex {
    tensors: Rc<BTreeMap<String, (File, TensorInfo)>>,
    /// Whether every matrix is `[outputs, inputs]`, even those that PyTorch stores transposed.
    pub upright: bool,
}

impl TensorIndex {
    pub fn new(tensors: BTreeMap<String, (File, TensorInfo)>) -> Self {
        Self { tensors: Rc::new(tensors), upright: false }
    }

    /// For a format in which no matrix is transposed.
    pub fn upright(tensors: BTreeMap<String, (File, TensorInfo)>) -> Self {
        Self { upright: true, ..Self::new(tensors) }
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
