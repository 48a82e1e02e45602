//! Picks the calls out of an answer, as it streams.

use std::mem::take;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::convention::Convention;
use super::{CLOSE, OPEN, Tools};
use crate::language::openai::stop::partial_match;

/// A call's arguments stream only if they begin within this many bytes of its JSON.
const MAX_HEAD_BYTES: usize = 512;

/// The start of a call, or more of its arguments.
#[derive(Debug, PartialEq)]
pub struct CallPiece {
    /// Which of the choice's calls it is.
    pub index: usize,
    /// In the first piece alone.
    pub name: Option<String>,
    pub arguments: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct ParsedReply {
    pub text: String,
    pub calls: Vec<CallPiece>,
}

impl CallPiece {
    /// Adds it to a list that has one piece for each call.
    pub fn join(self, calls: &mut Vec<Self>) {
        match calls.last_mut() {
            Some(last) if last.index == self.index => last.arguments += &self.arguments,
            _ => calls.push(self),
        }
    }
}

enum ParserState {
    /// At the start of the answer or after a call.
    Between,
    Text,
    /// After the opening tag.
    Opened,
    PartialObject(PartialObject),
    /// The one call that was allowed is complete.
    Done,
}

/// A JSON object that may be a call.
#[derive(Default)]
struct PartialObject {
    json: String,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// Whether it has been given out as a call.
    announced: bool,
    in_arguments: bool,
}

/// Whatever turns out not to be a call of one of the tools stays in the text. White space around calls is dropped.
pub struct CallParser {
    tools: Rc<Tools>,
    tagged: bool,
    /// Whether a call may follow text.
    after_text: bool,
    state: ParserState,
    /// What is not yet known to be text.
    held: String,
    count: usize,
}

impl CallParser {
    /// If the text `is_json`, a tag in it is part of a string.
    pub fn new(tools: Rc<Tools>, convention: Convention, is_json: bool) -> Self {
        let tagged = convention != Convention::Llama;
        Self {
            tools,
            tagged,
            after_text: tagged && !is_json,
            state: ParserState::Between,
            held: String::new(),
            count: 0,
        }
    }

    pub fn has_calls(&self) -> bool {
        self.count > 0
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, ParserState::Done)
    }

    pub fn push(&mut self, piece: &str) -> ParsedReply {
        let mut parsed = ParsedReply::default();
        for letter in piece.chars() {
            self.held.push(letter);
            self.state = match std::mem::replace(&mut self.state, ParserState::Done) {
                ParserState::Between => self.between(&mut parsed),
                ParserState::Text => self.text(&mut parsed),
                ParserState::Opened if letter.is_whitespace() => ParserState::Opened,
                ParserState::Opened if letter == '{' => self.object(PartialObject::default(), letter, &mut parsed),
                ParserState::Opened => self.text(&mut parsed),
                ParserState::PartialObject(object) => self.object(object, letter, &mut parsed),
                ParserState::Done => ParserState::Done,
            };
        }
        parsed
    }

    /// Pushes the last piece, and gives up what was held back.
    pub fn finish(&mut self, piece: &str) -> ParsedReply {
        let mut parsed = self.push(piece);
        let belongs_to_call = match &self.state {
            ParserState::Between => self.has_calls(),
            ParserState::PartialObject(object) => object.announced,
            ParserState::Done => true,
            ParserState::Text | ParserState::Opened => false,
        };
        if !belongs_to_call {
            parsed.text += &take(&mut self.held);
        }
        parsed
    }

    fn between(&mut self, parsed: &mut ParsedReply) -> ParserState {
        let after_call = self.has_calls();
        if after_call {
            let rest = self.held.trim_start_matches(|letter: char| letter.is_whitespace() || letter == ';');
            self.held = rest.strip_prefix(CLOSE).unwrap_or(rest).into();
        }
        match self.held.trim_start() {
            "" => ParserState::Between,
            "{" if !self.tagged => self.object(PartialObject::default(), '{', parsed),
            OPEN if self.tagged => ParserState::Opened,
            start if self.tagged && (OPEN.starts_with(start) || (after_call && CLOSE.starts_with(start))) => {
                ParserState::Between
            }
            _ => self.text(parsed),
        }
    }

    fn text(&mut self, parsed: &mut ParsedReply) -> ParserState {
        let certain = match self.after_text {
            true => self.held[..partial_match(&self.held, OPEN)].trim_end().len(),
            false => self.held.len(),
        };
        parsed.text.extend(self.held.drain(..certain));
        if self.held.ends_with(OPEN) { ParserState::Opened } else { ParserState::Text }
    }

    fn object(&mut self, mut object: PartialObject, letter: char, parsed: &mut ParsedReply) -> ParserState {
        // No JSON has this outside a string: the model has left out a brace, or is writing something else.
        let is_tag = letter == '<' && !object.in_string;
        let depth = object.depth;
        object.scan(letter);
        if (depth, object.depth, letter) == (1, 2, '{') && !object.announced && object.json.len() <= MAX_HEAD_BYTES {
            // The usual order, name and then arguments, lets the arguments stream.
            if let Some((name, _)) =
                self.read_call(&format!("{}\"\":0}}}}", object.json)).filter(|(_, so_far)| so_far == r#"{"":0}"#)
            {
                self.announce(name, String::new(), parsed);
                (object.announced, object.in_arguments) = (true, true);
            }
        }
        if object.in_arguments && !is_tag {
            CallPiece { index: self.count - 1, name: None, arguments: letter.into() }.join(&mut parsed.calls);
            object.in_arguments = object.depth > 1;
        }
        if object.depth > 0 && !is_tag {
            return ParserState::PartialObject(object);
        }
        if !object.announced {
            let Some((name, arguments)) = self.read_call(&object.json) else { return self.text(parsed) };
            self.announce(name, arguments, parsed);
        }
        self.held = if is_tag { letter.into() } else { String::new() };
        if self.tools.parallel { ParserState::Between } else { ParserState::Done }
    }

    /// The name and the arguments, if `json` calls one of the tools.
    fn read_call(&self, json: &str) -> Option<(String, String)> {
        let call: Map<String, Value> = serde_json::from_str(json).ok()?;
        let name = call.get("name")?.as_str()?;
        let arguments = match call.get("arguments").or(call.get("parameters")) {
            Some(Value::String(text)) => text.clone(),
            Some(arguments) if arguments.is_object() => arguments.to_string(),
            None if self.tagged => "{}".into(),
            _ => return None,
        };
        self.tools.callable.iter().any(|tool| tool.name == name).then(|| (name.into(), arguments))
    }

    fn announce(&mut self, name: String, arguments: String, parsed: &mut ParsedReply) {
        CallPiece { index: self.count, name: Some(name), arguments }.join(&mut parsed.calls);
        self.count += 1;
    }
}

impl PartialObject {
    /// The first letter is a brace, and none follows the one that closes it.
    fn scan(&mut self, letter: char) {
        self.json.push(letter);
        match letter {
            _ if take(&mut self.escaped) => {}
            '\\' if self.in_string => self.escaped = true,
            '"' => self.in_string = !self.in_string,
            '{' | '[' if !self.in_string => self.depth += 1,
            '}' | ']' if !self.in_string => self.depth -= 1,
            _ => {}
        }
    }
}
