//! Answers OpenAI requests with an engine, one at a time and in order.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::Value;

use super::engine::{Engine, GenerationJob, Sampled, Sampling, TokenListener};
use super::model_text::ModelText;
use super::openai::choice::Choice;
use super::openai::guide::{self, Guide, Guides, StartSandbox};
use super::openai::prompt;
use super::openai::request::{Arrival, CompletionRequest, Endpoint, Limits};
use super::openai::response::{CompletionResponse, Sink, Usage};
use crate::base::fields::wrong;
use crate::base::{Result, Signal};
use crate::error;
use crate::serve::Queue;

/// Separates the seeds of a prompt's choices. It is not 1, so that requests with neighbouring seeds share no choice.
const SEED_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A request as it arrives.
pub struct LanguageCall {
    pub endpoint: Endpoint,
    pub body: Value,
    pub arrival: Arrival,
    /// Ends the request with the signal's reason.
    pub abort: Signal,
    /// Called once the request has passed the last of its checks, before anything reaches the sink.
    pub accepted: Box<dyn FnOnce() -> Result<()>>,
    pub sink: Sink,
    pub start_sandbox: StartSandbox,
}

/// A language model as the bindings see it, whatever its engine.
pub trait Service {
    /// Checks a request and gives it a place in line. The task runs it to its end, whether or not anyone reads what
    /// the sink receives; it must be polled or dropped, or those behind it wait.
    fn submit(&self, call: LanguageCall) -> Result<LocalBoxFuture<'static, Result<()>>>;

    /// What responses give as their `model`.
    fn name(&self) -> &str;

    fn tokenize(&self, text: &Value) -> Result<Vec<u32>>;

    fn detokenize(&self, ids: &Value) -> Result<String>;

    /// Ends every request with `disposed` and drops the engine.
    fn dispose(&self);
}

pub struct LanguageModel<E> {
    name: Rc<str>,
    model: Rc<ModelText>,
    limits: Limits,
    queue: Rc<Queue<(E, Guides)>>,
    disposed: Signal,
}

impl<E: Engine> LanguageModel<E> {
    /// `name` is what responses give as their `model`.
    pub fn new(name: &str, model: ModelText, engine: E) -> Self {
        let limits = Limits { context_length: engine.context_length(), vocab_size: engine.vocab_size() };
        Self {
            name: name.into(),
            model: Rc::new(model),
            limits,
            queue: Queue::new((engine, Guides::default())),
            disposed: Signal::default(),
        }
    }
}

impl<E: Engine + 'static> Service for LanguageModel<E> {
    fn submit(
        &self,
        LanguageCall { endpoint, body, arrival, abort, accepted, sink, start_sandbox }: LanguageCall,
    ) -> Result<LocalBoxFuture<'static, Result<()>>> {
        self.disposed.check()?;
        abort.check()?;
        let request = CompletionRequest::read(endpoint, &body, &self.model, self.limits, arrival)?;
        let (name, model, disposed) = (self.name.clone(), self.model.clone(), self.disposed.clone());
        let mut ticket = self.queue.join();
        let work = async move {
            if let Some(grammar) = &request.grammar {
                guide::check(grammar, &start_sandbox).await?;
            }
            accepted()?;
            let response = CompletionResponse::new(&request, &model.tokenizer, &name, arrival, sink);
            complete(ticket.turn().await, &model, &request, &start_sandbox, response).await
        };
        Ok(async move { abort.race(disposed.race(work)).await }.boxed_local())
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn tokenize(&self, text: &Value) -> Result<Vec<u32>> {
        self.disposed.check()?;
        self.model.tokenizer.encode(text.as_str().ok_or_else(|| wrong("text", "a string", text))?)
    }

    fn detokenize(&self, ids: &Value) -> Result<String> {
        self.disposed.check()?;
        Ok(self.model.tokenizer.decode(&prompt::token_ids("ids", ids)?))
    }

    fn dispose(&self) {
        self.disposed.fire(error!(Disposed, "the language model has already been disposed"));
        self.queue.close();
    }
}

async fn complete<'a>(
    (engine, guides): &mut (impl Engine, Guides),
    model: &'a ModelText,
    request: &'a CompletionRequest,
    start_sandbox: &StartSandbox,
    mut response: CompletionResponse<'a>,
) -> Result<()> {
    let mut usage = Usage::default();
    for prompt in &request.prompts {
        // The request was checked to leave room for a token.
        let max_tokens = request.max_tokens.min(engine.context_length() - prompt.tokens.len() as u32);
        usage.prompt_tokens += prompt.tokens.len() as u64;
        for index in 0..request.choices {
            let seed = request.sampling.seed.wrapping_add(SEED_STRIDE.wrapping_mul(index.into()));
            let sampling = Sampling { seed, ..request.sampling.clone() };
            let guide = match &request.grammar {
                Some(grammar) => Some(guides.begin(model, engine.vocab_size(), grammar, start_sandbox).await?),
                None => None,
            };
            let mut writer =
                ChoiceWriter { choice: Choice::new(model, request, prompt), guide, response: &mut response };
            let reused = engine
                .generate(GenerationJob { prompt: &prompt.tokens, max_tokens, sampling: &sampling }, &mut writer)
                .await?;
            writer.response.write(writer.choice.finish())?;
            usage.completion_tokens += u64::from(writer.choice.token_count);
            if index == 0 {
                usage.cached_tokens += u64::from(reused);
            }
        }
    }
    response.finish(&usage)
}

/// Carries the engine's tokens through a choice into the response.
struct ChoiceWriter<'a, 'b> {
    choice: Choice<'a>,
    guide: Option<Guide<'b>>,
    response: &'b mut CompletionResponse<'a>,
}

impl TokenListener for ChoiceWriter<'_, '_> {
    fn accept(&mut self, sampled: Sampled) -> Result<bool> {
        let token = sampled.token;
        self.response.write(self.choice.push(sampled))?;
        if let Some(guide) = self.guide.as_ref().filter(|_| !self.choice.stopped())
            && guide.accept(token)?
        {
            self.choice.end();
        }
        Ok(!self.choice.stopped())
    }

    fn mask(&mut self) -> Result<Option<Vec<u32>>> {
        self.guide.as_ref().map(Guide::mask).transpose()
    }
}
