//! The files of one model, wherever they are.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt, stream};

use super::address::{Address, Source, SourceOptions};
use super::cache::{self, CacheEntry};
use super::file::File;
use super::http::download::{Download, Origin};
use super::http::remote::Remote;
use super::http::status;
use super::index::TensorIndex;
use super::local::Local;
use crate::base::{Code, Error, Result};
use crate::formats::{TensorInfo, is_relative_path, safetensors};
use crate::{ensure, error};

/// Shards whose headers are read at once.
const HEADER_LANES: usize = 6;
/// How often a load starts, while its files turn out to be stale. The last start leaves the cache out.
const STARTS: u32 = 3;

/// Clones share one state. A file that was seen once is either read as it was then or not at all.
#[derive(Clone)]
pub struct Checkpoint(Rc<CheckpointState>);

struct CheckpointState {
    name: String,
    gguf_file: Option<String>,
    place: Location,
    /// Each file that was looked up, or the error that says it is missing.
    files: RefCell<BTreeMap<String, Result<File>>>,
}

enum Location {
    Local(Local),
    Remote(Rc<Origin>),
}

impl Checkpoint {
    /// Builds something from a checkpoint, whose success is what makes the cache's entry complete.
    ///
    /// `build` starts again if a file changes under it, or if it refuses what an unfinished load had cached.
    pub async fn load<T>(source: Source, options: SourceOptions, build: impl AsyncFn(Self) -> Result<T>) -> Result<T> {
        Self::with_restarts(source, options, true, build).await
    }

    /// As [`load`](Self::load), but leaves the cache as it is.
    pub async fn inspect<T>(
        source: Source,
        options: SourceOptions,
        read: impl AsyncFn(Self) -> Result<T>,
    ) -> Result<T> {
        Self::with_restarts(source, options, false, read).await
    }

    /// Makes no request: a wrong name shows at the first read. What it caches needs the server's word to be reused.
    pub async fn open(source: Source, options: SourceOptions) -> Result<Self> {
        Self::new(source, &options, true).await
    }

    async fn new(source: Source, options: &SourceOptions, writable: bool) -> Result<Self> {
        let remote = async |address: Address| {
            let remote = Remote::new(address, options.token.clone())?;
            let cache = if options.cache { CacheEntry::open(&remote.address, writable).await } else { None };
            if let Some(commit) = cache.as_ref().and_then(CacheEntry::commit) {
                remote.commit.get_or_init(|| commit);
            }
            Result::<_>::Ok(Location::Remote(Rc::new(Origin { remote, cache })))
        };
        let place = match source {
            Source::Hub(id) => remote(Address::of_hub_id(&id, options)?).await?,
            Source::Url(url) => remote(Address::of_url(&url, options)?).await?,
            Source::Files(files) => Location::Local(Local::of_files(files)?),
            Source::Directory(handle) => Location::Local(Local::Directory(handle)),
        };
        let (name, gguf_file) = match &place {
            Location::Local(local) => (local.name(), local.gguf_file().await?),
            Location::Remote(origin) => (origin.remote.address.name.clone(), origin.remote.address.file.clone()),
        };
        Ok(Self(Rc::new(CheckpointState { name, gguf_file, place, files: RefCell::default() })))
    }

    async fn with_restarts<T>(
        source: Source,
        mut options: SourceOptions,
        writable: bool,
        build: impl AsyncFn(Self) -> Result<T>,
    ) -> Result<T> {
        let mut start = 0;
        loop {
            start += 1;
            options.cache &= start < STARTS;
            let checkpoint = Self::new(source.clone(), &options, writable).await?;
            let outcome = build(checkpoint.clone()).await;
            let Location::Remote(origin) = &checkpoint.0.place else { return outcome };
            let mut is_stale = origin.remote.changed.get();
            match (&origin.cache, outcome.as_ref().map_err(|error| error.code)) {
                (None, _) => {}
                (Some(cache), _) if is_stale => cache.distrust().await,
                (Some(cache), Ok(_)) => cache.finish(origin.remote.commit.get().cloned()).await,
                (Some(cache), Err(Code::InvalidModel | Code::UnsupportedModel)) => is_stale = cache.reject().await,
                (Some(_), Err(_)) => cache::settle().await,
            }
            if outcome.is_ok() || !is_stale || start == STARTS {
                return outcome;
            }
        }
    }

