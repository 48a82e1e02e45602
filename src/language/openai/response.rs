//! Writes a request's outcome in OpenAI's shapes: chunk by chunk, or as one response at the end.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};

use super::choice::Delta;
use super::logprobs;
use super::request::{Arrival, CompletionRequest, Endpoint};
use super::tools::CallPiece;
use crate::base::Result;
use crate::base::js_host::clock;
use crate::language::model_text::ModelText;

/// Receives each chunk of a stream, or the one response. An error ends the request.
pub type Sink = Box<dyn FnMut(Value) -> Result<()>>;

#[derive(Default)]
pub struct Usage {
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub reasoning_tokens: u64,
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
    /// How many choices of a stream have yet to end, and the end of the last, which waits for the timings.
    unfinished: usize,
    last: Option<Value>,
    /// When the model got the request, and when it gave the first token.
    started_ms: f64,
    first_token_ms: Option<f64>,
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
        let (choices, last, first_token_ms, usage) = Default::default();
        let (entropy, unfinished) = (arrival.entropy, request.prompts.len() * request.choices as usize);
        Self {
            request,
            text,
            sink,
            header,
            entropy,
            choices,
            unfinished,
            last,
            started_ms: clock(),
            first_token_ms,
            usage,
        }
    }

    /// Adds to the choice at `index`. A delta with a finish reason closes it.
    pub fn write(&mut self, index: usize, delta: Delta) -> Result<()> {
        self.first_token_ms.get_or_insert_with(clock);
        if !self.request.stream {
            self.choices.entry(index).or_default().append(delta);
            return Ok(());
        }
        if self.request.endpoint == Endpoint::Chat && self.choices.insert(index, Delta::default()).is_none() {
            let role = json!({ "role": "assistant", "content": "" });
            let choice = json!({ "index": index, "delta": role, "logprobs": null, "finish_reason": null });
            self.send(choice)?;
        }
        self.unfinished -= usize::from(delta.finish_reason.is_some());
        if self.unfinished == 0 && !self.request.include_usage {
            self.last = Some(self.choice(index, &delta));
            return Ok(());
        }
        if delta.is_empty() { Ok(()) } else { self.send(self.choice(index, &delta)) }
    }

    /// Sends the whole response, or the last chunk of a stream.
    pub fn finish(&mut self) -> Result<()> {
        let (mut body, last) = (self.header.clone(), self.last.take());
        let whole = self.choices.iter().filter(|_| !self.request.stream);
        body["choices"] = whole.map(|(&index, delta)| self.choice(index, delta)).chain(last).collect();
        if !self.request.stream || self.request.include_usage {
            let Usage { prompt_tokens, cached_tokens, completion_tokens, reasoning_tokens } = self.usage;
            body["usage"] = json!({
                "prompt_tokens": prompt_tokens,
                "completion_tokens": completion_tokens,
                "total_tokens": prompt_tokens + completion_tokens,
                "prompt_tokens_details": { "cached_tokens": cached_tokens },
                "completion_tokens_details": { "reasoning_tokens": reasoning_tokens },
            });
        }
        body["timings"] = self.timings();
        (self.sink)(body)
    }

    /// With llama.cpp's names. The first token comes with the prompt, so the reply's rate leaves it out.
    fn timings(&self) -> Value {
        let (end, Usage { prompt_tokens, cached_tokens, completion_tokens, .. }) = (clock(), &self.usage);
        let (first, computed) = (self.first_token_ms.unwrap_or(end), prompt_tokens - cached_tokens);
        let mut timings = json!({ "cache_n": cached_tokens });
        for (name, tokens, timed, ms) in [
            ("prompt", computed, computed, first - self.started_ms),
            ("predicted", *completion_tokens, completion_tokens.saturating_sub(1), end - first),
        ] {
            let ratio = |top: f64, bottom: f64| if bottom > 0.0 { top / bottom } else { 0.0 };
            timings[format!("{name}_n")] = tokens.into();
            timings[format!("{name}_ms")] = ms.into();
            timings[format!("{name}_per_token_ms")] = ratio(ms, timed as f64).into();
            timings[format!("{name}_per_second")] = ratio(1e3 * timed as f64, ms).into();
        }
        timings
    }

    fn send(&mut self, choice: Value) -> Result<()> {
        let mut chunk = self.header.clone();
        chunk["choices"] = vec![choice].into();
        if self.request.include_usage {
            chunk["usage"] = Value::Null;
        }
        (self.sink)(chunk)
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
