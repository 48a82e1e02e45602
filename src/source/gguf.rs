//! Reads the headers of a GGUF model. It may be split over several files, of which the first has the metadata.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::checkpoint::Checkpoint;
use super::file::File;
use super::index::TensorIndex;
use crate::base::Result;
use crate::formats::TensorInfo;
use crate::formats::gguf::{Header, MAX_HEADER_BYTES, Metadata, ParsedHeader, parse_header};
use crate::formats::safetensors::{MAX_SHARDS, MAX_TENSORS};
use crate::{bail, ensure};

/// Nothing says how long a header is, so this much is read first, and then as much again as there is.
const FIRST_READ_BYTES: u64 = 256 << 10;
const HEADER_LANES: usize = 4;

/// What a GGUF model says besides its tensors. It holds the tokenizer, so it is dropped once that is built.
pub struct GgufHeader {
    /// That of the first file.
    pub path: String,
    pub metadata: Metadata,
}

/// `path` names the model's file, or any one of its parts.
pub async fn read(checkpoint: &Checkpoint, path: &str) -> Result<(TensorIndex, GgufHeader)> {
    let mut paths = part_paths(path)?;
    let (count, path, mut tensors) = (paths.len(), paths.remove(0), BTreeMap::new());
    let (file, first) = read_part(checkpoint, &path, 0, count).await?;
    add(&mut tensors, &file, first.tensors)?;
    let reads = paths.iter().zip(1..).map(|(path, place)| read_part(checkpoint, path, place, count));
    let mut parts = stream::iter(reads).buffered(HEADER_LANES);
    while let Some((file, header)) = parts.try_next().await? {
        add(&mut tensors, &file, header.tensors)?;
    }
    Ok((TensorIndex::of_gguf(tensors), GgufHeader { path, metadata: first.metadata }))
}

fn add(all: &mut BTreeMap<String, (File, TensorInfo)>, file: &File, own: BTreeMap<String, TensorInfo>) -> Result<()> {
    let (path, count) = (file.path(), all.len() + own.len());
    ensure!(count <= MAX_TENSORS, InvalidModel, "{path}: expected at most {MAX_TENSORS} tensors, found {count}");
    for (name, info) in own {
        if let Some((other, _)) = all.insert(name.clone(), (file.clone(), info)) {
            bail!(InvalidModel, "{path}: tensor {name} is also in {}", other.path());
        }
    }
    Ok(())
}

/// All the parts that a name such as `model-00001-of-00003.gguf` implies, or else `path` alone.
fn part_paths(path: &str) -> Result<Vec<String>> {
    let number = |digits: &str| {
        digits.parse::<usize>().ok().filter(|_| digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let split = || {
        let (name, extension) = path.rsplit_once('.')?;
        let (name, count) = name.rsplit_once("-of-")?;
        let (stem, place) = name.rsplit_once('-')?;
        let count = number(count)?;
        (1..=count).contains(&number(place)?).then_some((stem, count, extension))
    };
    let Some((stem, count, extension)) = split() else { return Ok(vec![path.into()]) };
    ensure!(count <= MAX_SHARDS, InvalidModel, "{path}: expected at most {MAX_SHARDS} parts, found {count}");
    Ok((1..=count).map(|place| format!("{stem}-{place:05}-of-{count:05}.{extension}")).collect())
}

async fn read_part(checkpoint: &Checkpoint, path: &str, place: u64, count: usize) -> Result<(File, Header)> {
    let file = checkpoint.file(path).await?;
    let header = read_header(&file).await?;
    let stated = |key| header.metadata.scalars()[key].as_u64().unwrap_or(0);
    let (stated_place, stated_count) = (stated("split.no"), stated("split.count").max(1));
    ensure!(
        (stated_place, stated_count) == (place, count as u64),
        InvalidModel,
        "{path}: expected part {} of {count}, as its name says, found part {} of {stated_count} (the parts of a model \
         have names like model-00001-of-00002.gguf)",
        place + 1,
        stated_place.saturating_add(1)
    );
    Ok((file, header))
}

async fn read_header(file: &File) -> Result<Header> {
    let (mut start, mut needed) = (Vec::new(), FIRST_READ_BYTES);
    loop {
        let held = start.len() as u64;
        start.extend(file.read(held..needed.max(2 * held).min(MAX_HEADER_BYTES).min(file.size())).await?);
        match parse_header(file.path(), &start, file.size())? {
            ParsedHeader::Whole(header) => return Ok(header),
            ParsedHeader::Needs(bytes) => needed = bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_any_part_leads_to_all() {
        let parts = ["q/m-1-00001-of-00002.GGUF", "q/m-1-00002-of-00002.GGUF"];
        for part in parts {
            assert_eq!(part_paths(part).unwrap(), parts);
        }
        for alone in ["m.gguf", "m-1-of-2.gguf", "m-00003-of-00002.gguf", "best-of-00002.gguf", "m-+0001-of-00002.gguf"]
        {
            assert_eq!(part_paths(alone).unwrap(), [alone]);
        }
        assert!(part_paths("m-00001-of-99999.gguf").unwrap_err().message.contains("at most 1024 parts"));
    }
}
