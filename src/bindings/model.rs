//! Loading a model of any kind, and calling it. Requests and responses cross as JSON text.

use futures::future::ready;
use futures::{FutureExt, TryFutureExt};
use js_sys::{Array, Date, Function, Math, Promise, Uint32Array};
use serde_json::Value;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;

use super::argument::as_integer;
use super::image;
use super::runtime::{RuntimeHandle, stats_of};
use super::source::{Abort, load_request, read_companions, report_phases};
use crate::base::fields::{Options, warn_of_unknown};
use crate::base::js_host::property;
use crate::base::{Error, Result};
use crate::embedding::EmbeddingModel;
use crate::image::ImageModel;
use crate::language::engine::Driver;
use crate::language::{Arrival, Endpoint, LanguageCall, LanguageModel, MAX_PARALLEL, load_grammar_engine};
use crate::runtime::{Runtime, pending};
use crate::serve::{InputLimits, Lease, LoadSettings, ModelKind, Target, Task};
use crate::source::Checkpoint;
use crate::{bail, error};

/// What `onPhase` hears. A download has no kernels.
static PHASES: [&str; 3] = ["files", "weights", "kernels"];

enum LoadedModel {
    Language(LanguageModel<Driver>),
    /// A reranker too.
    Embedding(EmbeddingModel),
    Image(ImageModel),
}

/// What `LocalBackend` of `src/js` wraps. Freeing it disposes the model.
#[wasm_bindgen]
pub struct ModelHandle {
    model: LoadedModel,
    runtime: Runtime,
    /// Whether the runtime is the app's, and not the model's own.
    is_apps: bool,
}

#[wasm_bindgen]
impl RuntimeHandle {
    /// Another handle of the same runtime, for a load to consume.
    pub fn share(&self) -> RuntimeHandle {
        self.clone()
    }
}

/// `kind` is a `ModelKind` of `backend.ts`.
#[wasm_bindgen(js_name = loadModel)]
pub async fn load_model(
    kind: &str,
    source: JsValue,
    options: JsValue,
    runtime: Option<RuntimeHandle>,
) -> Result<ModelHandle> {
    let Some(kind) = ModelKind::ALL.into_iter().find(|known| known.name() == kind) else {
        bail!(Internal, "no kind of model is named {kind}");
    };
    let (mut request, _abort) = load_request(Some(kind.loader()), &source, &options)?;
    request.settings.runtime = runtime.map(|handle| handle.runtime().clone());
    if kind == ModelKind::Language {
        read_language_settings(&mut request.settings, &options)?;
    }
    request.companions = read_companions(&[kind], &options)?;
    report_phases(&mut request, &options, &PHASES)?;
    let build = async |checkpoint: &Checkpoint, lease: Lease, settings: &LoadSettings| {
        let runtime = Runtime::clone(&lease);
        let model = match kind {
            ModelKind::Language => {
                LoadedModel::Language(Box::pin(LanguageModel::load(checkpoint, lease, settings)).await?)
            }
            ModelKind::Embedding | ModelKind::Rerank => {
                LoadedModel::Embedding(Box::pin(EmbeddingModel::load(kind, checkpoint, lease, settings)).await?)
            }
            ModelKind::Image => LoadedModel::Image(Box::pin(ImageModel::load(checkpoint, lease, settings)).await?),
        };
        Ok(ModelHandle { model, runtime, is_apps: settings.runtime.is_some() })
    };
    request.load(kind, build).await
}

fn read_language_settings(settings: &mut LoadSettings, options: &JsValue) -> Result<()> {
    let options = Options::of(options);
    settings.context_length = options.optional("contextLength", "a positive integer", |value| as_integer(&value))?;
    settings.parallel = options.optional("parallel", &format!("an integer from 1 to {MAX_PARALLEL}"), |value| {
        as_integer(&value).filter(|count| (1..=MAX_PARALLEL).contains(count))
    })?;
    settings.speculate = options.optional("speculate", "true or false", |value| value.as_bool())?;
    Ok(())
}

#[wasm_bindgen(js_name = downloadModel)]
pub async fn download_model(source: JsValue, options: JsValue) -> Result<()> {
    let fetch = async |kind, checkpoint: &Checkpoint, settings: &LoadSettings| match kind {
        ModelKind::Language => Box::pin(LanguageModel::download(checkpoint, settings)).await,
        ModelKind::Embedding | ModelKind::Rerank => {
            Box::pin(EmbeddingModel::download(kind, checkpoint, &settings.progress)).await
        }
        ModelKind::Image => Box::pin(ImageModel::download(checkpoint, settings)).await,
    };
    let (mut request, _abort) = load_request(Some("downloadModel"), &source, &options)?;
    request.companions = read_companions(&ModelKind::ALL, &options)?;
    report_phases(&mut request, &options, &PHASES[..2])?;
    request.download(fetch).await
}

