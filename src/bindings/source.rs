//! A `Source` and the options of a load, as JavaScript gives them.

use js_sys::{Array, Function};
use wasm_bindgen::prelude::*;
use web_sys::{AbortSignal, Blob, Request};

use super::runtime::read_memory_budget;
use crate::base::fields::{Options, wrong};
use crate::base::js_host::{MAX_NAME_UNITS, describe, object, property, string_within};
use crate::base::{Error, Result, Signal, package};
use crate::runtime::Backend;
use crate::serve::{LoadRequest, LoadSettings, ModelKind};
use crate::source::{Progress, Scope, Source, SourceOptions, is_url};
use crate::weights::Quantize;
use crate::{bail, ensure, error};

const MAX_FILES: f64 = 100_000.0;

/// `options` may be `undefined`. The request hears of its signal for as long as the [`Abort`] lives. With the name of
/// a `call`, unknown options get a warning.
pub fn load_request(call: Option<&str>, source: &JsValue, options: &JsValue) -> Result<(LoadRequest, Abort)> {
    let valid = options.is_object() || options.is_null_or_undefined();
    ensure!(valid, InvalidArgument, "options: expected an object, found {}", describe(options));
    let options = Options::of(options);
    let callback = options.optional("onProgress", "a function", |value| value.dyn_into::<Function>().ok())?;
    let abort = Abort::new(&options.get("signal").unwrap_or_default())?;
    let request = LoadRequest {
        source: source_from_js("source", source)?,
        companions: Vec::new(),
        source_options: SourceOptions {
            cache: options.flag("cache")?.unwrap_or(true),
            update: options.is_on("update")?,
            revision: options.string("revision")?,
            hub: options.string("hub")?.map(|hub| absolute_url("hub", &hub)).transpose()?,
            token: options.string("token")?,
            scope: Scope::Model,
        },
        abort: abort.signal().clone(),
        settings: LoadSettings {
            quantize: options.choice("quantize", &Quantize::ALL.map(|quantize| (quantize.name(), quantize)))?,
            backend: options.choice("backend", &Backend::NAMED)?.unwrap_or_default(),
            memory_budget: read_memory_budget(&options)?,
            progress: callback.map(progress_from_js).unwrap_or_default(),
            ..LoadSettings::default()
        },
    };
    if let Some(call) = call {
        let of_models = ["runtime", "worker", "contextLength", "parallel", "speculate", "adapter", "onPhase"];
        options.warn_of_unknown(call, &[&of_models, ModelKind::Image.companions()].concat());
    }
    Ok((request, abort))
}

/// Has a request tell the `onPhase` of `options` of these `phases`, the first of which begins now.
pub fn report_phases(request: &mut LoadRequest, options: &JsValue, phases: &'static [&'static str]) -> Result<()> {
    let callback = Options::of(options).optional("onPhase", "a function", |value| value.dyn_into::<Function>().ok())?;
    let Some(callback) = callback else { return Ok(()) };
    request.abort.check()?;
    let on_phase =
        move |name: &str| callback.call1(&JsValue::UNDEFINED, &name.into()).map(drop).map_err(Error::foreign);
    request.settings.progress = request.settings.progress.clone().with_phases(phases, on_phase)?;
    Ok(())
}

/// The further sources that `options` name for a model of one of these `kinds`.
pub fn read_companions(kinds: &[ModelKind], options: &JsValue) -> Result<Vec<(&'static str, Source)>> {
    let options = Options::of(options);
    let given =
        kinds.iter().flat_map(|kind| kind.companions()).filter_map(|&option| Some((option, options.get(option)?)));
    given.map(|(option, source)| Ok((option, source_from_js(option, &source)?))).collect()
}

/// Fires a [`Signal`] with an `AbortSignal`'s reason, for as long as this value lives.
pub struct Abort {
    signal: Signal,
    listening: Option<(AbortSignal, Closure<dyn Fn()>)>,
}

