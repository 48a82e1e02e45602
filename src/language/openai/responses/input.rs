//! From the items of a Responses request to a chat's messages.
//!
//! Clients send output items back with ids, statuses and notes of their own, so fields that are not read are let pass.

use serde_json::{Value, json};

use super::RecentItems;
use super::events::REASONING_PREFIX;
use crate::base::Result;
use crate::base::fields::Fields;
use crate::language::openai::messages::join;
use crate::text::MAX_TEXT_BYTES;
use crate::{bail, ensure};

const KINDS: &str = "message, reasoning, function_call, function_call_output or item_reference";
const ROLES: [&str; 4] = ["system", "developer", "user", "assistant"];

pub fn read(request: &Fields, recent: &RecentItems) -> Result<Vec<Value>> {
    let mut chat = Messages { list: Vec::new(), recent, recalled_bytes: 0 };
    if let Some(instructions) = request.string("instructions")? {
        chat.add("system", instructions.into());
    }
    match request.get("input") {
        Some(text @ Value::String(_)) => chat.add("user", text.clone()),
        Some(Value::Array(items)) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                chat.take(&Fields::of_argument(&format!("input[{index}]"), item)?)?;
            }
        }
        _ => return Err(request.invalid("input", "a string or a list of at least one item")),
    }
    Ok(chat.list)
}

struct Messages<'a> {
    list: Vec<Value>,
    recent: &'a RecentItems,
    recalled_bytes: usize,
}

impl Messages<'_> {
    fn take(&mut self, item: &Fields) -> Result<()> {
        let text = |name| item.required(name, "a string", Value::as_str);
        let implied = if item.get("role").is_none() && item.get("id").is_some() { "item_reference" } else { "message" };
        match item.string("type")?.unwrap_or(implied) {
            "message" => {
                let role = item.required("role", "system, developer, user or assistant", |role| {
                    role.as_str().filter(|role| ROLES.contains(role))
                })?;
                self.add(if role == "developer" { "system" } else { role }, content(item, "content", role == "user")?);
            }
            "reasoning" => {
                let parts = ["content", "summary"].map(|name| item.get(name).and_then(Value::as_array));
                let parts = parts.into_iter().flatten().find(|parts| !parts.is_empty()).into_iter().flatten();
                let texts: Vec<_> = parts.filter_map(|part| part["text"].as_str()).collect();
                *self.assistant_field("reasoning_content") = texts.join("\n\n").into();
            }
            "function_call" => {
                let function = json!({ "name": text("name")?, "arguments": text("arguments")? });
                let call = json!({ "id": text("call_id")?, "function": function });
                match self.assistant_field("tool_calls") {
                    Value::Array(calls) => calls.push(call),
                    none => *none = vec![call].into(),
                }
            }
            "function_call_output" => {
                let output = content(item, "output", false)?;
                self.list.push(json!({ "role": "tool", "tool_call_id": text("call_id")?, "content": output }));
            }
            "item_reference" => self.recall(item, text("id")?)?,
            _ => return Err(item.invalid("type", KINDS)),
        }
        Ok(())
    }

    /// Many templates allow one system message, so those that follow each other are joined.
    fn add(&mut self, role: &str, content: Value) {
        let last = self.list.last_mut().filter(|last| role == "system" && last["role"] == "system");
        match (last.map(|last| &mut last["content"]), content) {
            (Some(Value::String(earlier)), Value::String(text)) => earlier.extend(["\n\n", &text]),
            (_, content) if role == "assistant" => *self.assistant_field("content") = content,
            (_, content) => self.list.push(json!({ "role": role, "content": content })),
        }
    }

    /// The items of one turn make one message. Another begins where a text of that message is already there.
    fn assistant_field(&mut self, name: &str) -> &mut Value {
        let has_room = |last: &Value| last["role"] == "assistant" && (name == "tool_calls" || last[name].is_null());
        if !self.list.last().is_some_and(has_room) {
            self.list.push(json!({ "role": "assistant" }));
        }
        let last = self.list.len() - 1;
        &mut self.list[last][name]
    }

    fn recall(&mut self, item: &Fields, id: &str) -> Result<()> {
        let Some(text) = self.recent.0.borrow_mut().get(id) else {
            bail!(
                InvalidArgument,
                "{}: expected an item that this model wrote lately, found {id:.80}. With store: false, clients send \
                 whole items and not their ids",
                item.path("id")
            );
        };
        self.recalled_bytes += text.len();
        ensure!(
            self.recalled_bytes <= MAX_TEXT_BYTES,
            ContextOverflow,
            "input: its references have over {MAX_TEXT_BYTES} bytes, where any model's maximum context length ends"
        );
        let name = if id.starts_with(REASONING_PREFIX) { "reasoning_content" } else { "content" };
        *self.assistant_field(name) = (*text).into();
        Ok(())
    }
}

/// A string, or the parts of a chat if there are pictures. Their pixels reach a model beside the request.
fn content(item: &Fields, name: &str, may_have_pictures: bool) -> Result<Value> {
    let parts = match item.get(name) {
        Some(text @ Value::String(_)) => return Ok(text.clone()),
        Some(Value::Array(parts)) => parts,
        _ => return Err(item.invalid(name, "a string or a list of parts")),
    };
    let mut read = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let part = Fields::of_argument(&item.path(&format!("{name}[{index}]")), part)?;
        read.push(match part.string("type")? {
            Some("input_text" | "output_text") => part.required("text", "a string", Value::as_str)?.into(),
            Some("input_image") if may_have_pictures => json!([{ "type": "image" }]),
            _ => return Err(part.invalid("type", "input_text, output_text or, from the user, input_image")),
        });
    }
    Ok(join(read))
}
