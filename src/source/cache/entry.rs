//! One model's part of the cache. Trouble with storage is a warning here, never a failure.
//!
//! The manifest names one whole version of the model. A load that asks the server, because the app wants an update or
//! the address has another query, stores its pieces beside that version's and touches none of those. One write of the
//! manifest then makes it the successor, and only after that are the old pieces removed.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::rc::{Rc, Weak};

use futures::future::{Either, select};
use futures::lock::Mutex;
use wasm_bindgen::JsValue;

use super::disk::{self, Disk};
use super::folder::{self, Folder};
use super::layout::{self, CachedFiles, CachedPiece, FileId, Manifest};
use super::lock::Lock;
use super::writes;
use crate::base::js_host::{describe, now, sleep, warn};
use crate::base::ranges::Span;
use crate::base::sort::inserted;
use crate::source::address::{Address, Scope};
use crate::source::chunk::Chunk;
use crate::source::directory;
use crate::source::http::status::Version;

/// Another tab may hold a file for a moment, or remove it as damaged while it is still being written.
const WRITE_ATTEMPTS: u32 = 5;
const WRITE_PAUSE_MS: f64 = 50.0;
/// How long it takes at most to notice another tab's pieces.
const LISTING_MS: f64 = 1000.0;
/// A tab that stores nothing for this long is not waited for.
const PATIENCE_MS: f64 = 20_000.0;
/// A smaller download is not worth asking the browser how much room there is.
const MIN_ESTIMATED_BYTES: u64 = 1 << 20;

/// When a whole version in the cache is used without asking the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    Never,
    IfSameQuery,
    Always,
}

/// Clones share one state.
#[derive(Clone)]
pub struct CacheEntry(Rc<EntryState>);

struct EntryState {
    address: Address,
    name: String,
    /// Made by the first write, so that a wrong name leaves nothing behind.
    folder: Mutex<Option<Folder>>,
    /// The whole version that the manifest named, if there was one.
    complete: RefCell<Option<CachedFiles>>,
    /// Whether that version is the one in use, so that the server is not asked about its files.
    trusted: Cell<bool>,
    /// What the server said since the entry was opened.
    seen: RefCell<BTreeMap<String, Option<Version>>>,
    pieces: RefCell<BTreeSet<CachedPiece>>,
    /// The pieces that were read, or whose writing began, since the entry was opened.
    touched: RefCell<BTreeSet<CachedPiece>>,
    /// When to look for other tabs' pieces again.
    next_listing: Cell<f64>,
    /// Whether an earlier load left pieces.
    resumed: bool,
    writable: Cell<bool>,
    /// Whether the app has been told that storage cannot hold the model.
    warned: Cell<bool>,
    disk: RefCell<Weak<Disk>>,
}

impl CacheEntry {
    /// `None` without storage.
    pub async fn open(address: &Address, writable: bool, trust: Trust) -> Option<Self> {
        writes::settle().await;
        let entry = Self::read_from_storage(address, writable, trust).await;
        if let (Err(thrown), true) = (&entry, writable) {
            warn_uncached(address, "unavailable", &describe(thrown));
        }
        entry.ok()
    }

    async fn read_from_storage(address: &Address, writable: bool, trust: Trust) -> Result<Self, JsValue> {
        let root = Folder::root(writable).await?;
        let name = folder::entry_name(address).await?;
        let (folder, manifest, pieces) = match root.child(&name, false).await {
            Ok(folder) => (Some(folder.clone()), folder.manifest().await, folder.pieces().await?),
            Err(thrown) if directory::is_absent(&thrown) => (None, None, Vec::new()),
            Err(thrown) => return Err(thrown),
        };
        let folder = folder.filter(|_| manifest.is_some() || !pieces.is_empty());
        if let (Some(folder), None, true) = (&folder, &manifest, writable) {
            _ = folder.set_manifest(&manifest_of(address, None)).await;
        }
        let complete = manifest.and_then(|manifest| manifest.complete);
        Ok(Self(Rc::new(EntryState {
            address: address.clone(),
            name,
            folder: Mutex::new(folder),
            trusted: Cell::new(complete.as_ref().is_some_and(|contents| match trust {
                Trust::IfSameQuery => contents.query == layout::query_hash(address),
                trust => trust == Trust::Always,
            })),
            complete: RefCell::new(complete),
            seen: RefCell::default(),
            resumed: !pieces.is_empty(),
            pieces: RefCell::new(inserted(pieces)),
            touched: RefCell::default(),
            next_listing: Cell::new(0.0),
            writable: Cell::new(writable),
            warned: Cell::new(false),
            disk: RefCell::default(),
        })))
    }

