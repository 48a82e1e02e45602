//! From a request's messages or prompts to token ids that fit the model.

use std::rc::Rc;

use serde_json::{Map, Value};

use super::reasoning::Phase;
use super::request::{Limits, MAX_CHOICES};
use super::tools::Tools;
use super::{messages, past_reasoning};
use crate::base::Result;
use crate::base::fields::{Fields, integer, wrong};
use crate::base::pause::Pause;
use crate::language::model_text::ModelText;
use crate::models::vit::TowerFamily;
use crate::text::{Conversation, Encoded, MAX_TEXT_BYTES};
use crate::vision::SeenPicture;
use crate::{bail, ensure};

/// Names that the request itself fills, or that are options of transformers and not variables of a template.
const RESERVED_VARIABLES: [&str; 4] = ["messages", "tools", "chat_template", "continue_final_message"];

pub struct Prompt {
    pub tokens: Vec<u32>,
    /// Where the reply begins.
    pub phase: Phase,
    /// Of each part that is a picture.
    pub picture_paths: Vec<String>,
    /// Held for as long as the engine may ask for their rows.
    pub pictures: Vec<Rc<SeenPicture>>,
}

/// A conversation, with all that its template is given.
pub struct Chat<'a> {
    model: &'a ModelText,
    messages: Vec<Value>,
    picture_paths: Vec<String>,
    tools: Option<&'a Tools>,
    pub variables: Map<String, Value>,
    parse_special: bool,
    local_time: u64,
}

impl<'a> Chat<'a> {
    pub fn read(fields: &Fields, model: &'a ModelText, tools: Option<&'a Tools>, local_time: u64) -> Result<Self> {
        let ((messages, picture_paths), parse_special) = (messages::read(fields)?, fields.is_on("parse_special")?);
        if let Some(path) = picture_paths.first().filter(|_| model.sight.is_none()) {
            bail!(
                InvalidArgument,
                "{path}.type: expected text, found a picture, which this model cannot see. Qwen3.5 and SmolVLM can"
            );
        }
        let variables =
            fields.optional("chat_template_kwargs", "an object", Value::as_object)?.cloned().unwrap_or_default();
        if let Some(name) = RESERVED_VARIABLES.iter().find(|name| variables.contains_key(**name)) {
            bail!(
                InvalidArgument,
                "chat_template_kwargs.{name}: expected a variable of the template, found a reserved name"
            );
        }
        Ok(Self { model, messages, picture_paths, tools, variables, parse_special, local_time })
    }

    pub fn render(&self) -> Result<String> {
        let Self { model, ref variables, local_time, .. } = *self;
        let (mut messages, mut tools) = (self.messages.clone(), self.tools.map(|tools| &tools.definitions));
        if tools.is_some()
            || messages.iter().any(|message| message["role"] == "tool" || message["tool_calls"].is_array())
        {
            (messages, tools) = model.convention().present(messages, tools);
        }
        let reasoned = messages.iter_mut().filter(|message| message[past_reasoning::KEY].is_string());
        reasoned.for_each(|message| model.past_reasoning().present(message));
        // Its templates take nothing but lists of parts, which is what a processor gives them.
        if model.sight == Some(TowerFamily::Siglip) {
            messages
                .iter_mut()
                .for_each(|message| message["content"] = messages::parts(message["content"].take()).into());
        }
        model.template.render(&Conversation { messages: &messages, tools, variables, local_time })
    }

    /// The ids of `text`, which [`render`](Self::render) gave, as far as it takes to know the first `wanted`.
    pub async fn encode(mut self, text: &str, wanted: usize) -> Result<Encoded> {
        let ModelText { tokenizer, chat_start, .. } = self.model;
        let mut encoded = tokenizer.encode_start(text, wanted, None).await?;
        // Looking for control tokens reads all the text, so it waits until that is known to fit. Few chats have any.
        if !self.parse_special
            && encoded.ids.len() < wanted
            && let Some(marker) = tokenizer.protect(messages::untrusted_texts(&mut self.messages), text)?
        {
            encoded = tokenizer.encode_start(&self.render()?, wanted, Some(marker)).await?;
        }
        if let Some(start) = chat_start.filter(|start| encoded.ids.first() != Some(start)) {
            encoded.ids.insert(0, start);
        }
        Ok(encoded)
    }
}

pub async fn read_chat(
    fields: &Fields<'_>,
    model: &ModelText,
    tools: Option<&Tools>,
    limits: Limits,
    local_time: u64,
) -> Result<Prompt> {
    let chat = Chat::read(fields, model, tools, local_time)?;
    let (text, picture_paths) = (chat.render()?, chat.picture_paths.clone());
    let encoded = chat.encode(&text, limits.context_length as usize).await?;
    let phase = match model.reasoning {
        Some(tags) if text.trim_end().ends_with(tags.open) => Phase::ReasoningStart,
        Some(_) => Phase::Undecided,
        None => Phase::Answer,
    };
    Ok(Prompt { tokens: check_tokens("messages", encoded, limits)?, phase, picture_paths, pictures: Vec::new() })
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
            model.tokenizer.encode_input(text, limits.context_length as usize).await?
        }
        Value::Array(_) => Encoded { ids: token_ids(path, prompt)?, is_whole: true },
        other => return Err(wrong(path, "a string or a list of token ids", other)),
    };
    Ok(Prompt {
        tokens: check_tokens(path, tokens, limits)?,
        phase: Phase::Answer,
        picture_paths: Vec::new(),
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

fn check_tokens(path: &str, encoded: Encoded, Limits { context_length, vocab_size }: Limits) -> Result<Vec<u32>> {
    let Encoded { ids: tokens, is_whole } = encoded;
    let count = tokens.len();
    ensure!(count > 0, InvalidArgument, "{path}: expected at least one token, found none");
    ensure!(
        count < context_length as usize,
        ContextOverflow,
        "{path}: the prompt has {}{count} tokens, and the maximum context length of {context_length} tokens must hold it \
         and a reply",
        if is_whole { "" } else { "more than " }
    );
    if let Some(id) = tokens.iter().find(|id| **id >= vocab_size) {
        bail!(
            InvalidArgument,
            "{path}: expected token ids below the model's vocabulary size of {vocab_size}, found {id}"
        );
    }
    Ok(tokens)
}
