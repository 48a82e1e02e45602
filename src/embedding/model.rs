//! Answers requests for embeddings, one at a time and in order.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::Value;

use super::engine::EncoderEngine;
use super::recipe::Recipe;
use super::request::EmbeddingRequest;
use crate::base::{Result, Signal};
use crate::error;
use crate::serve::Queue;
use crate::text::Tokenizer;

/// All that a request needs of a checkpoint besides its weights.
pub(super) struct EmbeddingText {
    /// What responses give as their `model`.
    pub name: String,
    pub tokenizer: Tokenizer,
    pub recipe: Recipe,
    pub vocab_size: u32,
}

pub struct EmbeddingModel {
    model: Rc<EmbeddingText>,
    queue: Rc<Queue<EncoderEngine>>,
    disposed: Signal,
}

impl EmbeddingModel {
    pub(super) fn new(model: EmbeddingText, engine: EncoderEngine) -> Self {
        Self { model: Rc::new(model), queue: Queue::new(engine), disposed: Signal::default() }
    }

    /// Checks a request and gives it a place in line. The task gives the response as JSON text; it must be polled or
    /// dropped, or those behind it wait.
    pub fn submit(&self, body: &Value, abort: Signal) -> Result<LocalBoxFuture<'static, Result<String>>> {
        self.disposed.check()?;
        let request = EmbeddingRequest::read(body, &self.model)?;
        let (model, disposed, mut ticket) = (self.model.clone(), self.disposed.clone(), self.queue.join());
        let work = async move {
            let pool = |states: &[f32]| model.recipe.finish(states, request.dimensions);
            request.to_response(&model.name, ticket.turn().await.embed(&request.inputs, &pool).await?)
        };
        // Each future that wraps another takes twice its size, and wasm's stack is small.
        let work = work.boxed_local();
        Ok(async move { abort.race(disposed.race(work)).await }.boxed_local())
    }

    /// What responses give as their `model`.
    pub fn name(&self) -> &str {
        &self.model.name
    }

    /// Ends every request with `disposed` and drops the engine.
    pub fn dispose(&self) {
        self.disposed.fire(error!(Disposed, "the embedding model has already been disposed"));
        self.queue.close();
    }
}
