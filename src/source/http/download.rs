//! A file on a server, and its pieces in the cache.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::pin::pin;
use std::rc::Rc;

use futures::future::{Either, select};

use super::remote::{Found, Remote};
use super::status::{self, Version};
use crate::base::Result;
use crate::base::ranges::{self, Span};
use crate::source::cache::{CacheEntry, CachedPiece, FileId, Recorder};
use crate::source::chunk::Chunk;

/// A file is fetched in about this many requests, within these sizes. Each costs a redirect on the hub, and an
/// attached debugger copies the first megabytes of each.
const REQUESTS: u64 = 12;
const REQUEST_BYTES: RangeInclusive<u64> = 24 << 20..=256 << 20;
/// Unwanted bytes that cost less than another request.
pub const GAP_BYTES: u64 = 64 << 10;

/// A folder on a server.
pub struct Origin {
    pub remote: Remote,
    pub cache: Option<CacheEntry>,
}

pub struct Download {
    origin: Rc<Origin>,
    path: String,
    pub version: Version,
    /// The file's first bytes, if the server sent them.
    pub head: Chunk,
    /// Unknown for a file that only the cache has been asked about.
    has_ranges: Cell<Option<bool>>,
}

impl Download {
    /// Asks the server unless the cache is complete. The inner error says that there is no such file.
    pub async fn find(origin: &Rc<Origin>, path: &str) -> Result<Result<Self>> {
        let new = |version, head: Vec<u8>, has_ranges| Self {
            origin: origin.clone(),
            path: path.into(),
            version,
            head: Chunk::new(0, head.as_slice().into()),
            has_ranges: Cell::new(has_ranges),
        };
        if let Some(known) = origin.cache.as_ref().and_then(|cache| cache.recall(path)) {
            let missing = || status::missing(origin.remote.address.folder(), path, "none when it was cached");
            return Ok(known.map(|version| new(version, Vec::new(), None)).ok_or_else(missing));
        }
        let mut found = origin.remote.find(path).await?;
        if let Some(cache) = &origin.cache {
            cache.note(path, found.as_mut().ok().map(|found| &mut found.version)).await;
            if let Ok(Found { version, head, .. }) = &found {
                cache.save(FileId::new(path, version), Chunk::new(0, head.as_slice().into()));
            }
        }
        Ok(found.map(|found| new(found.version, found.head, Some(found.has_ranges))))
    }

    pub fn cache(&self) -> Option<&CacheEntry> {
        self.origin.cache.as_ref()
    }

    /// The cache's pieces that hold some of the merged `wanted`, each with its share.
    pub fn cached(&self, wanted: &[Span]) -> Vec<(CachedPiece, Vec<Span>)> {
        self.cache().map(|cache| cache.assign(self.id(), wanted)).unwrap_or_default()
    }

    /// Delivers a piece's share and returns it, or nothing if the piece is damaged.
    pub async fn read_cached(
        &self,
        (piece, share): (CachedPiece, Vec<Span>),
        deliver: &impl AsyncFn(Chunk) -> Result<()>,
    ) -> Result<Vec<Span>> {
        let Some(cache) = self.cache() else { return Ok(Vec::new()) };
        let Some(chunk) = cache.read(&piece).await else { return Ok(Vec::new()) };
        chunk.deliver(&share, deliver).await?;
        cache.disk().recycle(&chunk.bytes);
        Ok(share)
    }

    /// Divides the merged `wanted` into requests that can run side by side.
    pub async fn plan(&self, wanted: &[Span]) -> Result<Vec<Vec<Span>>> {
        if self.has_ranges.get().is_none() {
            // Without a validator nothing shows that new bytes belong with the cached ones.
            let is_same = |found: &Found| found.version == self.version && found.version.validator.is_some();
            let found = self.origin.remote.find(&self.path).await;
            let found = found
                .and_then(|found| found.ok().filter(is_same).ok_or_else(|| self.origin.remote.note_change(&self.path)));
            self.has_ranges.set(Some(self.heed_change(found).await?.has_ranges));
        }
        Ok(match self.has_ranges.get() {
            Some(true) => ranges::group(wanted, self.request_bytes(), GAP_BYTES),
            _ => ranges::group(wanted, u64::MAX, u64::MAX),
        })
    }

    /// Does one of the planned requests, less what another tab has stored meanwhile.
    pub async fn fetch(&self, wanted: &[Span], deliver: &impl AsyncFn(Chunk) -> Result<()>) -> Result<()> {
        let part =
            if self.has_ranges.get() == Some(true) { ranges::hull(wanted).start / self.request_bytes() } else { 0 };
        let _turn = match self.cache() {
            Some(cache) => cache.take_turn(self.id(), part).await,
            None => None,
        };
        let mut cached = Vec::new();
        for share in self.cached(wanted) {
            cached.extend(self.read_cached(share, deliver).await?);
        }
        for rest in self.plan(&ranges::subtract(wanted, &ranges::merge(cached))).await? {
            self.request(&rest, deliver).await?;
        }
        Ok(())
    }

    /// Makes a request, and caches what it brings.
    async fn request(&self, wanted: &[Span], deliver: &impl AsyncFn(Chunk) -> Result<()>) -> Result<()> {
        let recorder = self.cache().map(|cache| Recorder::new(cache, self.id()));
        // Short gaps are cached too, or a file with many would make as many pieces.
        let kept: Vec<Span> =
            ranges::group(wanted, u64::MAX, GAP_BYTES).iter().map(|group| ranges::hull(group)).collect();
        let receive = async |chunk: Chunk| {
            if let Some(recorder) = &recorder {
                for part in chunk.parts(&kept) {
                    recorder.push(&part).await;
                }
            }
            chunk.deliver(wanted, deliver).await
        };
        let span = ranges::hull(wanted);
        let download = pin!(self.origin.remote.stream(&self.path, &self.version, &span, &receive));
        let outcome = match &recorder {
            Some(recorder) => {
                let Either::Left((outcome, _)) = select(download, pin!(recorder.save_early())).await;
                outcome
            }
            None => download.await,
        };
        self.heed_change(outcome).await
    }

    async fn heed_change<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Some(cache) = self.cache().filter(|_| self.origin.remote.changed.get()) {
            cache.distrust().await;
        }
        outcome
    }

    fn request_bytes(&self) -> u64 {
        (self.version.size / REQUESTS).clamp(*REQUEST_BYTES.start(), *REQUEST_BYTES.end())
    }

    fn id(&self) -> FileId {
        FileId::new(&self.path, &self.version)
    }
}
