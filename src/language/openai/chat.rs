//! A conversation, from a request's fields through its template to token ids.

use serde_json::{Map, Value};

use super::reasoning::Phase;
use super::tools::Tools;
use super::{messages, past_reasoning};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::language::model_text::ModelText;
use crate::models::vit::TowerFamily;
use crate::text::{Conversation, Encoded, MAX_TEXT_BYTES};
use crate::{bail, ensure};

/// Names that the request itself fills, or that are options of transformers and not variables of a template.
const RESERVED_VARIABLES: [&str; 4] = ["messages", "tools", "chat_template", "continue_final_message"];
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/// Stands at the end of a message that is to be continued, and so shows where the prompt has to end.
const END_MARK: &str = "HOLDFAST-CONTINUES-HERE";

/// A conversation, with all that its template is given.
pub struct Chat<'a> {
    pub model: &'a ModelText,
    pub messages: Vec<Value>,
    /// Of each part that is a picture.
    pub picture_paths: Vec<String>,
    settings: Settings<'a>,
}

#[derive(Clone)]
struct Settings<'a> {
    tools: Option<&'a Tools>,
    variables: Map<String, Value>,
    parse_special: bool,
    /// Whether the reply goes on from the last message.
    continues: bool,
    forbids_reasoning: bool,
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
        let mut variables =
            fields.optional("chat_template_kwargs", "an object", Value::as_object)?.cloned().unwrap_or_default();
        if let Some(name) = RESERVED_VARIABLES.iter().find(|name| variables.contains_key(**name)) {
            bail!(
                InvalidArgument,
                "chat_template_kwargs.{name}: expected a variable of the template, found a reserved name"
            );
        }
        let effort =
            fields.optional("reasoning_effort", "none, minimal, low, medium, high, xhigh or max", |value| {
                value.as_str().filter(|effort| EFFORTS.contains(effort))
            })?;
        if let Some(effort) = effort {
            variables.entry("reasoning_effort").or_insert(effort.into());
        }
        let forbids_reasoning =
            effort == Some("none") && *variables.entry("enable_thinking").or_insert(false.into()) == false;

        let (continues, adds_prompt) = (fields.is_on("continue_final_message")?, fields.flag("add_generation_prompt")?);
        let last_role = messages.last().map_or(&Value::Null, |last| &last["role"]);
        ensure!(
            !continues || last_role == "assistant",
            InvalidArgument,
            "continue_final_message: expected the last message to have the role \"assistant\", found {last_role}"
        );
        if continues && adds_prompt == Some(true) {
            return Err(fields.invalid("add_generation_prompt", "false beside continue_final_message"));
        }
        if let Some(is_added) = adds_prompt.or(continues.then_some(false)) {
            variables.insert("add_generation_prompt".into(), is_added.into());
        }
        let settings = Settings { tools, variables, parse_special, continues, forbids_reasoning, local_time };
        Ok(Self { model, messages, picture_paths, settings })
    }

    /// The same chat without the messages before `first`, but for those of the system.
    pub fn starting_at(&self, first: usize) -> Self {
        let (earlier, kept) = self.messages.split_at(first);
        let dropped_pictures: usize = earlier.iter().map(messages::picture_count).sum();
        Self {
            model: self.model,
            messages: earlier.iter().filter(|message| message["role"] == "system").chain(kept).cloned().collect(),
            picture_paths: self.picture_paths[dropped_pictures..].to_vec(),
            settings: self.settings.clone(),
        }
    }

    /// What the reply already has, if it goes on from the last message.
    pub fn continued_text(&self) -> Option<&str> {
        self.messages.last().filter(|_| self.settings.continues)?["content"].as_str()
    }

    pub fn render(&self) -> Result<String> {
        let (model, Settings { variables, local_time, .. }) = (self.model, &self.settings);
        // The assistant's turns do not count, since a template may drop their reasoning.
        let given = self.messages.iter().filter(|message| message["role"] != "assistant");
        let bytes: usize = given.map(messages::text_bytes).sum();
        ensure!(
            bytes <= MAX_TEXT_BYTES,
            ContextOverflow,
            "messages: they have {bytes} bytes, and any model's maximum context length ends at {MAX_TEXT_BYTES}"
        );
        let (mut messages, mut tools) = (self.messages.clone(), self.settings.tools.map(|tools| &tools.definitions));
        if let Some((last, text)) = messages.last_mut().zip(self.continued_text()) {
            last["content"] = format!("{text}{END_MARK} ").into();
        }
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
        let conversation = Conversation { messages: &messages, tools, variables, local_time: *local_time };
        let mut text = model.template.render(&conversation)?;
        if self.settings.continues {
            return cut_at_mark(&text).map(String::from);
        }
        // Some templates open the reasoning whatever they are told.
        let opened = model.reasoning.filter(|tags| text.trim_end().ends_with(tags.open));
        if let Some(tags) = opened.filter(|_| self.settings.forbids_reasoning) {
            text += &format!("\n{}\n\n", tags.close);
        }
        Ok(text)
    }

    /// Where the reply to `text` begins, which [`render`](Self::render) gave.
    pub fn phase(&self, text: &str) -> Phase {
        let Some(tags) = self.model.reasoning else { return Phase::Answer };
        match self.continued_text().map_or("", str::trim) {
            _ if text.trim_end().ends_with(tags.open) => Phase::ReasoningStart,
            "" => Phase::Undecided,
            begun if begun.starts_with(tags.open) && !begun.contains(tags.close) => Phase::Reasoning,
            _ => Phase::Answer,
        }
    }

    /// The ids of `text`, which [`render`](Self::render) gave, as far as it takes to know the first `wanted`.
    pub async fn encode(mut self, text: &str, wanted: usize) -> Result<Encoded> {
        let ModelText { tokenizer, chat_start, .. } = self.model;
        let mut encoded = tokenizer.encode_start(text, wanted, None).await?;
        // Looking for control tokens reads all the text, so it waits until that is known to fit. Few chats have any.
        if !self.settings.parse_special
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

/// A template that has trimmed the space after the mark would have trimmed the message's own.
fn cut_at_mark(text: &str) -> Result<&str> {
    let Some((before, after)) = text.rsplit_once(END_MARK) else {
        bail!(InvalidArgument, "continue_final_message: expected a template that shows the last message, found none");
    };
    Ok(if after.starts_with(' ') { before } else { before.trim_end() })
}
