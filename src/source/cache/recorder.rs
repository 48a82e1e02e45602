//! Gathers a download's chunks into pieces.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;

use js_sys::Uint8Array;

use super::disk::Disk;
use super::entry::CacheEntry;
use super::layout::{FileId, MAX_PIECE_BYTES};
use super::writes;
use crate::base::js_host::sleep;
use crate::base::ranges::{self, Span};
use crate::source::chunk::Chunk;

/// Large pieces load faster, but a closed tab loses those being gathered. So a slow download saves early.
const EARLY_SAVE_MS: f64 = 250.0;
const EARLY_SAVE_BYTES: u64 = 2 << 20;

/// Saves what it holds when dropped, so a failure or an abort loses nothing that arrived.
pub struct Recorder {
    entry: CacheEntry,
    file: FileId,
    disk: Rc<Disk>,
    /// A buffer, and the bytes of the file that are at its start.
    open: RefCell<Option<(Uint8Array, Span)>>,
}

impl Recorder {
    pub fn new(entry: &CacheEntry, file: FileId) -> Self {
        Self { entry: entry.clone(), file, disk: entry.disk(), open: RefCell::default() }
    }

    /// Copies the chunk at once, then waits if storage is behind.
    pub async fn push(&self, chunk: &Chunk) {
        let mut position = chunk.span.start;
        while position < chunk.span.end && self.entry.is_writable() {
            self.save_if(|span| span.end != position);
            let (buffer, span) = self.open.take().unwrap_or_else(|| (self.disk.buffer(), position..position));
            let Some(part) = chunk.clip(&(position..span.start + u64::from(MAX_PIECE_BYTES))) else { break };
            buffer.set(&part.bytes, ranges::length(&span) as u32);
            position = part.span.end;
            self.open.replace(Some((buffer, span.start..position)));
            self.save_if(|span| ranges::length(span) == u64::from(MAX_PIECE_BYTES));
        }
        writes::room().await;
    }

    /// Runs beside the download.
    pub async fn save_early(&self) -> Infallible {
        loop {
            sleep(EARLY_SAVE_MS).await;
            writes::room().await;
            self.save_if(|span| ranges::length(span) >= EARLY_SAVE_BYTES);
        }
    }

    fn save_if(&self, is_due: impl Fn(&Span) -> bool) {
        let due = self.open.borrow_mut().take_if(|(_, span)| is_due(span));
        if let Some((buffer, span)) = due {
            self.entry.save(self.file, Chunk::new(span.start, buffer.subarray(0, ranges::length(&span) as u32)));
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.save_if(|_| true);
    }
}
