//! From a request's messages or prompts to token ids that fit the model.

use std::rc::Rc;

use serde_json::Value;

use super::chat::Chat;
use super::reasoning::Phase;
use super::request::{Limits, MAX_CHOICES};
use crate::base::Result;
use crate::base::fields::{Fields, integer, wrong};
use crate::base::pause::Pause;
use crate::language::model_text::ModelText;
use crate::text::{Encoded, MAX_TEXT_BYTES};
use crate::vision::{ChatPictures, SeenPicture};
use crate::{bail, ensure, error};

/// A prompt of this length is tokenized to its end even if it cannot fit, so that the error can say by how much.
pub const ALWAYS_COUNTED_BYTES: usize = 1 << 16;

pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Where the reply begins.
    pub phase: Phase,
    /// Whether the reply goes on from the prompt's text, so that a space before its first word counts.
    pub is_continued: bool,
    /// Held for as long as the engine may ask for their rows.
    pub pictures: Vec<Rc<SeenPicture>>,
}

pub async fn of_chat(mut chat: Chat<'_>, limits: Limits, pictures: &mut ChatPictures) -> Result<Prompt> {
    let (text, tokenizer, paths) = (chat.render()?, &chat.model.tokenizer, std::mem::take(&mut chat.picture_paths));
    let (phase, is_continued) = (chat.phase(&text), chat.continued_text().is_some_and(|begun| !begun.is_empty()));
    let mut tokens = check_tokens("messages", chat.encode(&text, wanted_tokens(&text, limits)).await?, limits)?;
    let placing = pictures.place(&mut tokens, &paths, tokenizer, [limits.max_prompt, limits.context_length]);
    let pictures = Box::pin(placing).await?;
    Ok(Prompt { tokens, phase, is_continued, pictures })
}

/// How many of a text's tokens it takes to know whether it fits.
fn wanted_tokens(text: &str, limits: Limits) -> usize {
    if text.len() <= ALWAYS_COUNTED_BYTES { usize::MAX } else { limits.max_prompt.saturating_add(1) as usize }
}

pub async fn read_completions(fields: &Fields<'_>, model: &ModelText, limits: Limits) -> Result<Vec<Prompt>> {
    match fields.get("prompt").unwrap_or(&Value::Null) {
        Value::Array(batch) if batch.first().is_some_and(|first| first.is_string() || first.is_array()) => {
            let count = batch.len();
            ensure!(
                count <= MAX_CHOICES as usize,
                InvalidArgument,
                "prompt: expected at most {MAX_CHOICES} prompts, found {count}"
            );
            let (mut prompts, mut pause) = (Vec::new(), Pause::start());
            for (index, one) in batch.iter().enumerate() {
                prompts.push(completion(&format!("prompt[{index}]"), one, model, limits).await?);
                pause.if_due().await;
            }
            Ok(prompts)
        }
        one => Ok(vec![completion("prompt", one, model, limits).await?]),
    }
}

async fn completion(path: &str, prompt: &Value, model: &ModelText, limits: Limits) -> Result<Prompt> {
    let tokens = match prompt {
        Value::String(text) => {
            check_size(path, text, limits)?;
            model.tokenizer.encode_input(text, wanted_tokens(text, limits)).await?
        }
        Value::Array(_) => Encoded { ids: token_ids(path, prompt)?, is_whole: true },
        other => return Err(wrong(path, "a string or a list of token ids", other)),
    };
    Ok(Prompt {
        tokens: check_tokens(path, tokens, limits)?,
        phase: Phase::Answer,
        is_continued: true,
        pictures: Vec::new(),
    })
}

pub fn token_ids(path: &str, list: &Value) -> Result<Vec<u32>> {
    let id = |(index, value): (usize, &Value)| {
        integer(value)
            .and_then(|id| u32::try_from(id).ok())
            .ok_or_else(|| wrong(&format!("{path}[{index}]"), "a token id", value))
    };
    list.as_array().ok_or_else(|| wrong(path, "a list of token ids", list))?.iter().enumerate().map(id).collect()
}

fn check_size(path: &str, text: &str, Limits { context_length, .. }: Limits) -> Result<()> {
    ensure!(
        text.len() <= MAX_TEXT_BYTES,
        ContextOverflow,
        "{path}: the prompt has {} bytes, over the limit of {MAX_TEXT_BYTES}, and the maximum context length is {context_length} tokens",
        text.len()
    );
    Ok(())
}

fn check_tokens(path: &str, encoded: Encoded, limits: Limits) -> Result<Vec<u32>> {
    let Limits { context_length, max_prompt, vocab_size } = limits;
    let Encoded { ids: tokens, is_whole } = encoded;
    let count = tokens.len();
    ensure!(count > 0, InvalidArgument, "{path}: expected at least one token, found none");
    if count > max_prompt as usize {
        let error = error!(
            ContextOverflow,
            "{path}: the prompt has {}{count} tokens, and the maximum context length of {context_length} tokens must \
             hold it and a reply",
            if is_whole { "" } else { "more than " }
        );
        return Err(error.with_sizes(count, context_length));
    }
    if let Some(id) = tokens.iter().find(|id| **id >= vocab_size) {
        bail!(
            InvalidArgument,
            "{path}: expected token ids below the model's vocabulary size of {vocab_size}, found {id}"
        );
    }
    Ok(tokens)
}
