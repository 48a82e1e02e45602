//! Writes a request's outcome in OpenAI's shapes: chunk by chunk, or as one response at the end.

use serde_json::{Value, json};

use super::choice::Delta;
use super::logprobs;
use super::request::{Arrival, CompletionRequest, Endpoint};
use super::tools::CallPiece;
use crate::base::Result;
use crate::text::Tokenizer;

/// Receives each chunk of a stream, or the one response. An error ends the request.
pub type Sink = Box<dyn FnMut(Value) -> Result<()>>;

#[derive(Default)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
}

/// Takes the choices one after another.
pub struct CompletionResponse<'a> {
    request: &'a CompletionRequest,
    tokenizer: &'a Tokenizer,
    sink: Sink,
    /// The fields that every chunk repeats.
    header: Value,
    /// Makes the ids of calls unique.
    entropy: u64,
    /// Of the choice being written.
    index: usize,
    /// Whether a chunk has announced that choice's role.
    announced: bool,
    /// That choice so far, and those before it, unless they were streamed.
    current: Delta,
    finished: Vec<Value>,
}

impl<'a> CompletionResponse<'a> {
    pub fn new(
        request: &'a CompletionRequest,
        tokenizer: &'a Tokenizer,
        model: &str,
        arrival: Arrival,
        sink: Sink,
    ) -> Self {
        let (prefix, object) = match (request.endpoint, request.stream) {
            (Endpoint::Chat, false) => ("chatcmpl", "chat.completion"),
            (Endpoint::Chat, true) => ("chatcmpl", "chat.completion.chunk"),
            (Endpoint::Completions, _) => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{:016x}", arrival.entropy);
        let header = json!({ "id": id, "object": object, "created": arrival.unix_time, "model": model });
        Self {
            request,
            tokenizer,
            sink,
            header,
            entropy: arrival.entropy,
            index: 0,
            announced: false,
            current: Delta::default(),
            finished: Vec::new(),
        }
    }

    /// Adds to the current choice. A delta with a finish reason closes it.
    pub fn write(&mut self, delta: Delta) -> Result<()> {
        let closes = delta.finish_reason.is_some();
        if self.request.stream {
            self.stream(&delta)?;
        } else {
            self.current.append(delta);
            if closes {
                let whole = std::mem::take(&mut self.current);
                self.finished.push(self.choice(&whole));
            }
        }
        if closes {
            self.index += 1;
            self.announced = false;
        }
        Ok(())
    }

    pub fn finish(mut self, usage: &Usage) -> Result<()> {
        if self.request.stream && !self.request.include_usage {
            return Ok(());
        }
        let usage = json!({
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            "prompt_tokens_details": { "cached_tokens": usage.cached_tokens },
        });
        let choices = std::mem::take(&mut self.finished);
        self.send(choices, Some(usage))
    }

    fn stream(&mut self, delta: &Delta) -> Result<()> {
        let no_usage = self.request.include_usage.then_some(Value::Null);
        if self.request.endpoint == Endpoint::Chat && !std::mem::replace(&mut self.announced, true) {
            let role = json!({ "role": "assistant", "content": "" });
            let choice = json!({ "index": self.index, "delta": role, "logprobs": null, "finish_reason": null });
            self.send(vec![choice], no_usage.clone())?;
        }
        if delta.is_empty() { Ok(()) } else { self.send(vec![self.choice(delta)], no_usage) }
    }

    fn send(&mut self, choices: Vec<Value>, usage: Option<Value>) -> Result<()> {
        let mut body = self.header.clone();
        body["choices"] = choices.into();
        if let Some(usage) = usage {
            body["usage"] = usage;
        }
        (self.sink)(body)
    }

    fn choice(&self, delta: &Delta) -> Value {
        let CompletionRequest { endpoint, stream, .. } = *self.request;
        let mut choice = json!({ "index": self.index });
        match endpoint {
            Endpoint::Chat => choice[if stream { "delta" } else { "message" }] = self.message(delta),
            Endpoint::Completions => choice["text"] = delta.content.as_str().into(),
        }
        let has_logprobs = self.request.sampling.logprobs.is_some() && !(stream && delta.tokens.is_empty());
        choice["logprobs"] = match endpoint {
            _ if !has_logprobs => Value::Null,
            Endpoint::Chat => logprobs::chat(self.tokenizer, &delta.tokens),
            Endpoint::Completions => logprobs::completion(self.tokenizer, &delta.tokens),
        };
        choice["finish_reason"] = delta.finish_reason.into();
        choice
    }

    fn message(&self, delta: &Delta) -> Value {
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
            message["tool_calls"] = delta.calls.iter().map(|piece| self.call(piece)).collect();
        }
        message
    }

    fn call(&self, CallPiece { index, name, arguments }: &CallPiece) -> Value {
        let mut call = if self.request.stream { json!({ "index": index }) } else { json!({}) };
        if let Some(name) = name {
            call["id"] = format!("call_{:016x}{:02x}{index:02x}", self.entropy, self.index).into();
            call["type"] = "function".into();
            call["function"] = json!({ "name": name });
        }
        call["function"]["arguments"] = arguments.as_str().into();
        call
    }
}
