//! A loaded embedding model. Requests and responses cross as JSON text.

use js_sys::Function;
use wasm_bindgen::prelude::*;

use super::language::{RequestHandle, parse};
use super::runtime::RuntimeHandle;
use super::source::{LoadRequest, quantize_from_js};
use crate::base::{Error, Result, Signal};
use crate::embedding::{EmbeddingModel, EmbeddingOptions, load_embedding_model};
use crate::runtime::{Runtime, pending};
use crate::source::Checkpoint;

/// Freeing it disposes the model.
#[wasm_bindgen]
pub struct EmbeddingHandle(EmbeddingModel, Option<Runtime>);

impl Drop for EmbeddingHandle {
    fn drop(&mut self) {
        self.0.dispose();
    }
}

#[wasm_bindgen]
impl EmbeddingHandle {
    /// Throws if the request is wrong. Otherwise `accepted` is later called, and then `receive` with the response.
    pub fn submit(&self, body: &str, accepted: Function, receive: Function) -> Result<RequestHandle> {
        let abort = Signal::default();
        let response = pending(self.1.as_ref(), self.0.submit(&parse(body)?, abort.clone())?);
        let task = async move {
            accepted.call0(&JsValue::UNDEFINED).map_err(Error::foreign)?;
            receive.call1(&JsValue::UNDEFINED, &response.await?.into()).map(drop).map_err(Error::foreign)
        };
        Ok(RequestHandle::new(abort, task))
    }

    pub fn name(&self) -> String {
        self.0.name().into()
    }
}

#[wasm_bindgen(js_name = loadEmbeddingModel)]
pub async fn load_embedding(
    source: JsValue,
    options: JsValue,
    runtime: Option<RuntimeHandle>,
) -> Result<EmbeddingHandle> {
    let LoadRequest { source, options: source_options, abort, progress } = LoadRequest::from_js(&source, &options)?;
    let runtime = runtime.map(|handle| handle.runtime().clone());
    let options = EmbeddingOptions { runtime: runtime.clone(), quantize: quantize_from_js(&options)? };
    let build = async |checkpoint| Box::pin(load_embedding_model(checkpoint, options.clone(), &progress)).await;
    let load = Checkpoint::load(source, source_options, build);
    let embedder = abort.signal().race(pending(runtime.as_ref(), load)).await?;
    Ok(EmbeddingHandle(embedder, runtime))
}