    /// The whole version that is in use.
    fn in_use(&self) -> Option<Ref<'_, CachedFiles>> {
        Ref::filter_map(self.0.complete.borrow(), |contents| contents.as_ref().filter(|_| self.0.trusted.get())).ok()
    }

    /// Whether the version in use has been loaded before, and its pieces are still there.
    pub fn is_complete(&self) -> bool {
        self.0.trusted.get() && self.has_whole_version()
    }

    /// Whether some version loads with no network, be it the one in use or the one before.
    pub fn has_whole_version(&self) -> bool {
        let is_held = |contents: &CachedFiles| contents.bytes <= contents.held_in(self.0.pieces.borrow().iter());
        self.0.complete.borrow().as_ref().is_some_and(is_held)
    }

    pub fn is_writable(&self) -> bool {
        self.0.writable.get()
    }

    pub fn commit(&self) -> Option<String> {
        self.in_use()?.commit.clone()
    }

    /// What a finished load knew of a file: its version, or that there is none.
    pub fn recall(&self, path: &str) -> Option<Option<Version>> {
        self.in_use()?.files.get(path).cloned()
    }

    /// The same of every file, whether or not that version is in use.
    pub fn known_files(&self) -> BTreeMap<String, Option<Version>> {
        self.0.complete.borrow().as_ref().map(|contents| contents.files.clone()).unwrap_or_default()
    }

    /// The paths of those that exist.
    pub fn present_files(&self) -> Vec<String> {
        self.known_files().into_iter().filter_map(|(path, version)| version.and(Some(path))).collect()
    }

    /// Whether the version in use is whole, was loaded for `scope`, and has every file that has been found since.
    pub fn serves(&self, scope: Scope) -> bool {
        let has_all = |contents: Ref<CachedFiles>| {
            (contents.only.is_empty() || contents.only.contains(&scope))
                && self.0.seen.borrow().iter().all(|(path, found)| found.is_none() || contents.files.contains_key(path))
        };
        self.is_complete() && self.in_use().is_some_and(has_all)
    }

    /// Whether a model's load finished that never looked for this file.
    pub fn was_completed_without(&self, path: &str) -> bool {
        self.in_use().is_some_and(|contents| contents.only.is_empty() && !contents.files.contains_key(path))
    }

    /// Notes what the server says of a file, and removes the pieces that may be of another unfinished version.
    ///
    /// Without a validator, the file's pieces would get the names of the whole version's. So it is given one.
    pub async fn note(&self, path: &str, mut version: Option<&mut Version>) {
        if let Some(version) = version.as_mut().filter(|version| version.validator.is_none())
            && self.whole_version_ids().contains(&FileId::new(path, version))
        {
            version.validator = Some(format!("fetched at {}", js_sys::Date::now()));
        }
        self.0.seen.borrow_mut().insert(path.into(), version.as_deref().cloned());
        let Some(version) = version else { return };
        let file = FileId::new(path, version);
        self.remove_unfinished(|piece| {
            piece.file.path == file.path && (piece.file != file || version.validator.is_none())
        })
        .await;
    }

    /// Warns now if storage has no room for a download, so that the app can stop before it begins.
    pub async fn expect_bytes(&self, bytes: u64) {
        if bytes >= MIN_ESTIMATED_BYTES
            && self.is_writable()
            && let Some(room) = folder::room().await.filter(|&room| room < bytes)
        {
            self.warn_once("full", &format!("it has room for {room} of {bytes} bytes"));
        }
    }

    fn warn_once(&self, state: &str, cause: &str) {
        if !self.0.warned.replace(true) {
            warn_uncached(&self.0.address, state, cause);
        }
    }

    fn whole_version_ids(&self) -> BTreeSet<FileId> {
        self.0.complete.borrow().as_ref().map(CachedFiles::ids).unwrap_or_default()
    }

    /// Stops writing if the version in use has a successor by now, as when an old model reloads after a device loss.
    async fn yield_to_successor(&self) {
        let Some(own) = self.in_use().map(|own| own.ids()) else { return };
        let Some(folder) = self.0.folder.lock().await.clone() else { return };
        if folder
            .manifest()
            .await
            .and_then(|manifest| manifest.complete)
            .is_some_and(|stored| !stored.ids().is_superset(&own))
        {
            self.0.writable.set(false);
        }
    }

    /// The threads and buffers in use. Hold it to keep them from one transfer to the next.
    pub fn disk(&self) -> Rc<Disk> {
        let disk = self.0.disk.borrow().upgrade().unwrap_or_default();
        self.0.disk.replace(Rc::downgrade(&disk));
        disk
    }

    /// The pieces that hold some of the merged `wanted`, each with its share.
    pub fn assign(&self, file: FileId, wanted: &[Span]) -> Vec<(CachedPiece, Vec<Span>)> {
        layout::assign(wanted, self.0.pieces.borrow().iter().filter(|piece| piece.file == file))
    }

    /// Waits while another tab downloads that part of a file, and learns what other tabs have stored.
    pub async fn take_turn(&self, file: FileId, part: u64) -> Option<Lock> {
        self.yield_to_successor().await;
        if !self.is_writable() {
            return None;
        }
        let name = format!("holdfast/{}/{:x}/{part}", self.0.name, file.path);
        if let Some(lock) = Lock::take(&name, false).await {
            if now() >= self.0.next_listing.get() {
                self.list_again().await;
            }
            return Some(lock);
        }
        let mut waiting = pin!(Lock::take(&name, true));
        loop {
            let outcome = match select(waiting.as_mut(), pin!(sleep(PATIENCE_MS))).await {
                Either::Left((lock, _)) => Some(lock),
                Either::Right(_) => None,
            };
            let has_grown = self.list_again().await;
            if outcome.is_some() || !has_grown {
                return outcome.flatten();
            }
        }
    }

    /// Returns whether there are pieces that were not known.
    async fn list_again(&self) -> bool {
        self.0.next_listing.set(now() + LISTING_MS);
        let Ok(listed) = async { self.folder().await?.pieces().await }.await else { return false };
        let touched = self.0.touched.borrow();
        let mut pieces = self.0.pieces.borrow_mut();
        let new = listed.into_iter().filter(|piece| !touched.contains(piece) && pieces.insert(*piece)).count();
        if new > 0 {
            self.0.next_listing.set(0.0);
        }
        new > 0
    }

    /// Removes the piece if it turns out damaged.
    pub async fn read(&self, piece: &CachedPiece) -> Option<Chunk> {
        let folder = self.0.folder.lock().await.clone()?;
        let Some(bytes) = self.disk().read(&folder, piece).await else {
            self.remove(|other| other == piece).await;
            return None;
        };
        self.0.touched.borrow_mut().insert(*piece);
        Some(Chunk::new(piece.start, bytes))
    }

    /// Starts to store a piece, whose buffer it takes.
    pub fn save(&self, file: FileId, Chunk { span, mut bytes }: Chunk) {
        if !self.is_writable() || span.is_empty() {
            return;
        }
        let piece = CachedPiece {
            file,
            start: span.start,
            length: bytes.length(),
            checksum: disk::checksum(span.start, &bytes),
        };
        self.0.touched.borrow_mut().insert(piece);
        let (entry, disk) = (self.clone(), self.disk());
        writes::start(async move {
            if entry.attempt(async |folder| disk.write(folder, &piece, &mut bytes).await).await {
                entry.0.pieces.borrow_mut().insert(piece);
            }
        });
    }

    /// Notes in the manifest that a load succeeded. Loads of tensors and of a tokenizer may run side by side, and each
    /// adds its files to the other's.
    pub async fn finish(&self, commit: Option<String>, scope: Scope) {
        writes::settle().await;
        self.yield_to_successor().await;
        if !self.is_writable() {
            return;
        }
        let before = self.in_use().as_deref().cloned();
        let query = before.as_ref().map_or_else(|| layout::query_hash(&self.0.address), |known| known.query.clone());
        let (files, only) = (self.0.seen.borrow().clone(), Vec::from_iter((scope != Scope::Model).then_some(scope)));
        let own = CachedFiles { commit, query, bytes: 0, files, only };
        let mut contents = own.clone().joined(before.as_ref(), &self.0.pieces.borrow());
        if before.as_ref() == Some(&contents) {
            // Any other pieces are the start of a successor.
            return;
        }
        let name = format!("holdfast/{}/manifest", self.0.name);
        let _turn = select(Box::pin(Lock::take(&name, true)), Box::pin(sleep(PATIENCE_MS))).await;
        let stored = async { self.folder().await.ok()?.manifest().await?.complete }.await;
        if stored != *self.0.complete.borrow() {
            self.list_again().await;
        }
        match &stored {
            Some(stored) if stored.agrees_with(&contents) => {
                let own = CachedFiles { files: contents.files, ..own };
                contents = own.joined(Some(stored), &self.0.pieces.borrow());
            }
            Some(stored) if stored.has_weights() && scope == Scope::Tokenizer => return,
            _ => {}
        }
        let (used, replaced) = (contents.ids(), stored.as_ref().map(CachedFiles::ids).unwrap_or_default());
        if self.set_complete(Some(contents)).await {
            self.0.trusted.set(true);
            let is_stale = |file| !used.contains(&file) && (scope == Scope::Model || replaced.contains(&file));
            self.remove(|piece| is_stale(piece.file)).await;
        }
    }

    /// Makes the next load ask the server about every file, since those of the version in use are no longer there.
    pub async fn distrust(&self) {
        self.yield_to_successor().await;
        if self.0.trusted.replace(false) {
            self.0.complete.take();
            self.set_complete(None).await;
        }
    }

    /// Removes what this load read or wrote, unless a model was built from it before. Returns whether some of it
    /// may have come from an earlier load, so that the server's files deserve a try.
    pub async fn reject(&self) -> bool {
        writes::settle().await;
        if self.0.trusted.get() {
            return false;
        }
        let touched = self.0.touched.take();
        self.remove_unfinished(|piece| touched.contains(piece)).await;
        if self.is_writable() {
            self.remove_if_empty().await;
        }
        self.0.resumed
    }

    async fn set_complete(&self, contents: Option<CachedFiles>) -> bool {
        let manifest = manifest_of(&self.0.address, contents);
        let is_written = self.attempt(async |folder| folder.set_manifest(&manifest).await).await;
        if is_written {
            self.0.complete.replace(manifest.complete);
        }
        is_written
    }

    async fn remove_unfinished(&self, is_stale: impl Fn(&CachedPiece) -> bool) {
        let kept = self.whole_version_ids();
        self.remove(|piece| is_stale(piece) && !kept.contains(&piece.file)).await;
    }

    async fn remove(&self, is_stale: impl Fn(&CachedPiece) -> bool) {
        let stale: Vec<CachedPiece> = self.0.pieces.borrow().iter().copied().filter(&is_stale).collect();
        self.0.pieces.borrow_mut().retain(|piece| !is_stale(piece));
        let Some(folder) = self.0.folder.lock().await.clone().filter(|_| self.is_writable()) else { return };
        for piece in stale {
            _ = folder.remove(&piece.name()).await;
        }
    }

    async fn remove_if_empty(&self) {
        if self.0.pieces.borrow().is_empty()
            && let Ok(root) = Folder::root(false).await
        {
            _ = root.remove(&self.0.name).await;
        }
    }

    /// Whether the write succeeded. After one that did not, the entry is only read.
    async fn attempt(&self, mut write: impl AsyncFnMut(&Folder) -> Result<(), JsValue>) -> bool {
        for attempt in 1..=WRITE_ATTEMPTS {
            if !self.is_writable() {
                break;
            }
            let Err(thrown) = async { write(&self.folder().await?).await }.await else { return true };
            let is_full = folder::is_named(&thrown, "QuotaExceededError");
            if is_full || attempt == WRITE_ATTEMPTS {
                self.0.writable.set(false);
                self.warn_once(if is_full { "full" } else { "unavailable" }, &describe(&thrown));
            } else {
                sleep(WRITE_PAUSE_MS * f64::from(1 << attempt)).await;
            }
        }
        false
    }

    async fn folder(&self) -> Result<Folder, JsValue> {
        let mut slot = self.0.folder.lock().await;
        if let Some(folder) = &*slot {
            return Ok(folder.clone());
        }
        let folder = Folder::root(true).await?.child(&self.0.name, true).await?;
        if folder.manifest().await.is_none() {
            folder.set_manifest(&manifest_of(&self.0.address, None)).await?;
        }
        Ok(slot.insert(folder).clone())
    }
}

fn manifest_of(address: &Address, complete: Option<CachedFiles>) -> Manifest {
    Manifest { source: address.name.clone(), hub: address.hub.clone(), revision: address.revision.clone(), complete }
}

fn warn_uncached(address: &Address, state: &str, cause: &str) {
    warn(&format!("Holdfast: {} is loaded without being cached, as storage is {state}: {cause}", address.name));
}
