//! Bytes of a file that stay in JavaScript's memory.

use js_sys::Uint8Array;

use crate::base::Result;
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
