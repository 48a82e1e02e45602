//! Checks OpenAI's messages and puts them in the form that chat templates expect.

use serde_json::{Value, json};

use crate::base::Result;
use crate::base::fields::{Fields, each, wrong};

const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

pub fn read(request: &Fields) -> Result<Vec<Value>> {
    let messages = request.required("messages", "a list of at least one message", |value| {
        value.as_array().filter(|list| !list.is_empty())
    })?;
    each("messages", messages, message)
}

/// The texts that come from a user or from a tool, and so may say anything.
pub fn untrusted_texts(messages: &mut [Value]) -> Vec<&mut String> {
    let untrusted = messages.iter_mut().filter(|message| message["role"] == "user" || message["role"] == "tool");
    let fields = untrusted.filter_map(Value::as_object_mut).flatten().filter(|(key, _)| *key != "role");
    fields.filter_map(|(_, value)| if let Value::String(text) = value { Some(text) } else { None }).collect()
}

fn message(fields: &Fields) -> Result<Value> {
    let role = fields.required("role", "system, developer, user, assistant or tool", |value| {
        value.as_str().filter(|role| ROLES.contains(role))
    })?;
    let content = match fields.get("content") {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(parts)) => each(&fields.path("content"), parts, text_part)?.concat(),
        None if role == "assistant" => String::new(),
        other => {
            return Err(wrong(
                &fields.path("content"),
                "a string or a list of text parts",
                other.unwrap_or(&Value::Null),
            ));
        }
    };
    // `developer` is OpenAI's newer name for the role that templates know as `system`.
    let mut message = json!({ "role": if role == "developer" { "system" } else { role }, "content": content });
    for name in ["name", "tool_call_id", "reasoning_content"] {
        if let Some(text) = fields.string(name)? {
            message[name] = text.into();
        }
    }
    if let Some(calls) = fields.optional("tool_calls", "a list", Value::as_array)?.filter(|calls| !calls.is_empty()) {
        message["tool_calls"] = each(&fields.path("tool_calls"), calls, tool_call)?.into();
    }
    // The openai package adds this, and `parsed_arguments` below, to the messages that it returns.
    fields.get("parsed");
    fields.refuse_unless("annotations", &[json!([])])?;
    Ok(message)
}

fn text_part<'a>(fields: &Fields<'a>) -> Result<&'a str> {
    fields.required("type", "\"text\"", |kind| (kind == "text").then_some(()))?;
    fields.required("text", "a string", Value::as_str)
}

/// OpenAI sends arguments as JSON text, and templates want them parsed. A reply that ran out of tokens leaves them cut
/// off, and clients send it back as it came, so text that is no JSON counts as no arguments.
fn tool_call(fields: &Fields) -> Result<Value> {
    fields.optional("type", "\"function\"", |kind| (kind == "function").then_some(()))?;
    let function = fields.object("function")?;
    let name = function.required("name", "a string", Value::as_str)?;
    let arguments = function.required("arguments", "a string of JSON", Value::as_str)?;
    let arguments: Value = serde_json::from_str(arguments).unwrap_or_else(|_| json!({}));
    function.get("parsed_arguments");
    function.finish()?;
    // A call that was put together from chunks has one.
    fields.count("index", 0..=u32::MAX)?;
    let mut call = json!({ "type": "function", "function": { "name": name, "arguments": arguments } });
    if let Some(id) = fields.string("id")? {
        call["id"] = id.into();
    }
    Ok(call)
}