#[wasm_bindgen(js_name = inspectModel)]
pub async fn inspect_model(source: JsValue, options: JsValue, runtime: Option<RuntimeHandle>) -> Result<JsValue> {
    let measure = async |kind, checkpoint: &Checkpoint, settings: &LoadSettings, target: &Target| match kind {
        ModelKind::Language => Box::pin(LanguageModel::inspect(checkpoint, settings, target)).await,
        ModelKind::Embedding | ModelKind::Rerank => {
            Box::pin(EmbeddingModel::inspect(kind, checkpoint, settings, target)).await
        }
        ModelKind::Image => Box::pin(ImageModel::inspect(checkpoint, settings, target)).await,
    };
    let (mut request, _abort) = load_request(Some("inspectModel"), &source, &options)?;
    request.settings.runtime = runtime.map(|handle| handle.runtime().clone());
    read_language_settings(&mut request.settings, &options)?;
    request.companions = read_companions(&ModelKind::ALL, &options)?;
    serde_wasm_bindgen::to_value(&request.inspect(measure).await?)
        .map_err(|cause| error!(InvalidModel, "the model is too large to describe: {cause}"))
}

#[wasm_bindgen]
impl ModelHandle {
    /// The `InputLimits` of `backend.ts`.
    pub fn limits(&self) -> Result<JsValue> {
        let limits = match &self.model {
            LoadedModel::Language(model) => model.input_limits(),
            LoadedModel::Embedding(model) => model.input_limits(),
            LoadedModel::Image(_) => InputLimits::default(),
        };
        serde_wasm_bindgen::to_value(&limits).map_err(|cause| error!(Internal, "a model's limits: {cause}"))
    }

    /// Starts one of the `Methods` of `backend.ts`, which lists the input, the events and the result of each.
    ///
    /// What `emit` throws ends the call.
    pub fn call(&self, method: &str, input: &JsValue, emit: Function, signal: &JsValue) -> Result<Promise> {
        let abort = Abort::new(signal)?;
        let body = parse(&property(input, "json").as_string().unwrap_or_default())?;
        let names: Array = property(input, "optionNames").dyn_into().unwrap_or_default();
        warn_of_unknown("a request", names.iter(), &["signal"]);
        let emit = move |event: JsValue| emit.call1(&JsValue::UNDEFINED, &event).map(drop).map_err(Error::foreign);
        let at_once = |result: JsValue| ready(Ok(result)).boxed_local();
        let as_list =
            |ids: Task<Vec<u32>>| ids.map_ok(|ids| Array::from(&Uint32Array::from(&ids[..])).into()).boxed_local();
        let task = match (&self.model, method) {
            (LoadedModel::Language(model), "chat" | "completions" | "responses" | "countTokens") => {
                let accept = emit.clone();
                let call = LanguageCall {
                    endpoint: if method == "completions" { Endpoint::Completions } else { Endpoint::Chat },
                    body,
                    pictures: image::pictures(input),
                    arrival: arrival(),
                    abort: abort.signal().clone(),
                    accepted: Box::new(move || accept(JsValue::NULL)),
                    sink: Box::new(move |chunk| emit(chunk.to_string().into())),
                    load_engine: load_grammar_engine(),
                };
                let no_result = |task: Task<()>| task.map_ok(|()| JsValue::UNDEFINED).boxed_local();
                match method {
                    "countTokens" => model.count_tokens(call)?.map_ok(JsValue::from).boxed_local(),
                    "responses" => no_result(model.submit_response(call)?),
                    _ => no_result(model.submit(call)?),
                }
            }
            (LoadedModel::Language(model), "tokenize") => as_list(model.tokenize(body)?),
            (LoadedModel::Embedding(model), "tokenize") => as_list(model.tokenize(body)?),
            (LoadedModel::Language(model), "detokenize") => at_once(model.detokenize(&body)?.into()),
            (LoadedModel::Language(model), "name") => at_once(model.name().into()),
            (LoadedModel::Embedding(model), "embeddings" | "rerank") => {
                let task =
                    model.submit(body, property(input, "texts").dyn_into().unwrap_or_default(), abort.signal())?;
                async move { emit(task.await?.into()).map(|()| JsValue::UNDEFINED) }.boxed_local()
            }
            (LoadedModel::Embedding(model), "name") => at_once(model.name().into()),
            (LoadedModel::Image(model), "generate") => {
                let call = image::call(body, input, random_word(), emit)?;
                model.submit(call, abort.signal())?.map_ok(image::to_js).boxed_local()
            }
            (_, "stats") => at_once(stats_of(&self.runtime)?),
            _ => bail!(Internal, "this kind of model has no method {method}"),
        };
        let task = pending(Some(&self.runtime).filter(|_| self.is_apps), task);
        Ok(future_to_promise(async move {
            let _listening = abort;
            Ok(task.await?)
        }))
    }
}

pub(super) fn parse(json: &str) -> Result<Value> {
    serde_json::from_str(json).map_err(|cause| error!(InvalidArgument, "expected data that JSON can hold: {cause}"))
}

fn random_word() -> u32 {
    (Math::random() * f64::from(u32::MAX)) as u32
}

pub(super) fn arrival() -> Arrival {
    let now = Date::new_0();
    let seconds = now.get_time() / 1000.0;
    Arrival {
        unix_time: seconds as u64,
        local_time: (seconds - now.get_timezone_offset() * 60.0) as u64,
        entropy: u64::from(random_word()) << 32 | u64::from(random_word()),
    }
}
