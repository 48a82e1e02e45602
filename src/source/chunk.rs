//! Bytes of a file that stay in JavaScript's memory.

use js_sys::{Function, Uint8Array};
use wasm_bindgen::JsCast;

use crate::base::Result;
use crate::base::js_host::property;
use crate::base::ranges::{self, Span};

#[derive(Clone)]
pub struct Chunk {
    /// Where in the file they are.
    pub span: Span,
    pub bytes: Uint8Array,
}

impl Chunk {
    pub fn new(offset: u64, bytes: Uint8Array) -> Self {
        Self { span: offset..offset + u64::from(bytes.length()), bytes }
    }

    /// A view of the bytes that lie inside `window`.
    pub fn clip(&self, window: &Span) -> Option<Self> {
        let span = ranges::overlap(&self.span, window)?;
        let bytes = self.bytes.subarray((span.start - self.span.start) as u32, (span.end - self.span.start) as u32);
        Some(Self { span, bytes })
    }

    /// Views of the bytes that lie inside the merged `spans`.
    pub(super) fn parts(&self, spans: &[Span]) -> impl Iterator<Item = Self> {
        ranges::clip(spans, &self.span).filter_map(|span| self.clip(&span))
    }

    /// Gives `deliver` the bytes that lie inside the merged `spans`.
    pub(super) async fn deliver(&self, spans: &[Span], deliver: &impl AsyncFn(Self) -> Result<()>) -> Result<()> {
        for part in self.parts(spans) {
            deliver(part).await?;
        }
        Ok(())
    }
}

/// Frees the memory behind a view now. The collector would let a hundred megabytes of such buffers pile up first.
pub(super) fn free(bytes: &Uint8Array) {
    let buffer = bytes.buffer();
    if let Ok(transfer) = property(&buffer, "transfer").dyn_into::<Function>() {
        _ = transfer.call1(&buffer, &0.into());
    }
}
