//! The files of one model, wherever they are.

mod attempts;
mod projector;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

pub use self::attempts::Wanted;
use super::address::{Address, Scope, Source, SourceOptions, is_gguf};
use super::cache::{CacheEntry, Trust};
use super::file::File;
use super::gguf::{self, GgufHeader};
use super::http::download::{Download, Origin};
use super::http::remote::{Found, Remote};
use super::http::status::{self, Version};
use super::index::TensorIndex;
use super::listing::{Listing, is_projector};
use super::local::Local;
use super::safetensors;
use crate::base::{Code, Error, Result, alternatives, json};
use crate::formats::is_relative_path;
use crate::{bail, ensure};

/// How transformers, diffusers and PEFT name their files of weights.
const STEMS: [&str; 4] = ["model", "diffusion_pytorch_model", "pytorch_lora_weights", "adapter_model"];

/// One network of a checkpoint, by where its safetensors would be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part<'a> {
    /// Empty for the top one.
    pub folder: &'a str,
    /// The file's name without `.safetensors`.
    pub stem: &'static str,
}

impl Part<'_> {
    /// The only network of a transformers folder or of a GGUF file.
    pub const MODEL: Self = Self { folder: "", stem: "model" };

    pub(super) fn path(self, name: &str) -> String {
        if self.folder.is_empty() { name.into() } else { format!("{}/{name}", self.folder) }
    }
}

/// Clones share one state. A file that was seen once is either read as it was then or not at all.
#[derive(Clone)]
pub struct Checkpoint(Rc<CheckpointState>);

struct CheckpointState {
    name: String,
    /// The file that the source names, if it is not a folder.
    single_file: Option<String>,
    scope: Scope,
    place: Location,
    /// Each file that was looked up, or the error that says it is missing.
    files: RefCell<BTreeMap<String, Result<File>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Load,
    Download,
    /// It stores nothing.
    Inspect,
}

enum Location {
    Local(Local),
    Remote(Rc<Origin>),
}

impl Checkpoint {
    /// Whether the server has another version of any file that the cached model was built from.
    pub async fn has_update(source: Source, options: SourceOptions) -> Result<bool> {
        for options in options.readings(&source) {
            let checkpoint = Self::new(source.clone(), &options, Purpose::Inspect, Trust::Never).await?;
            let known = checkpoint.cache().map(CacheEntry::known_files).unwrap_or_default();
            if let (Location::Remote(origin), false) = (&checkpoint.0.place, known.is_empty()) {
                return Self::differs(origin, known).await;
            }
        }
        Ok(false)
    }

