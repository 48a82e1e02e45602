//! Files that the user picked.

use std::collections::BTreeMap;

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Blob, FileSystemDirectoryHandle};

use super::chunk::Chunk;
use super::listing::{is_later_shard, is_projector};
use super::{address, directory};
use crate::base::js_host::{describe, warn};
use crate::base::ranges::Span;
use crate::base::sort::{SharedSort, inserted};
use crate::base::{Error, Result, alternatives};
use crate::{ensure, error};

pub enum Local {
    Files { name: String, files: BTreeMap<String, Blob> },
    Directory(FileSystemDirectoryHandle),
}

impl Local {
    /// The paths of a picked folder's files start with the folder's name, which becomes the checkpoint's.
    pub fn of_files(files: Vec<(String, Blob)>) -> Result<Self> {
        ensure!(!files.is_empty(), InvalidArgument, "source: expected the files of a model, found an empty list");
        let top = files[0].0.split_inclusive('/').next().filter(|top| top.ends_with('/'));
        let top = top.filter(|top| files.iter().all(|(path, _)| path.starts_with(top))).unwrap_or("").to_owned();
        let name = top.strip_suffix('/').unwrap_or("local files").into();
        Ok(Self::Files {
            name,
            files: inserted(files.into_iter().map(|(path, blob)| (path[top.len()..].into(), blob))),
        })
    }

    pub fn name(&self) -> String {
        match self {
            Self::Files { name, .. } => name.clone(),
            Self::Directory(handle) => handle.name(),
        }
    }

    /// Of a directory, those of its top level.
    pub async fn paths(&self) -> Result<Vec<String>> {
        match self {
            Self::Files { files, .. } => Ok(files.keys().cloned().collect()),
            Self::Directory(handle) => {
                directory::names(handle).await.map_err(|thrown| unreadable(&self.name(), &thrown))
            }
        }
    }

    /// The first `.gguf` file that is a model, unless there are safetensors to load.
    pub async fn gguf_file(&self) -> Result<Option<String>> {
        let mut names = self.paths().await?;
        let has_safetensors = names.iter().any(|name| name.ends_with(".safetensors"));
        names.retain(|name| !has_safetensors && address::is_gguf(name));
        names.order_by(Ord::cmp);
        let mut models = Vec::new();
        for name in names.iter().filter(|name| !is_later_shard(name)) {
            if !self.is_projector(name).await? {
                models.push(name.as_str());
            }
        }
        if let [first, _, ..] = models[..] {
            warn(&format!(
                "Holdfast loads {first}, the first of several models. To choose, pass one of {}",
                alternatives(models.iter().copied())
            ));
        }
        // The reader says what is wrong with a file that is no model.
        Ok(models.first().map(|&name| name.into()).or(names.first().cloned()))
    }

    pub async fn projectors(&self) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for path in self.paths().await? {
            if address::is_gguf(&path) && self.is_projector(&path).await? {
                found.push(path);
            }
        }
        Ok(found)
    }

    /// The one `.safetensors` file, if there is just one.
    pub async fn only_safetensors(&self) -> Result<Option<String>> {
        let mut names = self.paths().await?;
        names.retain(|name| name.ends_with(".safetensors"));
        Ok(names.pop().filter(|_| names.is_empty()))
    }

    /// Whether a GGUF file is the image encoder that comes beside a language model. Its header says so first thing.
    async fn is_projector(&self, path: &str) -> Result<bool> {
        const CLIP: &[u8] = b"general.architecture\x08\0\0\0\x04\0\0\0\0\0\0\0clip";
        let Some(blob) = self.find(path).await? else { return Ok(false) };
        let start = read(path, &blob, &(0..(blob.size() as u64).min(4096))).await?.bytes.to_vec();
        Ok(is_projector(path) || start.windows(CLIP.len()).any(|bytes| bytes == CLIP))
    }

    pub async fn find(&self, path: &str) -> Result<Option<Blob>> {
        match self {
            Self::Files { files, .. } => Ok(files.get(path).cloned()),
            Self::Directory(handle) => match directory::open(handle, path).await {
                Ok(blob) => Ok(Some(blob)),
                Err(thrown) if directory::is_absent(&thrown) => Ok(None),
                Err(thrown) => Err(unreadable(path, &thrown)),
            },
        }
    }
}

pub async fn read(path: &str, blob: &Blob, span: &Span) -> Result<Chunk> {
    let read =
        async { JsFuture::from(blob.slice_with_f64_and_f64(span.start as f64, span.end as f64)?.array_buffer()).await };
    let buffer = read.await.map_err(|thrown| unreadable(path, &thrown))?;
    let chunk = Chunk::new(span.start, Uint8Array::new(&buffer));
    ensure!(chunk.span == *span, InvalidModel, "{path} is cut off: expected bytes {span:?}, found {:?}", chunk.span);
    Ok(chunk)
}

fn unreadable(path: &str, thrown: &JsValue) -> Error {
    error!(InvalidModel, "cannot read {path}, which may have changed since it was picked: {}", describe(thrown))
}