impl Abort {
    /// `value` is an `AbortSignal`, or `undefined` or `null` for one that never fires.
    pub fn new(value: &JsValue) -> Result<Self> {
        let signal = Signal::default();
        if value.is_null_or_undefined() {
            return Ok(Self { signal, listening: None });
        }
        let invalid = || error!(InvalidArgument, "signal: expected an AbortSignal, found {}", describe(value));
        // Not `instanceof`, which fails for a signal from another frame.
        let aborted = property(value, "aborted").as_bool().ok_or_else(invalid)?;
        let source: AbortSignal = value.clone().unchecked_into();
        let fire = {
            let (signal, source) = (signal.clone(), source.clone());
            move || signal.fire(Error::foreign(property(&source, "reason")))
        };
        if aborted {
            fire();
        }
        let listener = Closure::<dyn Fn()>::new(fire);
        source.add_event_listener_with_callback("abort", listener.as_ref().unchecked_ref()).map_err(|_| invalid())?;
        Ok(Self { signal, listening: Some((source, listener)) })
    }

    pub fn signal(&self) -> &Signal {
        &self.signal
    }
}

impl Drop for Abort {
    fn drop(&mut self) {
        if let Some((source, listener)) = &self.listening {
            let _ = source.remove_event_listener_with_callback("abort", listener.as_ref().unchecked_ref());
        }
    }
}

fn progress_from_js(callback: Function) -> Progress {
    Progress::new(move |phase, loaded, total| {
        let (loaded, total) = (JsValue::from(loaded as f64), JsValue::from(total as f64));
        let report = object(&[("phase", &phase.into()), ("loaded", &loaded), ("total", &total)]);
        callback.call1(&JsValue::UNDEFINED, &report).map(drop).map_err(Error::foreign)
    })
}

/// `what` names the argument in errors.
pub fn source_from_js(what: &str, source: &JsValue) -> Result<Source> {
    if let Some(text) = [source.clone(), property(source, "href")].into_iter().find(JsValue::is_string) {
        let text = string_within(&text, MAX_NAME_UNITS).ok_or_else(|| wrong(what, "a shorter address", text))?;
        let text = text.trim();
        if let Some(opened) = package::open_path(what, text)? {
            return source_from_js(what, &opened);
        }
        return Ok(if is_url(text) { Source::Url(absolute_url(what, text)?) } else { Source::Hub(text.into()) });
    }
    if property(source, "getFileHandle").is_function() {
        return Ok(Source::Directory(source.clone().unchecked_into()));
    }
    let source =
        &if property(source, "arrayBuffer").is_function() { Array::of1(source).into() } else { source.clone() };
    if !Array::is_array(source) && !property(source, "item").is_function() {
        bail!(
            InvalidArgument,
            "{what}: expected a hub id, a URL, a file, a list of files or a directory handle, found {}",
            describe(source)
        );
    }
    let count = property(source, "length").as_f64().unwrap_or_default();
    ensure!(count <= MAX_FILES, InvalidArgument, "{what}: expected at most {MAX_FILES} files, found {count}");
    let file = |file: JsValue| {
        let path = ["webkitRelativePath", "name"]
            .into_iter()
            .filter_map(|key| property(&file, key).as_string())
            .find(|path| !path.is_empty());
        match path.filter(|_| property(&file, "arrayBuffer").is_function()) {
            Some(path) => Ok((path, file.unchecked_into::<Blob>())),
            None => Err(error!(InvalidArgument, "{what}: expected a list of files, found {} in it", describe(&file))),
        }
    };
    Array::from(source).iter().map(file).collect::<Result<_>>().map(Source::Files)
}

/// Resolves a URL as `fetch` would, in a page or a worker.
pub fn absolute_url(what: &str, url: &str) -> Result<String> {
    let request = Request::new_with_str(url);
    request
        .map(|request| request.url())
        .map_err(|thrown| error!(InvalidArgument, "{what}: expected a URL: {}", describe(&thrown)))
}
