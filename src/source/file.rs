//! One file of a checkpoint, read by ranges.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use js_sys::Uint8Array;
use web_sys::Blob;

use super::backlog::Backlog;
use super::chunk::Chunk;
use super::http::download::{Download, GAP_BYTES};
use super::local;
use crate::base::Result;
use crate::base::bytes;
use crate::base::ranges::{self, Span};
use crate::ensure;

/// Reads that run at once. Browsers allow six HTTP/1.1 connections to a host, and the page needs some.
const LANES: usize = 4;
/// Chromium buffers this much of each response that arrives faster than it is read, so fewer long ones run at once.
const BUFFERED_BYTES: u64 = 32 << 20;
const LONG_LANES: usize = 2;
const LOCAL_READ_BYTES: u64 = 4 << 20;
/// The most that is read into memory at once. The largest tokenizers have 35 MB.
const MAX_READ_BYTES: u64 = 128 << 20;

/// Clones share one state.
#[derive(Clone)]
pub struct File(Rc<FileState>);

struct FileState {
    path: String,
    backing: Backing,
}

enum Backing {
    Local(Blob),
    Remote(Download),
    Absent,
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl File {
    pub(super) fn local(path: &str, blob: Blob) -> Self {
        Self(Rc::new(FileState { path: path.into(), backing: Backing::Local(blob) }))
    }

    pub(super) fn remote(path: &str, download: Download) -> Self {
        Self(Rc::new(FileState { path: path.into(), backing: Backing::Remote(download) }))
    }

    /// An empty file that stands for one that is not there, so that a model can be laid out from its tensors' shapes.
    pub fn absent(path: &str) -> Self {
        Self(Rc::new(FileState { path: path.into(), backing: Backing::Absent }))
    }

    pub fn path(&self) -> &str {
        &self.0.path
    }

    pub fn size(&self) -> u64 {
        match &self.0.backing {
            Backing::Local(blob) => blob.size() as u64,
            Backing::Remote(download) => download.version.size,
            Backing::Absent => 0,
        }
    }

    /// Reads a header or a config into wasm memory. Weights go through [`stream`] instead.
    pub async fn read(&self, span: Span) -> Result<Vec<u8>> {
        let bytes = RefCell::new(vec![0; self.readable_length(&span)? as usize]);
        let copy = async |_, chunk: Chunk| {
            let place = (chunk.span.start - span.start) as usize..(chunk.span.end - span.start) as usize;
            chunk.bytes.copy_to(&mut bytes.borrow_mut()[place]);
            Ok(())
        };
        stream(&[(self.clone(), ranges::merge([span.clone()]))], &copy).await?;
        Ok(bytes.take())
    }

    /// Reads the whole file into JavaScript's memory.
    pub async fn read_into_js(&self) -> Result<Uint8Array> {
        let span = 0..self.size();
        let bytes = Uint8Array::new_with_length(self.readable_length(&span)?);
        let copy = async |_, chunk: Chunk| {
            bytes.set(&chunk.bytes, chunk.span.start as u32);
            Ok(())
        };
        stream(&[(self.clone(), ranges::merge([span]))], &copy).await?;
        Ok(bytes)
    }

    fn readable_length(&self, span: &Span) -> Result<u32> {
        let (path, length) = (self.path(), ranges::length(span));
        ensure!(
            length <= MAX_READ_BYTES,
            InvalidModel,
            "{path}: expected at most {MAX_READ_BYTES} bytes, found {length}"
        );
        self.check(span).map(|()| length as u32)
    }

    fn check(&self, span: &Span) -> Result<()> {
        let (path, size) = (self.path(), self.size());
        ensure!(
            span.end <= size,
            InvalidModel,
            "{path} is cut off: expected at least {} bytes, found {size}",
            span.end
        );
        Ok(())
    }

    fn download(&self) -> Option<&Download> {
        match &self.0.backing {
            Backing::Remote(download) => Some(download),
            Backing::Local(_) | Backing::Absent => None,
        }
    }

    /// Divides the merged `wanted` into reads that can run side by side.
    async fn plan(&self, wanted: &[Span]) -> Result<Vec<Vec<Span>>> {
        match &self.0.backing {
            Backing::Remote(download) if !wanted.is_empty() => download.plan(wanted).await,
            _ => Ok(ranges::group(wanted, LOCAL_READ_BYTES, GAP_BYTES)),
        }
    }

    async fn run(&self, wanted: &[Span], deliver: &impl AsyncFn(Chunk) -> Result<()>) -> Result<()> {
        match &self.0.backing {
            Backing::Local(blob) => {
                let read = local::read(self.path(), blob, &ranges::hull(wanted)).await?;
                read.deliver(wanted, deliver).await.inspect(|()| bytes::free(&read.bytes))
            }
            Backing::Remote(download) => download.fetch(wanted, deliver).await,
            Backing::Absent => Ok(()),
        }
    }
}

/// Gives `deliver` each byte of each file's merged spans once, in any order, with the file's place in `wanted`.
///
/// A read waits while `deliver` does, so memory stays bounded, and a chunk's memory is reused once it returns.
/// Dropping the future closes the connections.
pub async fn stream(wanted: &[(File, Vec<Span>)], deliver: &impl AsyncFn(usize, Chunk) -> Result<()>) -> Result<()> {
    stream_boxed(wanted, &|place, chunk| deliver(place, chunk).boxed_local()).boxed_local().await
}

/// With this in place of a type parameter, the wasm has one copy of the code below, and not one for each caller.
type Deliver<'a> = dyn Fn(usize, Chunk) -> LocalBoxFuture<'a, Result<()>> + 'a;

async fn stream_boxed(wanted: &[(File, Vec<Span>)], deliver: &Deliver<'_>) -> Result<()> {
    wanted.iter().try_for_each(|(file, spans)| file.check(&ranges::hull(spans)))?;
    let _disks: Vec<_> = wanted.iter().filter_map(|(file, _)| Some(file.download()?.cache()?.disk())).collect();
    let cached = stream_cached(wanted, deliver).await?;
    let mut reads = Vec::new();
    for (place, ((file, spans), cached)) in wanted.iter().zip(cached).enumerate() {
        let planned = file.plan(&ranges::subtract(spans, &ranges::merge(cached))).await?;
        reads.extend(planned.into_iter().map(|spans| (place, spans)));
    }
    if let Some(cache) = wanted.iter().find_map(|(file, _)| file.download()?.cache()) {
        cache.expect_bytes(reads.iter().map(|(_, spans)| ranges::total(spans)).sum()).await;
    }
    let any_long = reads.iter().any(|(_, spans)| ranges::total(spans) > BUFFERED_BYTES);
    let backlog = &Backlog::default();
    let reads = reads.into_iter().map(|(place, spans)| async move {
        let _turn = if any_long { backlog.admit().await } else { None };
        let deliver = async |chunk: Chunk| {
            backlog.note(ranges::length(&chunk.span));
            deliver(place, chunk).await
        };
        wanted[place].0.run(&spans, &deliver).await
    });
    stream::iter(reads).buffer_unordered(if any_long { LONG_LANES } else { LANES }).try_collect().await
}

/// Delivers what needs no request, and returns those spans of each file.
async fn stream_cached(wanted: &[(File, Vec<Span>)], deliver: &Deliver<'_>) -> Result<Vec<Vec<Span>>> {
    let (mut delivered, mut reads) = (vec![Vec::new(); wanted.len()], Vec::new());
    for (place, (file, spans)) in wanted.iter().enumerate() {
        let Some(download) = file.download() else { continue };
        download.head.deliver(spans, &async |chunk| deliver(place, chunk).await).await?;
        delivered[place].push(download.head.span.clone());
        let shares = download.cached(&ranges::subtract(spans, &delivered[place]));
        reads.extend(shares.into_iter().map(|share| (place, download, share)));
    }
    let reads = reads.into_iter().map(|(place, download, share)| async move {
        download.read_cached(share, &async |chunk| deliver(place, chunk).await).await.map(|spans| (place, spans))
    });
    let mut reads = stream::iter(reads).buffer_unordered(LANES);
    while let Some((place, spans)) = reads.try_next().await? {
        delivered[place].extend(spans);
    }
    Ok(delivered)
}
