//! Holds a reply to its grammar, with the engine in `sandboxes/grammar`, which runs in a wasm instance of its own.

mod check;
mod guides;

use std::collections::VecDeque;
use std::rc::Rc;

pub use guides::{Guides, LoadEngine, load_engine};

use self::check::refusal;
use super::grammar::Grammar;
use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::base::sandbox::Sandbox;
use crate::language::engine::Branch;
use crate::language::engine::mask::{allowed_tokens, place};

const MAX_MEMORY_BYTES: u32 = 1 << 30;
/// How much forced text is tokenized at a time.
const MAX_FORCED_BYTES: usize = 256;

/// Follows one reply.
pub struct Guide {
    guides: Rc<Guides>,
    /// As a JSON list.
    alternatives: Rc<str>,
    path: &'static str,
    /// The reply's name in the instance that follows it. Until it has begun there, the instance is absent.
    id: u32,
    instance: Option<Rc<dyn Sandbox>>,
    /// With these it can begin again, after another reply has made the instance trap.
    accepted: Vec<u32>,
    /// The spelling of the text that has to come next, once that has been asked for.
    spelled: Option<VecDeque<u32>>,
    allowed: Option<Vec<u32>>,
}

impl Guide {
    /// A source of guides for the choices of one request.
    pub fn each(guides: Rc<Guides>, grammar: &Grammar) -> impl Fn() -> Self + use<> {
        let alternatives: Rc<str> = serde_json::Value::from(grammar.alternatives.clone()).to_string().into();
        let path = grammar.path;
        move || Self {
            id: guides.new_id(),
            guides: guides.clone(),
            alternatives: alternatives.clone(),
            path,
            instance: None,
            accepted: Vec::new(),
            spelled: None,
            allowed: None,
        }
    }

    /// Another guide that has come as far.
    pub fn fork(&mut self) -> Result<Self> {
        let id = self.guides.new_id();
        self.call("fork", &id.to_le_bytes())?;
        Ok(Self {
            id,
            guides: self.guides.clone(),
            alternatives: self.alternatives.clone(),
            path: self.path,
            instance: self.instance.clone(),
            accepted: self.accepted.clone(),
            spelled: self.spelled.clone(),
            allowed: self.allowed.clone(),
        })
    }

    /// The next token, if the grammar dictates the text and the tokenizer its spelling.
    ///
    /// The last token of such a text is left to the model where a longer one could begin with it. Otherwise the model
    /// would meet a boundary between tokens that it has never seen in training.
    pub fn forced(&mut self) -> Result<Option<u32>> {
        if self.spelled.is_none() {
            let bytes = self.call("forced", &[])?;
            let text =
                bytes[..bytes.len().min(MAX_FORCED_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let previous = self.accepted.last().copied();
            self.spelled = Some(if text.is_empty() { VecDeque::new() } else { self.guides.spell(previous, text)? });
        }
        let Some((&token, count)) = self.spelled.as_ref().and_then(|tokens| Some((tokens.front()?, tokens.len())))
        else {
            return Ok(None);
        };
        let guides = self.guides.clone();
        let is_longer = |other| guides.text_of(other).len() > guides.text_of(token).len();
        Ok((count > 1 || !allowed_tokens(self.allowed()?).any(is_longer)).then_some(token))
    }

    fn allowed(&mut self) -> Result<&[u32]> {
        if self.allowed.is_none() {
            let mut mask: Vec<u32> = bytemuck::pod_collect_to_vec(&self.call("mask", &[])?);
            let Guides { model, vocab_size, .. } = &*self.guides;
            let (end_word, end_bit) = place(*vocab_size);
            mask.resize(end_word + 1, 0);
            if mask[end_word] & end_bit != 0 {
                mask[end_word] &= !end_bit;
                for (word, bit) in model.end_tokens.iter().filter(|&end| end < vocab_size).map(|&end| place(end)) {
                    mask[word] |= bit;
                }
            }
            self.allowed = Some(mask);
        }
        Ok(self.allowed.as_deref().unwrap_or_default())
    }

    /// Takes any token but an end token, and returns whether nothing more can follow.
    pub fn accept(&mut self, token: u32) -> Result<bool> {
        let is_complete = self.call("accept", &token.to_le_bytes())? == [1];
        self.accepted.push(token);
        self.allowed = None;
        self.spelled.take_if(|tokens| tokens.pop_front() != Some(token) || tokens.is_empty());
        Ok(is_complete)
    }

    fn call(&mut self, command: &str, input: &[u8]) -> Result<Vec<u8>> {
        if self.instance.as_ref().is_none_or(|instance| instance.is_broken()) {
            self.instance = Some(self.guides.instance()?);
            self.send("begin", self.alternatives.as_bytes())?;
            self.accepted.iter().try_for_each(|token| self.send("accept", &token.to_le_bytes()).map(drop))?;
        }
        self.send(command, input)
    }

    fn send(&self, command: &str, input: &[u8]) -> Result<Vec<u8>> {
        let Some(instance) = &self.instance else { return Ok(Vec::new()) };
        let input = [&self.id.to_le_bytes(), input].concat();
        instance.call(command, Bytes::Wasm(&input)).map_err(|reason| refusal(self.path, &reason))
    }
}

impl Branch for Guide {
    fn mask(&mut self) -> Result<Vec<u32>> {
        let Some(token) = self.forced()? else { return self.allowed().map(Vec::from) };
        let (word, bit) = place(token);
        Ok((0..=word).map(|index| if index == word { bit } else { 0 }).collect())
    }

    fn advance(&mut self, token: u32) -> Result<bool> {
        Ok(!self.guides.model.end_tokens.contains(&token) && !self.accept(token)?)
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        let _ = self.send("end", &[]);
    }
}
