//! Holds a reply to its grammar, with the engine in `sandboxes/grammar`, which runs in a wasm instance of its own.

use std::rc::Rc;

use futures::future::LocalBoxFuture;

use super::grammar::Grammar;
use super::schema::Schema;
use crate::base::bytes::Bytes;
use crate::base::pause::Pause;
use crate::base::sandbox::{self, Sandbox};
use crate::base::{Error, Result};
use crate::error;
use crate::language::model_text::ModelText;

/// How much of the engine's complaint an error quotes. It may hold the whole schema.
const QUOTED_CHARACTERS: usize = 300;
/// How many parts of a refused schema are tried, to name the one at fault.
const MAX_BLAMED_PARTS: usize = 1000;
const MAX_MEMORY_BYTES: u32 = 1 << 30;

/// Makes an instance, and fetches the engine if it is the first.
pub type StartSandbox = Rc<dyn Fn() -> LocalBoxFuture<'static, Result<Box<dyn Sandbox>>>>;

pub fn start_engine() -> StartSandbox {
    Rc::new(|| Box::pin(async { sandbox::load("grammar").await?.start(MAX_MEMORY_BYTES) }))
}

/// Refuses a schema that cannot be enforced. The instance is a new one, so that a trap harms no other request.
pub async fn check(grammar: &Grammar, start: &StartSandbox) -> Result<()> {
    let sandbox = start().await?;
    let complaint = |schema: &Schema| sandbox.call("check", Bytes::Wasm(schema.grammar().as_bytes())).err();
    let mut pause = Pause::start();
    for schema in &grammar.schemas {
        pause.if_due().await;
        let Some(report) = complaint(schema) else { continue };
        // The engine does not say where in the schema its trouble is.
        for part in schema.parts().iter().take(if sandbox.is_broken() { 0 } else { MAX_BLAMED_PARTS }) {
            if complaint(part).is_some_and(|own| reason(&own) == reason(&report)) {
                return Err(refusal(&part.path, &report));
            }
            pause.if_due().await;
        }
        return Err(refusal(&schema.path, &report));
    }
    Ok(())
}

/// Keeps of llguidance's `report` what speaks of the schema. The caller has never seen its grammar or its options.
fn reason(report: &str) -> &str {
    let first = report.lines().next().unwrap_or_default();
    match first.split_once("failed to compile JSON schema: ").map_or(first, |(_, cause)| cause) {
        "NoExtensionBias" => "no text can fit it",
        "regex parse error:" => report.lines().find_map(|line| line.strip_prefix("error: ")).unwrap_or("a bad pattern"),
        cause if cause.starts_with("oneOf constraints") => "the options of a oneOf may overlap; anyOf allows that",
        cause => cause,
    }
}

fn refusal(path: &str, report: &str) -> Error {
    let reason: String = reason(report).chars().take(QUOTED_CHARACTERS).collect();
    error!(InvalidArgument, "{path}: expected a schema that can be enforced: {reason}")
}

/// A model's instance, which knows its vocabulary. It is made for the first request that needs it.
#[derive(Default)]
pub struct Guides(Option<Box<dyn Sandbox>>);

impl Guides {
    /// Starts a reply, and ends the one before.
    pub async fn begin<'a>(
        &'a mut self,
        model: &'a ModelText,
        vocab_size: u32,
        grammar: &Grammar,
        start: &StartSandbox,
    ) -> Result<Guide<'a>> {
        let sandbox = match self.0.take().filter(|sandbox| !sandbox.is_broken()) {
            Some(sandbox) => sandbox,
            None => {
                let sandbox = start().await?;
                sandbox.call("vocabulary", Bytes::Wasm(&vocabulary(model, vocab_size))).map_err(|reason| {
                    error!(UnsupportedModel, "structured output cannot use the tokenizer: {reason}")
                })?;
                sandbox
            }
        };
        let guide = Guide { sandbox: &**self.0.insert(sandbox), model, vocab_size, path: grammar.path };
        guide.call("begin", serde_json::Value::from(grammar.alternatives.clone()).to_string().as_bytes())?;
        Ok(guide)
    }
}

/// Each token's text, or nothing if it has none. One token more stands for all the model's end tokens.
fn vocabulary(model: &ModelText, vocab_size: u32) -> Vec<u8> {
    let mut list = Vec::new();
    for token in 0..vocab_size {
        let bytes = model.tokenizer.token_bytes(token);
        let is_text = !model.tokenizer.is_special(token) || ModelText::is_tag(bytes);
        if is_text && !model.end_tokens.contains(&token) && !bytes.contains(&0xff) {
            list.extend(bytes);
        }
        list.push(0xff);
    }
    list.push(0xff);
    list
}

/// Follows one reply.
pub struct Guide<'a> {
    sandbox: &'a dyn Sandbox,
    model: &'a ModelText,
    vocab_size: u32,
    path: &'static str,
}

impl Guide<'_> {
    /// The tokens that may come next. Asking twice changes nothing.
    pub fn mask(&self) -> Result<Vec<u32>> {
        let mut mask: Vec<u32> = bytemuck::pod_collect_to_vec(&self.call("mask", &[])?);
        let place = |token: u32| (token as usize / 32, 1 << (token % 32));
        let (end_word, end_bit) = place(self.vocab_size);
        mask.resize(end_word + 1, 0);
        if mask[end_word] & end_bit != 0 {
            mask[end_word] &= !end_bit;
            for (word, bit) in self.model.end_tokens.iter().filter(|end| **end < self.vocab_size).map(|end| place(*end))
            {
                mask[word] |= bit;
            }
        }
        Ok(mask)
    }

    /// Takes any token but an end token, and returns whether nothing more can follow.
    pub fn accept(&self, token: u32) -> Result<bool> {
        Ok(self.call("accept", &token.to_le_bytes())? == [1])
    }

    fn call(&self, command: &str, input: &[u8]) -> Result<Vec<u8>> {
        self.sandbox.call(command, Bytes::Wasm(input)).map_err(|reason| refusal(self.path, &reason))
    }
}
