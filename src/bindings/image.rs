//! The parts of an image model's calls that JSON cannot hold.

use futures::FutureExt;
use js_sys::{Array, Function, Promise, Uint8Array};
use serde_json::Value;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use super::argument::integer;
use crate::base::Result;
use crate::base::fields::Options;
use crate::base::js_host::{describe, object, property};
use crate::error;
use crate::image::{Image, ImageCall};
use crate::media::{Bitmap, Size};

/// `input` has `latents`, and `decoders`: for each reference, a function that promises `{ width, height, rgba }`.
pub fn call(
    body: Value,
    input: &JsValue,
    random_seed: u32,
    emit: impl Fn(JsValue) -> Result<()> + 'static,
) -> ImageCall {
    let decoders: Array = property(input, "decoders").unchecked_into();
    ImageCall {
        body,
        references: decoders.iter().map(|decoder| decode(decoder.unchecked_into()).boxed_local()).collect(),
        latents: Options::of(input).get("latents").map(JsCast::unchecked_into),
        random_seed,
        on_step: Box::new(move |index, total| emit(object(&[("index", &index.into()), ("total", &total.into())]))),
    }
}

/// `{ width, height, rgba, seed }`
pub fn to_js(Image { size, rgba, seed }: Image) -> JsValue {
    let [width, height, seed] = [size.width.into(), size.height.into(), seed as f64].map(JsValue::from_f64);
    object(&[("width", &width), ("height", &height), ("rgba", &rgba), ("seed", &seed)])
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
