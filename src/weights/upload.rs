//! Streams declared pieces of files into tensors on the device.

use std::cell::{Cell, RefCell};

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared};
use js_sys::Uint8Array;

use super::transform::{TensorWriter, Transform};
use super::units::{self, Fragments};
use crate::backend::Executor;
use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::base::ranges::{self, Span};
use crate::runtime::Tensor;
use crate::source;
use crate::source::{Chunk, File, Progress};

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

/// Fills `tensors`, which the pieces' targets index, and waits until the GPU has them.
pub async fn upload(executor: &Executor, pieces: &Pieces, tensors: &[Tensor], progress: &Progress) -> Result<()> {
    let targets: Vec<UploadTarget> = tensors.iter().cloned().map(UploadTarget::new).collect();
    let feeds: Vec<Vec<Feed>> = pieces.iter().map(|(_, pieces)| pieces.iter().map(Feed::new).collect()).collect();
    let throttle = Throttle { executor, unmarked: Cell::new(0), marks: RefCell::default() };
    let deliver = async |file: usize, chunk: &Chunk| {
        throttle.admit(ranges::length(&chunk.span)).await?;
        feeds[file].iter().try_for_each(|feed| feed.take(chunk, &targets))
    };
    let finish = async {
        targets.iter().try_for_each(UploadTarget::finish)?;
        executor.idle().await
    };
    stream(pieces, progress, deliver, finish).await
}

/// Gives `deliver` the pieces' bytes. The last report of progress follows `finish`.
pub async fn stream(
    pieces: &Pieces,
    progress: &Progress,
    deliver: impl AsyncFn(usize, &Chunk) -> Result<()>,
    finish: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (total, loaded) = (download_bytes(pieces), Cell::new(0));
    let step = total / PROGRESS_STEPS + 1;
    progress.report("weights", 0, total)?;
    let deliver = async |file: usize, chunk: Chunk| {
        deliver(file, &chunk).await?;
        let before = loaded.replace(loaded.get() + ranges::length(&chunk.span));
        if loaded.get() / step > before / step && loaded.get() < total {
            progress.report("weights", loaded.get(), total)?;
        }
        Ok(())
    };
    source::stream(&wanted(pieces), &deliver).await?;
    finish.await?;
    progress.report("weights", total, total)
}

/// A tensor on the device, which takes only whole words, with the words of which a part has arrived.
struct UploadTarget {
    tensor: Tensor,
    words: RefCell<Fragments>,
}

impl UploadTarget {
    fn new(tensor: Tensor) -> Self {
        Self { tensor, words: RefCell::new(Fragments::new(4)) }
    }

    /// Writes the last word of a tensor that does not fill it.
    fn finish(&self) -> Result<()> {
        let mut rest = self.words.borrow_mut().take_rest();
        rest.try_for_each(|(offset, word)| self.tensor.write(offset, &word))
    }
}

impl TensorWriter for UploadTarget {
    fn write(&self, offset: u64, bytes: Bytes) -> Result<()> {
        in_units(&Chunk::new(offset, bytes.in_js()), 4, &self.words, |offset, words| {
            self.tensor.write_js(offset, words)
        })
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
            transform.apply(offset, Bytes::Js(units), &targets[*target])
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
    executor: &'a Executor,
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
            self.marks.replace([newer, Some(self.executor.idle().shared())]);
        }
        self.unmarked.set(self.unmarked.get() + bytes);
        let older = self.marks.borrow()[0].clone();
        match older {
            Some(mark) => mark.await,
            None => Ok(()),
        }
    }
}
