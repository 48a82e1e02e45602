//! OpenAI's Responses API, as a translation: a request becomes a streamed chat, whose chunks become events.

mod events;
mod input;

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};

use self::events::EventWriter;
use super::response::Sink;
use crate::base::fields::{Fields, wrong};
use crate::base::{Code, Error, Result};
use crate::ensure;
use crate::object::Lru;

const MAX_RECENT_ITEMS: usize = 1024;
/// The fields that mean what they do in a chat, OpenAI's and Holdfast's own.
const SHARED_FIELDS: &str = "model temperature top_p parallel_tool_calls truncation metadata user safety_identifier \
    prompt_cache_key prompt_cache_retention prompt_cache_options service_tier seed top_k min_p presence_penalty \
    frequency_penalty repetition_penalty logit_bias chat_template_kwargs parse_special";
/// The start of an error about a chat's field, and that of the field that it came from.
const RENAMED: [(&str, &str); 5] = [
    ("response_format.json_schema", "text.format"),
    ("response_format", "text.format"),
    ("max_tokens", "max_output_tokens"),
    ("reasoning_effort", "reasoning.effort"),
    ("tool_choice.function", "tool_choice"),
];

/// The text of the last messages and reasoning that a model wrote, by their ids.
///
/// No response is stored. But unless it is told `store: false`, the AI SDK sends such items back as bare ids.
#[derive(Clone)]
pub struct RecentItems(Rc<RefCell<Lru<String, Rc<str>>>>);

impl Default for RecentItems {
    fn default() -> Self {
        Self(Rc::new(RefCell::new(Lru::new(MAX_RECENT_ITEMS))))
    }
}

/// The chat request that `body` amounts to, and the sink for that chat's chunks.
pub fn translate(body: &Value, recent: &RecentItems, sink: Sink) -> Result<(Value, Sink)> {
    let fields = Fields::of_argument("", body)?;
    for name in ["previous_response_id", "conversation", "prompt"] {
        ensure!(
            fields.get(name).is_none(),
            InvalidArgument,
            "{name} is not supported: no response is stored, so send the whole conversation as input"
        );
    }
    let mut chat = json!({ "stream": true, "stream_options": { "include_usage": true } });
    chat["messages"] = input::read(&fields, recent)?.into();
    for name in SHARED_FIELDS.split(' ') {
        chat[name] = given(&fields, name);
    }
    chat["max_tokens"] = given(&fields, "max_output_tokens");
    let [reasoning, text] = ["reasoning", "text"].map(|name| fields.optional(name, "an object", Value::as_object));
    chat["reasoning_effort"] = reasoning?.and_then(|own| own.get("effort")).cloned().into();
    chat["response_format"] = text?.and_then(|own| own.get("format")).map(|own| nested(own, "json_schema")).into();
    chat["tool_choice"] = nested(&given(&fields, "tool_choice"), "function");
    if let Some(tools) = fields.optional("tools", "a list", Value::as_array)? {
        chat["tools"] = tools.iter().map(|tool| nested(tool, "function")).collect();
    }
    let asks_logprobs = |list: &Vec<Value>| list.iter().any(|name| name == "message.output_text.logprobs");
    if fields.optional("include", "a list", Value::as_array)?.is_some_and(asks_logprobs) {
        return Err(wrong("include", "no log probabilities, which only chat completions give", &body["include"]));
    }
    fields.refuse_unless("top_logprobs", &[json!(0)])?;
    fields.refuse_unless("background", &[json!(false)])?;
    // These are about OpenAI's own tools and its network.
    fields.get("max_tool_calls");
    fields.get("stream_options");
    let (stream, recent) = (fields.is_on("stream")?, (fields.flag("store")? != Some(false)).then(|| recent.clone()));
    fields.finish()?;
    let mut writer = EventWriter::new(body, stream, recent, sink);
    Ok((chat, Box::new(move |chunk| writer.take(&chunk))))
}

fn given(fields: &Fields, name: &str) -> Value {
    fields.get(name).cloned().unwrap_or_default()
}

/// Where `value` has the type `kind`, a chat wants its other fields in an object of that name.
fn nested(value: &Value, kind: &str) -> Value {
    let Some(mut own) = value.as_object().filter(|_| value["type"] == kind).cloned() else { return value.clone() };
    own.retain(|key, field| key != "type" && !field.is_null());
    json!({ "type": kind, kind: own })
}

/// Has an error about the chat name the field that the caller wrote.
pub fn rename_field(mut error: Error) -> Error {
    let is_about_a_field = matches!(error.code, Code::InvalidArgument | Code::ContextOverflow);
    let Some((path, rest)) = error.message.split_once(':').filter(|_| is_about_a_field) else { return error };
    let path = match RENAMED.iter().find(|(old, _)| path.starts_with(old)) {
        Some((old, new)) => path.replacen(old, new, 1),
        // Several items make one message, so the index would mislead.
        None if path.starts_with("messages") => "input".into(),
        None => path.replacen("].function", "]", 1),
    };
    error.message = format!("{path}:{rest}");
    error
}
