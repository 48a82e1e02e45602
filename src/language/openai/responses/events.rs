//! From a chat's chunks to the items of a response, and to the events that tell of them.

use serde_json::{Value, json};

use super::RecentItems;
use crate::base::Result;
use crate::language::openai::response::Sink;

pub const REASONING_PREFIX: &str = "rs";
/// What a response repeats of its request.
const ECHOED_FIELDS: &str = "instructions max_output_tokens metadata parallel_tool_calls reasoning temperature \
    text tool_choice tools top_p truncation";
/// A response before its first token. It has OpenAI's defaults for those fields.
const BLANK: &str = r#"{"id":null,"object":"response","created_at":null,"model":null,"status":"in_progress",
"error":null,"incomplete_details":null,"output":[],"usage":null,"previous_response_id":null,"store":false,
"parallel_tool_calls":true,"text":{"format":{"type":"text"}},"tool_choice":"auto","tools":[],"truncation":"disabled"}"#;

/// A kind of output item, by the names that its ids, its parts and its events have.
#[derive(PartialEq)]
struct ItemKind {
    name: &'static str,
    id_prefix: &'static str,
    /// Of the events that carry its text.
    text_events: &'static str,
    part: Option<PartKind>,
}

/// The one part that holds an item's text.
#[derive(PartialEq)]
struct PartKind {
    name: &'static str,
    /// The item's field that lists it.
    list: &'static str,
    events: &'static str,
}

const MESSAGE: ItemKind = ItemKind {
    name: "message",
    id_prefix: "msg",
    text_events: "output_text",
    part: Some(PartKind { name: "output_text", list: "content", events: "content_part" }),
};
/// All of the reasoning streams as its summary, since that is what the AI SDK and LangChain read.
const REASONING: ItemKind = ItemKind {
    name: "reasoning",
    id_prefix: REASONING_PREFIX,
    text_events: "reasoning_summary_text",
    part: Some(PartKind { name: "summary_text", list: "summary", events: "reasoning_summary_part" }),
};
const CALL: ItemKind =
    ItemKind { name: "function_call", id_prefix: "fc", text_events: "function_call_arguments", part: None };

/// The item that is being written.
struct OpenItem {
    kind: &'static ItemKind,
    item: Value,
    text: String,
}

pub struct EventWriter {
    sink: Sink,
    /// If not, the sink gets the final response alone.
    stream: bool,
    recent: Option<RecentItems>,
    response: Value,
    /// What the ids of the response and of its items share.
    id: String,
    done: Vec<Value>,
    open: Option<OpenItem>,
    is_cut_off: bool,
    events: u32,
}

impl EventWriter {
    pub fn new(request: &Value, stream: bool, recent: Option<RecentItems>, sink: Sink) -> Self {
        let mut response: Value = serde_json::from_str(BLANK).unwrap_or_default();
        for name in ECHOED_FIELDS.split(' ') {
            if !request[name].is_null() || response[name].is_null() {
                response[name] = request[name].clone();
            }
        }
        let (id, done, open, is_cut_off, events) = Default::default();
        Self { sink, stream, recent, response, id, done, open, is_cut_off, events }
    }

    /// Takes a chunk of a chat with one choice, whose last chunk has its usage.
    pub fn take(&mut self, chunk: &Value) -> Result<()> {
        if self.id.is_empty() {
            self.id = chunk["id"].as_str().and_then(|id| id.rsplit('-').next()).unwrap_or_default().into();
            self.response["id"] = format!("resp_{}", self.id).into();
            self.response["created_at"] = chunk["created"].clone();
            self.response["model"] = chunk["model"].clone();
            for name in ["created", "in_progress"] {
                self.send(name, json!({ "response": self.response }))?;
            }
        }
        let (choice, delta) = (&chunk["choices"][0], &chunk["choices"][0]["delta"]);
        let calls = delta["tool_calls"].as_array().map_or(&[][..], Vec::as_slice);
        // The end of a call precedes any text in its chunk.
        let (ending, beginning) = calls.split_at(calls.iter().take_while(|call| call["id"].is_null()).count());
        ending.iter().try_for_each(|call| self.append(&call["function"]["arguments"]))?;
        for (kind, text) in [(&REASONING, &delta["reasoning_content"]), (&MESSAGE, &delta["content"])] {
            if text.as_str().is_some_and(|text| !text.is_empty()) {
                if self.open.as_ref().is_none_or(|open| open.kind != kind) {
                    self.begin(kind, &Value::Null)?;
                }
                self.append(text)?;
            }
        }
        for call in beginning {
            if !call["id"].is_null() {
                self.begin(&CALL, call)?;
            }
            self.append(&call["function"]["arguments"])?;
        }
        self.is_cut_off |= choice["finish_reason"] == "length";
        if chunk["usage"].is_null() { Ok(()) } else { self.finish(chunk) }
    }

