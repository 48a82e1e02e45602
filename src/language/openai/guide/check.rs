//! Finds out whether a schema can be enforced, and if not, which part of it is to blame.

use super::MAX_MEMORY_BYTES;
use crate::base::bytes::Bytes;
use crate::base::pause::Pause;
use crate::base::sandbox::SandboxModule;
use crate::base::{Error, Result};
use crate::error;
use crate::language::openai::grammar::Grammar;
use crate::language::openai::schema::Schema;

/// How much of the engine's complaint an error quotes. It may hold the whole schema.
const QUOTED_CHARACTERS: usize = 300;
/// How many parts of a refused schema are tried, to name the one at fault.
const MAX_BLAMED_PARTS: usize = 1000;

/// Refuses a schema that cannot be enforced. The instance is a new one, so that a trap harms no other request.
pub async fn check(grammar: &Grammar, engine: &dyn SandboxModule) -> Result<()> {
    let sandbox = engine.start(MAX_MEMORY_BYTES)?;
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

pub fn refusal(path: &str, report: &str) -> Error {
    let reason: String = reason(report).chars().take(QUOTED_CHARACTERS).collect();
    error!(InvalidArgument, "{path}: expected a schema that can be enforced: {reason}")
}
