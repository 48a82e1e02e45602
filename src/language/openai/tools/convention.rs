//! The ways in which models write calls, and the conversation that each is shown.

use serde_json::{Map, Value, json};

use crate::text::{ChatTemplate, Conversation};

pub const OPEN: &str = "<tool_call>";
pub const CLOSE: &str = "</tool_call>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`, anywhere in the reply. Qwen has it too.
    Hermes,
    /// `{"name": …, "parameters": …}` as the whole reply.
    Llama,
    /// The template has neither, so the messages themselves ask for calls in the Hermes way.
    Prompted,
}

impl Convention {
    /// Gives the template a tool and a call, and sees what it writes.
    pub fn of(template: &ChatTemplate) -> Self {
        let parameters = json!({ "type": "object", "properties": { "n": { "type": "integer", "description": "n" } } });
        let function = json!({ "name": "probe", "description": "probe-description", "parameters": parameters });
        let call = json!({ "id": "a", "type": "function", "function": { "name": "probe", "arguments": { "n": 7 } } });
        let rendered = template.render(&Conversation {
            messages: &[
                json!({ "role": "user", "content": "Call it." }),
                json!({ "role": "assistant", "content": "", "tool_calls": [call] }),
                json!({ "role": "tool", "content": "Done.", "tool_call_id": "a" }),
            ],
            tools: Some(&json!([{ "type": "function", "function": function }])),
            variables: &Map::new(),
            local_time: 0,
        });
        let text: String = rendered.unwrap_or_default().split_whitespace().collect();
        match text.contains("probe-description") {
            true if text.contains(r#"<tool_call>{"name":"probe","arguments":{"n":7}}"#) => Self::Hermes,
            true if text.contains(r#"{"name":"probe","parameters":{"n":7}}"#) => Self::Llama,
            _ => Self::Prompted,
        }
    }

    /// What a call's JSON has before its arguments.
    pub fn head(self, name: &str) -> String {
        let key = if self == Self::Llama { "parameters" } else { "arguments" };
        format!("{{\"name\": {}, \"{key}\": ", json!(name))
    }

    /// The messages and the tools to give to the template.
    pub fn present(self, messages: Vec<Value>, tools: Option<&Value>) -> (Vec<Value>, Option<&Value>) {
        match self {
            Self::Hermes => (messages, tools),
            Self::Llama => (messages.into_iter().flat_map(one_call_each).collect(), tools),
            Self::Prompted => (spell_out(messages, tools), None),
        }
    }
}

/// Llama's templates refuse a message with several calls.
fn one_call_each(message: Value) -> Vec<Value> {
    let with_only = |call: &Value| {
        let mut single = message.clone();
        single["tool_calls"] = json!([call]);
        single
    };
    match message["tool_calls"].as_array() {
        Some(calls) => calls.iter().map(with_only).collect(),
        None => vec![message],
    }
}

/// Writes tools, calls and results as the text of ordinary turns.
fn spell_out(messages: Vec<Value>, tools: Option<&Value>) -> Vec<Value> {
    let mut turns: Vec<Value> = Vec::new();
    let mut after_result = false;
    for mut message in messages {
        let calls = message.as_object_mut().and_then(|fields| fields.remove("tool_calls")).unwrap_or_default();
        for call in calls.as_array().into_iter().flatten() {
            let head = Convention::Prompted.head(call["function"]["name"].as_str().unwrap_or_default());
            append(&mut message, &format!("{OPEN}\n{head}{}}}\n{CLOSE}", call["function"]["arguments"]));
        }
        let is_result = message["role"] == "tool";
        if is_result {
            message =
                json!({ "role": "user", "content": format!("<tool_response>\n{}\n</tool_response>", text(&message)) });
        }
        // Many templates insist that the user and the assistant take turns.
        match turns.last_mut() {
            Some(last) if after_result && message["role"] == "user" => append(last, text(&message)),
            _ => turns.push(message),
        }
        after_result = is_result;
    }
    // Some templates refuse a system message, so none is added.
    if let (Some(tools), Some(first)) = (tools.and_then(Value::as_array), turns.first_mut()) {
        first["content"] = format!("{}\n\n{}", instructions(tools), text(first)).into();
    }
    turns
}

fn instructions(tools: &[Value]) -> String {
    let list: String = tools.iter().map(|tool| format!("{}\n", tool["function"])).collect();
    format!(
        "You can call these functions:\n{list}\nWrite each call like this, and then wait for its result:\n\
         {OPEN}\n{{\"name\": \"the function's name\", \"arguments\": {{\"a parameter\": \"its value\"}}}}\n{CLOSE}"
    )
}

fn text(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

fn append(message: &mut Value, line: &str) {
    let separator = if text(message).is_empty() { "" } else { "\n" };
    message["content"] = format!("{}{separator}{line}", text(message)).into();
}
