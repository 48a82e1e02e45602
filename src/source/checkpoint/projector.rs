//! Finds the `mmproj` file, in which llama.cpp keeps the vision tower of a GGUF model.

use super::{Checkpoint, Location};
use crate::bail;
use crate::base::{Code, Result, alternatives};
use crate::source::cache::CacheEntry;
use crate::source::gguf::{self, GgufHeader};
use crate::source::index::TensorIndex;
use crate::source::listing::{Listing, is_projector};

impl Checkpoint {
    /// The one that the cache has, or the best that is listed, or else the first of the usual names that exists.
    pub async fn projector(&self) -> Result<(TensorIndex, GgufHeader)> {
        let model = self.gguf_file().unwrap_or_default();
        let mut paths =
            self.cache().filter(|cache| cache.is_complete()).map(CacheEntry::present_files).unwrap_or_default();
        paths.retain(|path| is_projector(path));
        if paths.is_empty() {
            paths = self.listed_projectors().await?;
        }
        let usual = ["F16.gguf", "BF16.gguf", model].map(|end| format!("mmproj-{end}"));
        let candidates = Listing::choose_projector(&paths, model).map_or(&usual[..], std::slice::from_ref);
        for path in candidates {
            if self.file_optional(path).await?.is_some() {
                return gguf::read(self, path).await;
            }
        }
        let names = alternatives(candidates.iter().map(String::as_str));
        bail!(InvalidArgument, "this model cannot see without an mmproj file beside {model}, such as {names}")
    }

    async fn listed_projectors(&self) -> Result<Vec<String>> {
        match &self.0.place {
            Location::Local(local) => local.projectors().await,
            Location::Remote(origin) => match origin.remote.list(true).await {
                Err(error) if error.code == Code::Network => Err(error),
                listing => {
                    Ok(listing.unwrap_or_default().paths.into_iter().filter(|path| is_projector(path)).collect())
                }
            },
        }
    }
}
