//! Reads `tokenizer.json`.
//!
//! `tokenizers` reads a model by way of two trees of generic values, which for a large BPE vocabulary takes most of a
//! load's time and memory. So that one kind goes straight to the library's builder, and the others are left to it.

use std::fmt;

use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::Precompiled;
use tokenizers::{
    AddedToken, DecoderWrapper, ModelWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Tokenizer,
};

use crate::{Result, invalid};

/// Truncation and padding are left out: they are whatever the last training run set, and transformers ignores them too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TokenizerFile {
    version: Option<String>,
    added_tokens: Vec<AddedToken>,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    decoder: Value,
    model: ModelSection,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelSection {
    r#type: Option<String>,
    vocab: MapOrList,
    merges: Option<Vec<Merge>>,
    dropout: Option<f32>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

/// A vocabulary that is a map. Unigram's, which is a list, is skipped.
#[derive(Default)]
struct MapOrList(Option<Vocab>);

impl<'de> Deserialize<'de> for MapOrList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(None))
    }
}

impl<'de> Visitor<'de> for MapOrList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(self, tokens: A) -> Result<Self, A::Error> {
        Vocab::deserialize(serde::de::value::MapAccessDeserializer::new(tokens)).map(|vocab| Self(Some(vocab)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, tokens: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(tokens).map(|_| self)
    }
}

/// A pair of tokens, which older files write with a space between them. Their `#version` line is no merge.
struct Merge(Option<(String, String)>);

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(None))
    }
}

impl<'de> Visitor<'de> for Merge {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a merge of two tokens")
    }

    fn visit_str<E: Error>(self, line: &str) -> Result<Self, E> {
        match line.split_once(' ') {
            _ if line.starts_with("#version") => Ok(self),
            Some((first, second)) if !second.contains(' ') => Ok(Self(Some((first.into(), second.into())))),
            _ => Err(E::invalid_value(serde::de::Unexpected::Str(line), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self, A::Error> {
        Deserialize::deserialize(serde::de::value::SeqAccessDeserializer::new(pair)).map(|pair| Self(Some(pair)))
    }
}

/// Takes the file's bytes, so that their memory serves again for the tables.
pub fn parse(bytes: Vec<u8>) -> Result<Tokenizer> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let mut file: TokenizerFile = serde_json::from_slice(json)?;
    check_normalizer(&file.normalizer)?;
    check_pre_tokenizer(&file.pre_tokenizer)?;
    check_post_processor(&file.post_processor)?;
    let is_bpe = file.model.r#type.as_deref().is_none_or(|kind| kind == "BPE");
    if let Some(version) = file.version.filter(|version| version != "1.0") {
        return Err(invalid(format_args!("expected version 1.0, found {version:.40}")));
    }
    let model: ModelWrapper = match (is_bpe, file.model.vocab.0.take(), file.model.merges.take()) {
        (true, Some(vocab), Some(merges)) => {
            drop(bytes);
            bpe(file.model, vocab, merges.into_iter().filter_map(|merge| merge.0).collect())?.into()
        }
        _ => ModelWrapper::deserialize(serde_json::from_slice::<Value>(json)?["model"].take())?,
    };
    let mut tokenizer = Tokenizer::new(model);
    tokenizer
        .with_normalizer(Option::<NormalizerWrapper>::deserialize(file.normalizer)?)?
        .with_pre_tokenizer(Option::<PreTokenizerWrapper>::deserialize(file.pre_tokenizer)?)
        .with_post_processor(Option::<PostProcessorWrapper>::deserialize(file.post_processor)?)
        .with_decoder(Option::<DecoderWrapper>::deserialize(file.decoder)?)
        .add_tokens(file.added_tokens)?;
    Ok(tokenizer)
}

fn bpe(model: ModelSection, vocab: Vocab, merges: Merges) -> Result<BPE> {
    check_merges(&vocab, &merges, model.continuing_subword_prefix.as_deref().unwrap_or(""))?;
    let mut builder = (BPE::builder().vocab_and_merges(vocab, merges))
        .fuse_unk(model.fuse_unk.unwrap_or(false))
        .byte_fallback(model.byte_fallback.unwrap_or(false))
        .ignore_merges(model.ignore_merges.unwrap_or(false));
    if let Some(dropout) = model.dropout {
        builder = builder.dropout(dropout);
    }
    if let Some(token) = model.unk_token {
        builder = builder.unk_token(token);
    }
    if let Some(prefix) = model.continuing_subword_prefix {
        builder = builder.continuing_subword_prefix(prefix);
    }
    if let Some(suffix) = model.end_of_word_suffix {
        builder = builder.end_of_word_suffix(suffix);
    }
    Ok(builder.build()?)
}

// `tokenizers` panics on what follows. The sandbox would contain that, but these errors can name the cause.

/// It cuts the prefix off each merge's second token, and joins the two in a buffer as long as the longest token.
fn check_merges(vocab: &Vocab, merges: &Merges, prefix: &str) -> Result<()> {
    let longest = vocab.keys().map(String::len).max().unwrap_or(0);
    let fits = |(first, second): &(String, String)| {
        second.get(prefix.len()..).is_some_and(|rest| first.len() + rest.len() <= longest)
    };
    match merges.iter().position(|merge| !fits(merge)) {
        Some(index) => Err(invalid(format_args!(
            "expected merge {index} to make a token of the vocabulary, found that it makes none"
        ))),
        None => Ok(()),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn check_normalizer(normalizer: &Value) -> Result<()> {
    if normalizer["type"] == "Precompiled" {
        serde_json::from_str::<Precompiled>(&normalizer.to_string())
            .map_err(|cause| invalid(format_args!("the Precompiled normalizer is damaged: {cause}")))?;
    }
    items(&normalizer["normalizers"]).try_for_each(check_normalizer)
}

fn check_pre_tokenizer(step: &Value) -> Result<()> {
    if step["length"] == 0 {
        return Err(invalid("expected a pre-tokenizer with a positive length, found 0"));
    }
    items(&step["pretokenizers"]).try_for_each(check_pre_tokenizer)
}

fn count_templates(processor: &Value) -> usize {
    usize::from(processor["single"].is_array()) + items(&processor["processors"]).map(count_templates).sum::<usize>()
}

fn check_post_processor(processor: &Value) -> Result<()> {
    // A second template would take each piece that the first makes for a text of its own.
    if count_templates(processor) > 1 {
        return Err(invalid("expected one template in the post-processor, found more"));
    }
    for piece in items(&processor["single"]) {
        if piece["Sequence"]["id"] == "B" {
            return Err(invalid("the post-processor for a single text names a second one"));
        }
        if let Some(name) =
            piece["SpecialToken"]["id"].as_str().filter(|name| !processor["special_tokens"][name].is_object())
        {
            return Err(invalid(format_args!("the post-processor uses the token {name:?} and does not define it")));
        }
    }
    items(&processor["processors"]).try_for_each(check_post_processor)
}