    async fn differs(origin: &Origin, known: BTreeMap<String, Option<Version>>) -> Result<bool> {
        for (path, cached) in known {
            let is_same = match (origin.remote.find(&path).await?, cached) {
                // Where the server gives no validator, only the size can tell.
                (Ok(Found { version, .. }), Some(cached)) => {
                    version.size == cached.size && (version.validator.is_none() || version == cached)
                }
                (found, cached) => found.is_err() && cached.is_none(),
            };
            if !is_same {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn new(source: Source, options: &SourceOptions, purpose: Purpose, trust: Trust) -> Result<Self> {
        let remote = async |address: Address| {
            let remote = Remote::new(address, options.token.clone())?;
            // An extension's files are on the disk already, and change with the extension.
            let cache = match options.cache && !remote.address.is_in_extension() {
                true => CacheEntry::open(&remote.address, purpose != Purpose::Inspect, trust).await,
                false => None,
            };
            if let Some(commit) = cache.as_ref().and_then(CacheEntry::commit) {
                remote.commit.get_or_init(|| commit);
            }
            Result::<_>::Ok(Location::Remote(Rc::new(Origin { remote, cache })))
        };
        let place = match (Address::of(&source, options)?, source) {
            (Some(address), _) => remote(address).await?,
            (None, Source::Files(files)) => Location::Local(Local::of_files(files)?),
            (None, Source::Directory(handle)) => Location::Local(Local::Directory(handle)),
            (None, _) => bail!(Internal, "a remote source has no address"),
        };
        let (name, single_file) = match &place {
            Location::Local(local) => match local.gguf_file().await? {
                None if options.scope == Scope::Tensors => {
                    (local.name(), local.only_safetensors().await?.filter(|path| options.is_single_file(path)))
                }
                file => (local.name(), file),
            },
            Location::Remote(origin) => (origin.remote.address.name.clone(), remote_file(origin).await?),
        };
        Ok(Self(Rc::new(CheckpointState { name, single_file, scope: options.scope, place, files: RefCell::default() })))
    }

    /// Adds to an error about a missing config or missing weights what there is in their place.
    async fn explain(&self, error: &mut Error) {
        let is_about = |path: &&str| match self.0.files.borrow().get(*path) {
            Some(Err(missing)) => error.message.starts_with(&missing.message),
            _ => false,
        };
        if ["config.json", "model.safetensors"].iter().any(is_about) {
            let listing = self.listing().await;
            error
                .message
                .extend(listing.ok().and_then(|files| files.advice(self.name())).map(|text| format!(". {text}")));
        }
    }

    /// Whether what has been read was loaded before, and is still in the cache.
    pub fn is_cached(&self) -> bool {
        self.cache().is_some_and(|cache| cache.serves(self.0.scope))
    }

    fn cache(&self) -> Option<&CacheEntry> {
        if let Location::Remote(origin) = &self.0.place { origin.cache.as_ref() } else { None }
    }

    /// For a load of tensors alone. The answer for the config tells the hub's commit, which a redirect to the weights
    /// hides. An update also reads the cached version's other small files, so that its successor has a tokenizer.
    pub async fn read_small_files(&self) -> Result<()> {
        if self.is_folder() {
            self.read_optional("config.json").await?;
        }
        let known = self.cache().filter(|cache| !cache.is_complete()).map(CacheEntry::known_files).unwrap_or_default();
        for path in known.keys().filter(|path| path.ends_with(".json") || path.ends_with(".jinja")) {
            self.read_optional(path).await?;
        }
        Ok(())
    }

    /// The hub id, the URL or the local folder's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether the source names no single file.
    pub fn is_folder(&self) -> bool {
        self.0.single_file.is_none()
    }

    /// The path of the `.gguf` file that the source names.
    pub fn gguf_file(&self) -> Option<&str> {
        self.0.single_file.as_deref().filter(|path| is_gguf(path))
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

    /// A JSON file, or null if there is none.
    pub async fn read_json(&self, path: &str) -> Result<Value> {
        self.read_optional(path).await?.map_or(Ok(Value::Null), |bytes| json::parse(path, &bytes))
    }

    /// Adds the files that have been looked up since a model's load to its cached version, so that they too are found
    /// with no network.
    pub async fn remember_files(&self) {
        if let (Location::Remote(origin), Some(cache)) = (&self.0.place, self.cache()) {
            cache.finish(origin.remote.commit.get().cloned(), self.0.scope).await;
        }
    }

    /// As [`read_optional`](Self::read_optional), for a file that earlier releases never looked for. A model that one
    /// of them cached has to load with no request, so there it counts as absent.
    pub async fn read_if_known(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if self.cache().is_some_and(|cache| cache.was_completed_without(path)) {
            return Ok(None);
        }
        self.read_optional(path).await
    }

    /// Reads the headers of a part's files, in whichever format they are. GGUF's come with their metadata.
    pub async fn tensors(&self, part: Part<'_>) -> Result<(TensorIndex, Option<GgufHeader>)> {
        match self.0.single_file.as_deref().filter(|_| part == Part::MODEL) {
            Some(path) if !is_gguf(path) => Ok((safetensors::read_one(self.file(path).await?).await?, None)),
            Some(path) => gguf::read(self, path).await.map(|(tensors, header)| (tensors, Some(header))),
            None => Ok((safetensors::read(self, part).await?, None)),
        }
    }

    /// The headers of a network whose files may be named in any usual way, at the top or in `folder`. A repository's
    /// only safetensors file may have any name.
    pub async fn find_tensors(&self, folder: &'static str) -> Result<(TensorIndex, Option<GgufHeader>)> {
        if !self.is_folder() {
            return self.tensors(Part::MODEL).await;
        }
        let usual = STEMS.iter().flat_map(|&stem| [Part { folder: "", stem }, Part { folder, stem }]);
        for part in usual {
            for ending in ["safetensors", "safetensors.index.json"] {
                if self.file_optional(&part.path(&format!("{}.{ending}", part.stem))).await?.is_some() {
                    return self.tensors(part).await;
                }
            }
        }
        let mut paths =
            self.cache().filter(|cache| cache.is_complete()).map(CacheEntry::present_files).unwrap_or_default();
        if !paths.iter().any(|path| path.ends_with(".safetensors")) {
            paths = self.listing().await.map(|listing| listing.paths).unwrap_or_default();
        }
        paths.retain(|path| path.ends_with(".safetensors"));
        match &paths[..] {
            [] => self.tensors(Part::MODEL).await,
            [only] => Ok((safetensors::read_one(self.file(only).await?).await?, None)),
            several => {
                let (name, choices) = (self.name(), alternatives(several.iter().take(20).map(String::as_str)));
                bail!(InvalidModel, "expected one safetensors file in {name}, found several. Name one of {choices}")
            }
        }
    }

    async fn listing(&self) -> Result<Listing> {
        match &self.0.place {
            Location::Local(local) => local.paths().await.map(|paths| Listing { paths, base_model: None }),
            Location::Remote(origin) => origin.remote.list(false).await,
        }
    }

    /// The inner error says that there is no such file.
    pub(super) async fn find(&self, path: &str) -> Result<Result<File>> {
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

/// A model in the cache knows the file of its variant, and so loads without the network.
async fn remote_file(Origin { remote, cache }: &Origin) -> Result<Option<String>> {
    let Some(variant) = &remote.address.variant else { return Ok(remote.address.file.clone()) };
    let known = cache.as_ref().and_then(|cache| cache.present_files().into_iter().find(|path| !is_projector(path)));
    if known.is_some() && cache.as_ref().is_some_and(CacheEntry::is_complete) {
        return Ok(known);
    }
    match remote.list(true).await {
        Err(error) if error.code == Code::Network && known.is_some() => Ok(known),
        listing => listing?.choose(remote.address.folder(), variant).map(Some),
    }
}
