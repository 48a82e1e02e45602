//! Streams declared pieces of files into GPU buffers.

use std::cell::{Cell, RefCell};

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};
use js_sys::Uint8Array;

use super::transform::Transform;
use super::units::{self, Fragments};
use crate::base::Result;
use crate::base::ranges::{self, Span};
use crate::gpu::{Buffer, Device};
use crate::source::{self, Chunk, File, Progress};

/// Twice this much may wait in the GPU's queue.
const QUEUE_WINDOW_BYTES: u64 = 32 << 20;
/// Progress is reported when it has grown by this share of the total.
const PROGRESS_STEPS: u64 = 1000;

/// Bytes of a file, and where they go.
pub struct Piece {
    pub bytes: Span,
    /// The tensor's place among those declared.
    pub target: usize,
    pub transform: Box<dyn Transform>,
}

/// The pieces that each file holds.
pub type Pieces = Vec<(File, Vec<Piece>)>;

/// Each file with the merged spans that its pieces need.
pub fn wanted(pieces: &Pieces) -> Vec<(File, Vec<Span>)> {
    let spans = |pieces: &[Piece]| ranges::merge(pieces.iter().map(|piece| piece.bytes.clone()));
    pieces.iter().map(|(file, pieces)| (file.clone(), spans(pieces))).collect()
}

pub fn download_bytes(pieces: &Pieces) -> u64 {
    wanted(pieces).iter().map(|(_, spans)| ranges::total(spans)).sum()
}

/// Fills `buffers`, which the pieces' targets index, and waits until the GPU has them.
pub async fn upload(device: &Device, pieces: &Pieces, buffers: Vec<Buffer>, progress: &Progress) -> Result<()> {
    let targets: Vec<UploadTarget> = buffers.into_iter().map(UploadTarget::new).collect();
    let feeds: Vec<Vec<Feed>> = pieces.iter().map(|(_, pieces)| pieces.iter().map(Feed::new).collect()).collect();
    let throttle = Throttle { device, unmarked: Cell::new(0), marks: RefCell::default() };
    let (total, loaded) = (download_bytes(pieces), Cell::new(0));
    let step = total / PROGRESS_STEPS + 1;

    progress.report("weights", 0, total)?;
    let deliver = async |file: usize, chunk: Chunk| {
        throttle.admit(ranges::length(&chunk.span)).await?;
        feeds[file].iter().try_for_each(|feed| feed.take(&chunk, &targets))?;
        let before = loaded.replace(loaded.get() + ranges::length(&chunk.span));
        if loaded.get() / step > before / step && loaded.get() < total {
            progress.report("weights", loaded.get(), total)?;
        }
        Ok(())
    };
    source::stream(&wanted(pieces), &deliver).await?;
    targets.iter().try_for_each(UploadTarget::finish)?;
    device.idle().await?;
    progress.report("weights", total, total)
}

/// A buffer that takes bytes at any offset, each of them once.
pub struct UploadTarget {
    buffer: Buffer,
    words: RefCell<Fragments>,
}

impl UploadTarget {
    fn new(buffer: Buffer) -> Self {
        Self { buffer, words: RefCell::new(Fragments::new(4)) }
    }

    /// For writes of whole words.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub fn write_js(&self, offset: u64, bytes: &Uint8Array) -> Result<()> {
        in_units(&Chunk::new(offset, bytes.clone()), 4, &self.words, |offset, words| {
            self.buffer.write_js(offset, words)
        })
    }

    /// Writes the last word of a tensor that does not fill it.
    fn finish(&self) -> Result<()> {
        let mut rest = self.words.borrow_mut().take_rest();
        rest.try_for_each(|(offset, word)| self.buffer.write(offset, &word))
    }
}

/// A piece that is arriving.
struct Feed<'a> {
    piece: &'a Piece,
    fragments: RefCell<Fragments>,
}

impl<'a> Feed<'a> {
    fn new(piece: &'a Piece) -> Self {
        Self { piece, fragments: RefCell::new(Fragments::new(piece.transform.unit())) }
    }

    fn take(&self, chunk: &Chunk, targets: &[UploadTarget]) -> Result<()> {
        let Piece { bytes, target, transform } = self.piece;
        let Some(part) = chunk.clip(bytes) else { return Ok(()) };
        let part = Chunk::new(part.span.start - bytes.start, part.bytes);
        in_units(&part, transform.unit(), &self.fragments, |offset, units| {
            transform.apply(offset, units, &targets[*target])
        })
    }
}

/// Gives `write` the whole units of `chunk`, and those that it completes.
fn in_units(
    chunk: &Chunk,
    unit: u64,
    fragments: &RefCell<Fragments>,
    write: impl Fn(u64, &Uint8Array) -> Result<()>,
) -> Result<()> {
    let [head, whole, tail] = units::divide(&chunk.span, unit).map(|span| chunk.clip(&span));
    for part in head.iter().chain(&tail) {
        let completed = fragments.borrow_mut().add(part.span.start, &part.bytes.to_vec());
        if let Some((offset, bytes)) = completed {
            write(offset, &bytes.as_slice().into())?;
        }
    }
    whole.map_or(Ok(()), |whole| write(whole.span.start, &whole.bytes))
}

/// Holds writes back while the GPU is behind: `writeBuffer` copies its bytes at once and would queue any amount.
struct Throttle<'a> {
    device: &'a Device,
    unmarked: Cell<u64>,
    /// The ends of the last two windows, the older first.
    marks: RefCell<[Option<Mark>; 2]>,
}

type Mark = Shared<LocalBoxFuture<'static, Result<()>>>;

impl Throttle<'_> {
    async fn admit(&self, bytes: u64) -> Result<()> {
        if self.unmarked.get() >= QUEUE_WINDOW_BYTES {
            self.unmarked.set(0);
            let [_, newer] = self.marks.take();
            self.marks.replace([newer, Some(self.device.idle().boxed_local().shared())]);
        }
        self.unmarked.set(self.unmarked.get() + bytes);
        let older = self.marks.borrow()[0].clone();
        match older {
            Some(mark) => mark.await,
            None => Ok(()),
        }
    }
}
