//! Loading models.

use wasm_bindgen::prelude::*;

use super::argument::integer;
use super::language::LanguageHandle;
use super::runtime::RuntimeHandle;
use super::source::{LoadRequest, quantize_from_js};
use crate::base::js_host::property;
use crate::base::{Code, Result};
use crate::embedding::inspect_embedding_model;
use crate::language::load::{LanguageOptions, inspect_language_model, load_language_model};
use crate::runtime::pending;
use crate::source::Checkpoint;
use crate::{error, image};

#[wasm_bindgen]
impl RuntimeHandle {
    /// Another handle of the same runtime, for a load to consume.
    pub fn share(&self) -> RuntimeHandle {
        self.clone()
    }
}

#[wasm_bindgen(js_name = loadLanguageModel)]
pub async fn load_language(
    source: JsValue,
    options: JsValue,
    runtime: Option<RuntimeHandle>,
) -> Result<LanguageHandle> {
    let LoadRequest { source, options: source_options, abort, progress } = LoadRequest::from_js(&source, &options)?;
    let length = Some(property(&options, "contextLength")).filter(|length| !length.is_null_or_undefined());
    let length = length.map(|length| integer("contextLength", "a positive integer", &length)).transpose()?;
    let quantize = quantize_from_js(&options)?;
    let runtime = runtime.map(|handle| handle.runtime().clone());
    let options = LanguageOptions { runtime: runtime.clone(), context_length: length, quantize };
    let build = async |checkpoint| load_language_model(checkpoint, options.clone(), &progress).await;
    let load = Checkpoint::load(source, source_options, build);
    let assistant = abort.signal().race(pending(runtime.as_ref(), load)).await?;
    Ok(LanguageHandle::new(assistant, runtime))
}

#[wasm_bindgen(js_name = inspectModel)]
pub async fn inspect_model(source: JsValue, options: JsValue) -> Result<JsValue> {
    let LoadRequest { source, options: source_options, abort, .. } = LoadRequest::from_js(&source, &options)?;
    let quantize = quantize_from_js(&options)?;
    let read = async |checkpoint: Checkpoint| match inspect_language_model(checkpoint.clone(), quantize).await {
        Err(error) if error.code == Code::UnsupportedModel && checkpoint.gguf_file().is_none() => {
            Box::pin(inspect_embedding_model(&checkpoint, quantize)).await?.ok_or(error)
        }
        Err(_) if image::ImageSpec::is_in(&checkpoint).await => {
            Box::pin(image::ImageSpec::read(&checkpoint, quantize)).await?.describe(checkpoint.is_cached())
        }
        outcome => outcome,
    };
    let info = abort.signal().race(Checkpoint::inspect(source, source_options, read)).await?;
    serde_wasm_bindgen::to_value(&info)
        .map_err(|cause| error!(InvalidModel, "the model is too large to describe: {cause}"))
}