    fn begin(&mut self, kind: &'static ItemKind, call: &Value) -> Result<()> {
        self.end_item("completed")?;
        let id = format!("{}_{}{:02x}", kind.id_prefix, self.id, self.done.len());
        let mut item = json!({ "id": id, "type": kind.name, "status": "in_progress" });
        match &kind.part {
            Some(part) => item[part.list] = json!([]),
            None => {
                item["call_id"] = call["id"].clone();
                item["name"] = call["function"]["name"].clone();
                item["arguments"] = "".into();
            }
        }
        if *kind == MESSAGE {
            item["role"] = "assistant".into();
        }
        self.send("output_item.added", json!({ "output_index": self.done.len(), "item": item }))?;
        let open = OpenItem { kind, item, text: String::new() };
        if let Some(part) = &kind.part {
            self.send_about(&open, [part.events, "added"], "part", open.part())?;
        }
        self.open = Some(open);
        Ok(())
    }

    fn append(&mut self, text: &Value) -> Result<()> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        if let Some(piece) = text.as_str().filter(|piece| !piece.is_empty()) {
            open.text += piece;
            self.send_about(&open, [open.kind.text_events, "delta"], "delta", text.clone())?;
        }
        self.open = Some(open);
        Ok(())
    }

    fn end_item(&mut self, status: &str) -> Result<()> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        let (kind, text) = (open.kind, Value::from(open.text.as_str()));
        let field = if *kind == CALL { "arguments" } else { "text" };
        self.send_about(&open, [kind.text_events, "done"], field, text.clone())?;
        if let Some(part) = &kind.part {
            self.send_about(&open, [part.events, "done"], "part", open.part())?;
            open.item[part.list] = vec![open.part()].into();
            if let Some((recent, id)) = self.recent.as_ref().zip(open.item["id"].as_str()) {
                recent.0.borrow_mut().insert(id.into(), open.text.into());
            }
        }
        if *kind == CALL {
            open.item["arguments"] = text;
        } else if *kind == REASONING {
            open.item["content"] = json!([{ "type": "reasoning_text", "text": text }]);
        }
        open.item["status"] = status.into();
        self.send("output_item.done", json!({ "output_index": self.done.len(), "item": open.item }))?;
        self.done.push(open.item);
        Ok(())
    }

    fn finish(&mut self, chunk: &Value) -> Result<()> {
        if self.open.is_none() {
            self.begin(&MESSAGE, &Value::Null)?;
        }
        let (status, usage) = (if self.is_cut_off { "incomplete" } else { "completed" }, &chunk["usage"]);
        self.end_item(status)?;
        let mut response = self.response.take();
        response["status"] = status.into();
        response["incomplete_details"] = self.is_cut_off.then(|| json!({ "reason": "max_output_tokens" })).into();
        response["output"] = std::mem::take(&mut self.done).into();
        for (name, own) in [("input", "prompt"), ("output", "completion"), ("total", "total")] {
            for suffix in ["tokens", "tokens_details"] {
                if let Some(figure) = usage.get(format!("{own}_{suffix}")) {
                    response["usage"][format!("{name}_{suffix}")] = figure.clone();
                }
            }
        }
        response["timings"] = chunk["timings"].clone();
        if self.stream { self.send(status, json!({ "response": response })) } else { (self.sink)(response) }
    }

    /// Sends an event about the open item, with `value` as its `field`.
    fn send_about(&mut self, open: &OpenItem, name: [&str; 2], field: &str, value: Value) -> Result<()> {
        let mut event = json!({ "item_id": open.item["id"], "output_index": self.done.len() });
        if let Some(part) = &open.kind.part {
            event[format!("{}_index", part.list)] = 0.into();
        }
        if name[0] == MESSAGE.text_events {
            event["logprobs"] = json!([]);
        }
        event[field] = value;
        self.send(&name.join("."), event)
    }

    fn send(&mut self, name: &str, mut event: Value) -> Result<()> {
        if !self.stream {
            return Ok(());
        }
        event["type"] = format!("response.{name}").into();
        event["sequence_number"] = self.events.into();
        self.events += 1;
        (self.sink)(event)
    }
}

impl OpenItem {
    /// The part that holds its text so far.
    fn part(&self) -> Value {
        let mut part = json!({ "type": self.kind.part.as_ref().map(|part| part.name), "text": self.text });
        if *self.kind == MESSAGE {
            part["annotations"] = json!([]);
        }
        part
    }
}
