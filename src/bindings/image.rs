//! A loaded image model.

use futures::FutureExt;
use js_sys::{Array, Float32Array, Function, Math, Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, future_to_promise};

use super::argument::integer;
use super::language::parse;
use super::runtime::RuntimeHandle;
use super::source::{Abort, LoadRequest, quantize_from_js};
use crate::base::js_host::{describe, object, property};
use crate::base::{Error, Result};
use crate::error;
use crate::image::{Bitmap, Image, ImageCall, ImageModel, Size};
use crate::runtime::{Runtime, pending};
use crate::source::Checkpoint;

/// Freeing it disposes the model.
#[wasm_bindgen]
pub struct ImageHandle(ImageModel, Option<Runtime>);

#[wasm_bindgen(js_name = loadImageModel)]
pub async fn load_image(source: JsValue, options: JsValue, runtime: Option<RuntimeHandle>) -> Result<ImageHandle> {
    let LoadRequest { source, options: source_options, abort, progress } = LoadRequest::from_js(&source, &options)?;
    let (runtime, quantize) = (runtime.map(|handle| handle.runtime().clone()), quantize_from_js(&options)?);
    let build = async |checkpoint| ImageModel::load(&checkpoint, runtime.clone(), quantize, &progress).await;
    let load = pending(runtime.as_ref(), Checkpoint::load(source, source_options, build));
    Ok(ImageHandle(abort.signal().race(load).await?, runtime))
}

#[wasm_bindgen]
impl ImageHandle {
    /// Resolves to `{ width, height, rgba, seed }`. Each of `decoders` gives a promise of `{ width, height, rgba }`.
    pub fn generate(
        &self,
        json: &str,
        decoders: &Array,
        latents: Option<Float32Array>,
        on_step: Function,
        signal: &JsValue,
    ) -> Result<Promise> {
        let abort = Abort::new(signal)?;
        let task = self.0.submit(ImageCall {
            body: parse(json)?,
            references: decoders.iter().map(|decoder| decode(decoder.unchecked_into()).boxed_local()).collect(),
            latents,
            random_seed: (Math::random() * f64::from(u32::MAX)) as u32,
            on_step: Box::new(move |index, total| {
                on_step.call2(&JsValue::UNDEFINED, &index.into(), &total.into()).map(drop).map_err(Error::foreign)
            }),
        })?;
        let task = pending(self.1.as_ref(), task);
        Ok(future_to_promise(async move {
            let Image { size, rgba, seed } = abort.signal().race(task).await?;
            let [width, height, seed] = [size.width.into(), size.height.into(), seed as f64].map(JsValue::from_f64);
            Ok(object(&[("width", &width), ("height", &height), ("rgba", &rgba), ("seed", &seed)]))
        }))
    }
}

async fn decode(decoder: Function) -> Result<Bitmap> {
    let decoding = async { JsFuture::from(Promise::resolve(&decoder.call0(&JsValue::UNDEFINED)?)).await };
    let decoded = decoding.await.map_err(|thrown: JsValue| {
        error!(InvalidArgument, "expected an image that this browser can decode: {}", describe(&thrown))
    })?;
    let side = |name| integer(name, "a number of pixels", &property(&decoded, name));
    let rgba: Uint8Array = property(&decoded, "rgba").unchecked_into();
    Ok(Bitmap { size: Size { width: side("width")?, height: side("height")? }, rgba })
}
