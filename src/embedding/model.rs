//! Answers requests for embeddings, one at a time and in order.

use std::rc::Rc;

use js_sys::Array;
use serde_json::Value;

use super::recipe::Recipe;
use super::request::EmbeddingRequest;
use super::session::EmbeddingSession;
use crate::base::{Result, Signal};
use crate::serve::{Host, InputLimits, ModelKind, Resident, Task};
use crate::text::{MAX_TEXT_BYTES, Tokenizer};

/// All that a request needs of a checkpoint besides its weights.
pub(super) struct EmbeddingText {
    /// What responses give as their `model`.
    pub name: String,
    pub tokenizer: Tokenizer,
    pub recipe: Recipe,
    pub vocab_size: u32,
}

pub struct EmbeddingModel {
    text: Rc<EmbeddingText>,
    host: Host<Resident<EmbeddingSession>>,
}

impl EmbeddingModel {
    pub(super) fn new(text: EmbeddingText, engine: Resident<EmbeddingSession>) -> Self {
        Self { text: Rc::new(text), host: Host::new(ModelKind::Embedding, engine) }
    }

    /// Gives a request a place in line. The task checks it, and gives the response as JSON text.
    ///
    /// The texts of its `input` are empty in `body`, and stand at the same places in `texts`: most of a long one is
    /// cut off, and need never be copied.
    pub fn submit(&self, body: Value, texts: Array, abort: &Signal) -> Result<Task<String>> {
        self.host.submit(abort, |mut ticket| {
            let text = self.text.clone();
            Ok(Box::pin(async move {
                let request = EmbeddingRequest::read(&body, &texts, &text).await?;
                let pool = |states: &[f32]| text.recipe.finish(states, request.dimensions);
                // After a loss it goes on with the inputs that have no embedding yet.
                let embed = async |session: &mut EmbeddingSession, embeddings: &mut Vec<_>| {
                    session.run(&request.inputs[embeddings.len()..], &pool, embeddings).await
                };
                let mut embeddings = Vec::new();
                ticket.turn().await.run(&mut embeddings, Vec::len, embed).await?;
                request.to_response(&text.name, embeddings)
            }))
        })
    }

    pub fn input_limits(&self) -> InputLimits {
        InputLimits { tokens: self.text.recipe.max_length, characters: MAX_TEXT_BYTES }
    }

    /// What responses give as their `model`.
    pub fn name(&self) -> &str {
        &self.text.name
    }
}
