//! Moves pieces between memory and storage, on worker threads where it can.

use std::cell::{Cell, RefCell};
use std::pin::pin;

use futures::future::{Either, select};
use js_sys::{Array, Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{Blob, Url, Worker};
use xxhash_rust::xxh64::Xxh64;

use super::folder::Folder;
use super::layout::{CachedPiece, MAX_PIECE_BYTES};
use crate::base::bytes;
use crate::base::js_host::{object, property, sleep};
use crate::base::package::EndOnTrap;

/// A smaller piece is not worth starting a thread for.
const WORKER_BYTES: u32 = 1 << 20;
/// Bytes are summed through a window of wasm memory that stays in the processor's cache.
const WINDOW_BYTES: u32 = 128 << 10;
/// No event tells of a worker that the browser ends. One that is silent for this long counts as dead. The wait
/// is long because a slow disk is silent too, and a worker's death leaves the model uncached.
const SILENCE_MS: f64 = 120_000.0;
/// More are never in use at once. A page that reads without workers gets a new buffer with each piece.
const MAX_SPARE_BUFFERS: usize = 8;

thread_local! {
    /// Set when a worker died, or did not start, as under a strict Content Security Policy.
    static WORKERS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// The threads and buffers of the transfers in progress, which end with it.
#[derive(Default)]
pub struct Disk {
    idle: RefCell<Vec<Thread>>,
    buffers: RefCell<Vec<Uint8Array>>,
}

impl Disk {
    /// Room for a piece, with any contents.
    pub fn buffer(&self) -> Uint8Array {
        self.buffers.borrow_mut().pop().unwrap_or_else(|| Uint8Array::new_with_length(MAX_PIECE_BYTES))
    }

    /// Takes back the memory behind a view that is no longer read.
    pub fn recycle(&self, bytes: &Uint8Array) {
        let buffer = bytes.buffer();
        if buffer.byte_length() == MAX_PIECE_BYTES && self.buffers.borrow().len() < MAX_SPARE_BUFFERS {
            self.buffers.borrow_mut().push(Uint8Array::new(&buffer));
        } else {
            bytes::free(bytes);
        }
    }

    /// `None` if the piece is missing or damaged.
    pub async fn read(&self, folder: &Folder, piece: &CachedPiece) -> Option<Uint8Array> {
        let mut bytes = self.buffer().subarray(0, piece.length);
        if !self.transfer(folder, piece, &mut bytes, false).await {
            self.recycle(&bytes);
            // This also reads a file on which another tab's worker has a lock.
            let read = async || folder.read(&piece.name(), piece.length.into()).await.ok();
            // A read fails if another tab writes the same piece anew at that moment.
            bytes = match read().await {
                Some(bytes) => bytes,
                None => read().await?,
            };
        }
        (bytes.length() == piece.length && checksum(piece.start, &bytes) == piece.checksum).then_some(bytes)
    }

    pub async fn write(&self, folder: &Folder, piece: &CachedPiece, bytes: &mut Uint8Array) -> Result<(), JsValue> {
        if !self.transfer(folder, piece, bytes, true).await {
            if bytes.length() != piece.length {
                _ = folder.remove(&piece.name()).await;
                return Err("the worker that writes to it has stopped".into());
            }
            folder.write(&piece.name(), bytes).await?;
        }
        self.recycle(bytes);
        Ok(())
    }

    /// Whether a worker did it. If one died, it took `bytes` along, and left an empty view.
    async fn transfer(&self, folder: &Folder, piece: &CachedPiece, bytes: &mut Uint8Array, write: bool) -> bool {
        if piece.length < WORKER_BYTES || WORKERS_REFUSED.get() {
            return false;
        }
        let idle = self.idle.borrow_mut().pop();
        let thread = match idle {
            Some(thread) => Ok(thread),
            None => Thread::start().await,
        };
        let Ok(thread) = thread.inspect_err(|_| WORKERS_REFUSED.set(true)) else { return false };
        let path: Array = folder.path.iter().map(JsValue::from).collect();
        let request =
            object(&[("path", &path), ("name", &piece.name().into()), ("bytes", bytes), ("write", &write.into())]);
        let answer = async {
            thread.worker.post_message_with_transfer(&request, &Array::of1(&bytes.buffer()))?;
            thread.answer().await
        };
        let Ok(answer) = answer.await.inspect_err(|_| WORKERS_REFUSED.set(true)) else { return false };
        self.idle.borrow_mut().push(thread);
        *bytes = property(&answer, "bytes").unchecked_into();
        property(&answer, "done").is_truthy()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.buffers.get_mut().iter().for_each(bytes::free);
    }
}

pub fn checksum(seed: u64, bytes: &Uint8Array) -> u64 {
    let (mut hash, mut window) = (Xxh64::new(seed), vec![0; bytes.length().min(WINDOW_BYTES) as usize]);
    for start in (0..bytes.length()).step_by(WINDOW_BYTES as usize) {
        let part = bytes.subarray(start, start + WINDOW_BYTES);
        let window = &mut window[..part.length() as usize];
        part.copy_to(window);
        hash.update(window);
    }
    hash.digest()
}

struct Thread {
    worker: Worker,
    _on_trap: EndOnTrap,
}

impl Thread {
    /// Waits for the worker's first message, so that no bytes are handed to one that cannot run.
    async fn start() -> Result<Self, JsValue> {
        let script = Array::of1(&include_str!("disk-worker.js").into());
        let script = Blob::new_with_str_sequence_and_options(&script, &object(&[("type", &"text/javascript".into())]))?;
        let url = Url::create_object_url_with_blob(&script)?;
        let worker = Worker::new(&url);
        Url::revoke_object_url(&url)?;
        let worker = worker?;
        let thread = Self { _on_trap: EndOnTrap::new(&worker, "terminate"), worker };
        thread.answer().await?;
        Ok(thread)
    }

    async fn answer(&self) -> Result<JsValue, JsValue> {
        let event = Promise::new(&mut |resolve, reject| {
            self.worker.set_onmessage(Some(&resolve));
            self.worker.set_onerror(Some(&reject));
        });
        match select(JsFuture::from(event), pin!(sleep(SILENCE_MS))).await {
            Either::Left((event, _)) => Ok(property(&event?, "data")),
            Either::Right(_) => Err(JsValue::UNDEFINED),
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.worker.terminate();
    }
}
