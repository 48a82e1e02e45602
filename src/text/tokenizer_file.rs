//! Reads `tokenizer.json`, first refusing the damage on which `tokenizers` would panic.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokenizers::normalizers::Precompiled;

use crate::base::{Result, json};
use crate::{ensure, error};

pub const NAME: &str = "tokenizer.json";

/// What the checks need of the file. Reading them also checks the syntax of the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    #[serde(rename = "decoder")]
    _decoder: Value,
    model: ModelSection,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelSection {
    continuing_subword_prefix: Option<String>,
    vocab: LongestToken,
    merges: Option<Vec<Merge>>,
}

/// The bytes in the longest key of a vocabulary. One that is a list has no merges, and counts as 0.
#[derive(Default)]
struct LongestToken(usize);

impl<'de> Deserialize<'de> for LongestToken {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

impl<'de> Visitor<'de> for LongestToken {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut tokens: A) -> Result<Self, A::Error> {
        while let Some((token, IgnoredAny)) = tokens.next_entry::<String, _>()? {
            self.0 = self.0.max(token.len());
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, tokens: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(tokens).map(|_| self)
    }
}

/// The bytes in a merge's first token, and its second. It is empty for what `tokenizers` itself skips or refuses.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Merge(Option<(usize, String)>);

impl From<Value> for Merge {
    fn from(merge: Value) -> Self {
        let pair = match merge.as_str() {
            Some(line) => line.split_once(' ').filter(|_| !line.starts_with("#version")),
            None => merge[0].as_str().zip(merge[1].as_str()),
        };
        Self(pair.map(|(first, second)| (first.len(), second.into())))
    }
}

pub fn parse(bytes: &[u8]) -> Result<tokenizers::Tokenizer> {
    let outline: Outline = json::parse(NAME, bytes)?;
    check_normalizer(&outline.normalizer)
        .and(check_pre_tokenizer(&outline.pre_tokenizer))
        .and(check_post_processor(&outline.post_processor))
        .and(check_merges(outline.model))
        .map_err(|error| error.context(NAME))?;
    json::parse(NAME, bytes)
}

/// `tokenizers` cuts the prefix off each merge's second token, and joins the two in a buffer as long as the longest.
fn check_merges(
    ModelSection { continuing_subword_prefix, vocab: LongestToken(longest), merges }: ModelSection,
) -> Result<()> {
    let prefix = continuing_subword_prefix.map_or(0, |prefix| prefix.len());
    for (index, merge) in merges.iter().flatten().enumerate() {
        let Merge(Some((first, second))) = merge else { continue };
        ensure!(
            second.get(prefix..).is_some_and(|rest| first + rest.len() <= longest),
            InvalidModel,
            "expected merge {index} to make a token of the vocabulary, found that it makes none"
        );
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn check_normalizer(normalizer: &Value) -> Result<()> {
    if normalizer["type"] == "Precompiled" {
        serde_json::from_str::<Precompiled>(&normalizer.to_string())
            .map_err(|cause| error!(InvalidModel, "the Precompiled normalizer is damaged: {cause}"))?;
    }
    items(&normalizer["normalizers"]).try_for_each(check_normalizer)
}

fn check_pre_tokenizer(step: &Value) -> Result<()> {
    ensure!(step["length"] != 0, InvalidModel, "expected a pre-tokenizer with a positive length, found 0");
    items(&step["pretokenizers"]).try_for_each(check_pre_tokenizer)
}

fn count_templates(processor: &Value) -> usize {
    usize::from(processor["single"].is_array()) + items(&processor["processors"]).map(count_templates).sum::<usize>()
}

fn check_post_processor(processor: &Value) -> Result<()> {
    // A second template would take each piece that the first makes for a text of its own.
    ensure!(count_templates(processor) <= 1, InvalidModel, "expected one template in the post-processor, found more");
    for piece in items(&processor["single"]) {
        ensure!(
            piece["Sequence"]["id"] != "B",
            InvalidModel,
            "the post-processor for a single text names a second one"
        );
        if let Some(name) = piece["SpecialToken"]["id"].as_str() {
            let defined = processor["special_tokens"][name].is_object();
            ensure!(defined, InvalidModel, "the post-processor uses the token {name:?} and does not define it");
        }
    }
    items(&processor["processors"]).try_for_each(check_post_processor)
}
