//! One HTTP request for a range of bytes.

use std::cell::Cell;
use std::pin::pin;

use futures::future::{Either, select};
use js_sys::{Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::AbortController;

use crate::base::bytes;
use crate::base::js_host::{describe, object, property, sleep};
use crate::base::package::EndOnTrap;
use crate::base::ranges::{self, Span};
use crate::base::{Error, Result};
use crate::error;

/// A connection that is silent for this long has stalled.
const STALL_SECONDS: f64 = 20.0;
/// The most that one read of a body gives.
const READ_BYTES: u64 = 2 << 20;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(catch)]
    fn fetch(url: &str, init: &JsValue) -> Result<Promise, JsValue>;

    type BodyStream;
    #[wasm_bindgen(method, catch, js_name = getReader)]
    fn get_reader(this: &BodyStream, options: &JsValue) -> Result<BodyReader, JsValue>;

    /// A reader of either mode. The default one ignores `into`.
    type BodyReader;
    #[wasm_bindgen(method)]
    fn read(this: &BodyReader, into: Option<Uint8Array>) -> Promise;
}

/// What a request asks for.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// It is not empty.
    Range(&'a Span),
    Whole,
    Headers,
}

/// Closes its connection when dropped.
struct Connection {
    controller: AbortController,
    _on_trap: EndOnTrap,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.controller.abort();
    }
}

/// A response whose body is still to be read. Dropping it, or the future that makes it, closes the connection.
pub struct RangeResponse {
    response: web_sys::Response,
    reader: Option<BodyReader>,
    /// The memory that each read fills again, where the body allows that. It loads a third faster than new memory.
    room: Cell<Option<Uint8Array>>,
    _connection: Connection,
}

impl RangeResponse {
    pub async fn fetch(url: &str, wanted: Wanted<'_>, token: Option<&str>, on_hub: bool) -> Result<Self> {
        let span = if let Wanted::Range(span) = wanted { Some(span) } else { None };
        let controller = AbortController::new().map_err(failure)?;
        let connection = Connection { _on_trap: EndOnTrap::new(&controller, "abort"), controller };
        let range = span.map(|span| ("Range", JsValue::from(format!("bytes={}-{}", span.start, span.end - 1))));
        // The browser removes this header when a redirect leaves the origin.
        let authorization = token.map(|token| ("Authorization", JsValue::from(format!("Bearer {token}"))));
        let headers: Vec<_> = range.iter().chain(&authorization).map(|(name, value)| (*name, value)).collect();
        let init = object(&[
            ("method", &if matches!(wanted, Wanted::Headers) { "HEAD" } else { "GET" }.into()),
            ("headers", &object(&headers)),
            // The browser's cache would store the bytes a second time and take requests for one URL in turn.
            ("cache", &"no-store".into()),
            // The hub answers 404 to pages on some hosts, such as workers.dev. Other servers may want to know the page.
            ("referrerPolicy", &if on_hub { "no-referrer" } else { "" }.into()),
            ("signal", &connection.controller.signal()),
        ]);
        let response: web_sys::Response = unless_stalled(fetch(url, &init).map_err(failure)?).await?.unchecked_into();
        let (mut reader, mut room) = (None, None);
        if let Some(body) = response.body().map(JsCast::unchecked_into::<BodyStream>) {
            let filling = body.get_reader(&object(&[("mode", &"byob".into())]));
            let length = span.map_or(READ_BYTES, ranges::length).clamp(READ_BYTES / 32, READ_BYTES) as u32;
            room = filling.is_ok().then(|| Uint8Array::new_with_length(length));
            reader = Some(filling.or_else(|_| body.get_reader(&JsValue::UNDEFINED)).map_err(failure)?);
        }
        Ok(Self { response, reader, room: Cell::new(room), _connection: connection })
    }

    pub fn status(&self) -> u16 {
        self.response.status()
    }

    /// The address that answered, after any redirects.
    pub fn url(&self) -> String {
        self.response.url()
    }

    /// `None` also for a header that another origin does not expose.
    pub fn header(&self, name: &str) -> Option<String> {
        self.response.headers().get(name).ok().flatten()
    }

    /// The next bytes of the body, or `None` at its end. They last until the next call.
    pub async fn next(&self) -> Result<Option<Uint8Array>> {
        let Some(reader) = &self.reader else { return Ok(None) };
        let room = self.room.take();
        let fills = room.is_some();
        let result = unless_stalled(reader.read(room)).await?;
        let bytes = property(&result, "value").dyn_into::<Uint8Array>().ok();
        self.room.set(bytes.as_ref().filter(|_| fills).map(|bytes| Uint8Array::new(&bytes.buffer())));
        Ok(bytes.filter(|_| !property(&result, "done").is_truthy()))
    }
}

impl Drop for RangeResponse {
    fn drop(&mut self) {
        self.room.take().inspect(bytes::free);
    }
}

async fn unless_stalled(promise: Promise) -> Result<JsValue> {
    match select(JsFuture::from(promise), pin!(sleep(STALL_SECONDS * 1000.0))).await {
        Either::Left((settled, _)) => settled.map_err(failure),
        Either::Right(_) => Err(error!(Network, "the server sent nothing for {STALL_SECONDS} s")),
    }
}

fn failure(thrown: JsValue) -> Error {
    error!(Network, "{}", describe(&thrown))
}
