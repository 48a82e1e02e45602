//! Writes a request's outcome in OpenAI's shapes: chunk by chunk, or as one response at the end.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::choice::Delta;
use super::logprobs;
use super::request::{Arrival, CompletionRequest, Endpoint};
use super::tools::CallPiece;
use crate::base::Result;
use crate::language::model_text::ModelText;

/// Receives each chunk of a stream, or the one response. An error ends the request.
pub type Sink = Box<dyn FnMut(Value) -> Result<()>>;

#[derive(Default)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
}

/// Takes the pieces of its choices in any order.
pub struct CompletionResponse {
    request: Rc<CompletionRequest>,
    text: Rc<ModelText>,
    sink: Sink,
    /// The fields that every chunk repeats.
    header: Value,
    /// Makes the ids of calls unique.
    entropy: u64,
    /// Each choice that has begun. In a stream it stays empty.
    choices: BTreeMap<usize, Delta>,
    pub usage: Usage,
}

impl CompletionResponse {
    pub fn new(request: Rc<CompletionRequest>, text: Rc<ModelText>, model: &str, arrival: Arrival, sink: Sink) -> Self {
        let (prefix, object) = match (request.endpoint, request.stream) {
            (Endpoint::Chat, false) => ("chatcmpl", "chat.completion"),
            (Endpoint::Chat, true) => ("chatcmpl", "chat.completion.chunk"),
            (Endpoint::Completions, _) => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{:016x}", arrival.entropy);
        let header = json!({ "id": id, "object": object, "created": arrival.unix_time, "model": model });
        let (choices, usage) = Default::default();
        Self { request, text, sink, header, entropy: arrival.entropy, choices, usage }
    }

    /// Adds to the choice at `index`. A delta with a finish reason closes it.
    pub fn write(&mut self, index: usize, delta: Delta) -> Result<()> {
        if !self.request.stream {
            self.choices.entry(index).or_default().append(delta);
            return Ok(());
        }
        let no_usage = self.request.include_usage.then_some(Value::Null);
        if self.request.endpoint == Endpoint::Chat && self.choices.insert(index, Delta::default()).is_none() {
            let role = json!({ "role": "assistant", "content": "" });
            let choice = json!({ "index": index, "delta": role, "logprobs": null, "finish_reason": null });
            self.send(vec![choice], no_usage.clone())?;
        }
        if delta.is_empty() { Ok(()) } else { self.send(vec![self.choice(index, &delta)], no_usage) }
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.request.stream && !self.request.include_usage {
            return Ok(());
        }
        let Usage { prompt_tokens, cached_tokens, completion_tokens } = self.usage;
        let usage = json!({
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": { "cached_tokens": cached_tokens },
        });
        let whole = self.choices.iter().filter(|_| !self.request.stream);
        self.send(whole.map(|(&index, delta)| self.choice(index, delta)).collect(), Some(usage))
    }

    fn send(&mut self, choices: Vec<Value>, usage: Option<Value>) -> Result<()> {
        let mut body = self.header.clone();
        body["choices"] = choices.into();
        if let Some(usage) = usage {
            body["usage"] = usage;
        }
        (self.sink)(body)
    }

    fn choice(&self, index: usize, delta: &Delta) -> Value {
        let CompletionRequest { endpoint, stream, .. } = *self.request;
        let mut choice = json!({ "index": index });
        match endpoint {
            Endpoint::Chat => choice[if stream { "delta" } else { "message" }] = self.message(index, delta),
            Endpoint::Completions => choice["text"] = delta.content.as_str().into(),
        }
        let has_logprobs = self.request.sampling.logprobs.is_some() && !(stream && delta.tokens.is_empty());
        choice["logprobs"] = match endpoint {
            _ if !has_logprobs => Value::Null,
            Endpoint::Chat => logprobs::chat(&self.text.tokenizer, &delta.tokens),
            Endpoint::Completions => logprobs::completion(&self.text.tokenizer, &delta.tokens),
        };
        choice["finish_reason"] = delta.finish_reason.into();
        choice
    }

    fn message(&self, choice: usize, delta: &Delta) -> Value {
        let mut message = match self.request.stream {
            true => json!({}),
            false => json!({ "role": "assistant", "content": delta.calls.is_empty().then_some(""), "refusal": null }),
        };
        for (name, text) in [("content", &delta.content), ("reasoning_content", &delta.reasoning)] {
            if !text.is_empty() {
                message[name] = text.as_str().into();
            }
        }
        if !delta.calls.is_empty() {
            message["tool_calls"] = delta.calls.iter().map(|piece| self.call(choice, piece)).collect();
        }
        message
    }

    fn call(&self, choice: usize, CallPiece { index, name, arguments }: &CallPiece) -> Value {
        let mut call = if self.request.stream { json!({ "index": index }) } else { json!({}) };
        if let Some(name) = name {
            call["id"] = format!("call_{:016x}{choice:02x}{index:02x}", self.entropy).into();
            call["type"] = "function".into();
            call["function"] = json!({ "name": name });
        }
        call["function"]["arguments"] = arguments.as_str().into();
        call
    }
}
