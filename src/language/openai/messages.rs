//! Checks OpenAI's messages and puts them in the form that chat templates expect.

use serde_json::{Value, json};

use crate::base::Result;
use crate::base::fields::{Fields, each, wrong};

const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// Also gives the path of each picture. A content stays a list of parts only if it has one.
pub fn read(request: &Fields) -> Result<(Vec<Value>, Vec<String>)> {
    let messages = request.required("messages", "a list of at least one message", |value| {
        value.as_array().filter(|list| !list.is_empty())
    })?;
    let (read, mut pictures) = (each("messages", messages, message)?, Vec::new());
    for (index, message) in messages.iter().enumerate() {
        let parts = message["content"].as_array().into_iter().flatten().enumerate();
        pictures.extend(
            parts.filter(|(_, part)| part["type"] != "text").map(|(at, _)| format!("messages[{index}].content[{at}]")),
        );
    }
    Ok((read, pictures))
}

/// The texts that come from a user or from a tool, and so may say anything.
pub fn untrusted_texts(messages: &mut [Value]) -> Vec<&mut String> {
    let untrusted = messages.iter_mut().filter(|message| message["role"] == "user" || message["role"] == "tool");
    let mut texts = Vec::new();
    for (_, value) in untrusted.filter_map(Value::as_object_mut).flatten().filter(|(key, _)| *key != "role") {
        match value {
            Value::String(text) => texts.push(text),
            Value::Array(parts) => texts.extend(parts.iter_mut().filter_map(text_of)),
            _ => {}
        }
    }
    texts
}

/// The length of a message's text, once it has been [`read`].
pub fn text_bytes(message: &Value) -> usize {
    let parts = message["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
    parts.chain([&message["content"]]).filter_map(Value::as_str).map(str::len).sum()
}

pub fn picture_count(message: &Value) -> usize {
    message["content"].as_array().into_iter().flatten().filter(|part| part["type"] != "text").count()
}

fn text_of(part: &mut Value) -> Option<&mut String> {
    if let Value::String(text) = part.get_mut("text")? { Some(text) } else { None }
}

pub fn parts(content: Value) -> Vec<Value> {
    if let Value::Array(parts) = content { parts } else { vec![json!({ "type": "text", "text": content })] }
}

/// Makes one content of several. Neighbouring texts become one part, so no special token can hide across two.
pub fn join(contents: Vec<Value>) -> Value {
    let mut joined: Vec<Value> = Vec::new();
    for mut part in contents.into_iter().flat_map(parts) {
        match (joined.last_mut().and_then(text_of), text_of(&mut part)) {
            (Some(last), Some(text)) => last.push_str(text),
            _ => joined.push(part),
        }
    }
    match &mut joined[..] {
        [] => "".into(),
        [only] if only["type"] == "text" => only["text"].take(),
        _ => joined.into(),
    }
}

fn message(fields: &Fields) -> Result<Value> {
    let role = fields.required("role", "system, developer, user, assistant or tool", |value| {
        value.as_str().filter(|role| ROLES.contains(role))
    })?;
    let content = match fields.get("content") {
        Some(Value::String(text)) => text.as_str().into(),
        Some(Value::Array(parts)) => join(each(&fields.path("content"), parts, |own| part(own, role))?),
        None if role == "assistant" => "".into(),
        other => {
            return Err(wrong(&fields.path("content"), "a string or a list of parts", other.unwrap_or(&Value::Null)));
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

/// As a content of its own. A picture's pixels reach a model beside the request.
fn part(fields: &Fields, role: &str) -> Result<Value> {
    let (kinds, expected): (&[_], _) = match role {
        "user" => (&["text", "image_url", "image"], "text, image_url or image"),
        _ => (&["text"], "\"text\", as only a user's message may have pictures"),
    };
    // Every prefix is cached anyway.
    fields.get("prompt_cache_breakpoint");
    match fields.required("type", expected, |kind| kind.as_str().filter(|kind| kinds.contains(kind)))? {
        "text" => return fields.required("text", "a string", Value::as_str).map(Value::from),
        "image_url" => {
            let address = fields.object("image_url")?;
            address.string("url")?;
            // The model's processor decides how a picture is cut.
            address.string("detail")?;
            address.finish()?;
        }
        _ => _ = fields.get("image"),
    }
    Ok(json!([{ "type": "image" }]))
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