    /// Whether a load has finished before, and its files are still in the cache.
    pub fn is_cached(&self) -> bool {
        matches!(&self.0.place, Location::Remote(origin) if origin.cache.as_ref().is_some_and(CacheEntry::is_complete))
    }

    /// The hub id, the URL or the local folder's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The path of the `.gguf` file that the source names.
    pub fn gguf_file(&self) -> Option<&str> {
        self.0.gguf_file.as_deref()
    }

    pub async fn file(&self, path: &str) -> Result<File> {
        self.find(path).await?
    }

    pub async fn file_optional(&self, path: &str) -> Result<Option<File>> {
        Ok(self.find(path).await?.ok())
    }

    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let file = self.file(path).await?;
        file.read(0..file.size()).await
    }

    pub async fn read_optional(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.file_optional(path).await? else { return Ok(None) };
        file.read(0..file.size()).await.map(Some)
    }

    /// Reads the headers of `{folder}/{stem}.safetensors` or of its shards. `folder` is empty for the top one.
    pub async fn tensors(&self, folder: &str, stem: &str) -> Result<TensorIndex> {
        let path = |name: &str| if folder.is_empty() { name.into() } else { format!("{folder}/{name}") };
        let absent = match self.find(&path(&format!("{stem}.safetensors"))).await? {
            Ok(file) => {
                let tensors = read_header(&file).await?.into_iter().map(|(name, info)| (name, (file.clone(), info)));
                return Ok(TensorIndex::new(tensors.collect()));
            }
            Err(absent) => absent,
        };
        let index = path(&format!("{stem}.safetensors.index.json"));
        let Some(bytes) = self.read_optional(&index).await? else {
            return Err(Error::new(absent.code, format!("{}, nor {index}", absent.message)));
        };
        let shards = safetensors::parse_shards(&index, &bytes)?;
        let reads = shards.into_iter().map(|(shard, names)| self.read_shard(path(&shard), names));
        let tensors = stream::iter(reads).buffered(HEADER_LANES).try_concat().await?;
        Ok(TensorIndex::new(tensors.into_iter().collect()))
    }

    async fn read_shard(&self, path: String, names: Vec<String>) -> Result<Vec<(String, (File, TensorInfo))>> {
        let file = self.file(&path).await?;
        let mut header = read_header(&file).await?;
        let locate = |name: String| match header.remove(&name) {
            Some(info) => Ok((name, (file.clone(), info))),
            None => Err(error!(InvalidModel, "{path}: expected tensor {name}, which the index puts there, found none")),
        };
        names.into_iter().map(locate).collect()
    }

    /// The inner error says that there is no such file.
    async fn find(&self, path: &str) -> Result<Result<File>> {
        let name = self.name();
        ensure!(is_relative_path(path), InvalidModel, "expected the path of a file in {name}, found {path:?}");
        if let Some(known) = self.0.files.borrow().get(path) {
            return Ok(known.clone());
        }
        let file = match &self.0.place {
            Location::Local(local) => local
                .find(path)
                .await?
                .map(|blob| File::local(path, blob))
                .ok_or_else(|| status::missing(name, path, "none")),
            Location::Remote(origin) => {
                Download::find(origin, path).await?.map(|download| File::remote(path, download))
            }
        };
        Ok(self.0.files.borrow_mut().entry(path.into()).or_insert(file).clone())
    }
}

async fn read_header(file: &File) -> Result<BTreeMap<String, TensorInfo>> {
    let start = file.read(0..file.size().min(64)).await?;
    let header = file.read(safetensors::locate_header(file.path(), &start, file.size())?).await?;
    safetensors::parse_header(file.path(), &header, file.size())
}
