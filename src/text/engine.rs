//! Calls the text engine of `sandboxes/text`, which documents its commands.

use std::rc::Rc;

use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::base::sandbox::{self, Sandbox, SandboxModule};

/// The compiled engine, of which each tokenizer and each chat template has an instance.
pub type TextEngine = Rc<dyn SandboxModule>;

pub async fn load_engine() -> Result<TextEngine> {
    sandbox::load("text").await
}

/// Why a command failed. All but the last are the engine's own `Failure`.
pub(super) enum Failure {
    Syntax(String),
    Invalid(String),
    Unsupported(String),
    Raised(String),
    TooLong(String),
    /// It panicked, overflowed its stack, or passed its bound on memory or work. The instance is lost.
    Trapped,
}

pub(super) fn call(instance: &dyn Sandbox, command: &str, input: Bytes) -> Result<Vec<u8>, Failure> {
    instance.call(command, input).map_err(|reason| match reason.split_once(':').filter(|_| !instance.is_broken()) {
        Some(("Syntax", message)) => Failure::Syntax(message.into()),
        Some(("Unsupported", message)) => Failure::Unsupported(message.into()),
        Some(("Raised", message)) => Failure::Raised(message.into()),
        Some(("TooLong", bytes)) => Failure::TooLong(bytes.into()),
        Some((_, message)) => Failure::Invalid(message.into()),
        None => Failure::Trapped,
    })
}
