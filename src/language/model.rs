//! Answers OpenAI requests with an engine, one at a time and in order.

use std::rc::Rc;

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
use crate::serve::{Host, InputLimits, ModelKind, Task};
use crate::text::MAX_TEXT_BYTES;

/// Separates the seeds of a prompt's choices. It is not 1, so that requests with neighbouring seeds share no choice.
const SEED_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;
/// A prompt of this length is always tokenized, since a template or a normalizer may drop some of it.
const MIN_PROMPT_CHARACTERS: usize = 1 << 16;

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

pub struct LanguageModel<E> {
    name: Rc<str>,
    text: Rc<ModelText>,
    limits: Limits,
    host: Host<(E, Guides)>,
}

impl<E: Engine + 'static> LanguageModel<E> {
    pub fn new(name: &str, text: ModelText, engine: E) -> Self {
        let limits = Limits { context_length: engine.context_length(), vocab_size: engine.vocab_size() };
        Self {
            name: name.into(),
            text: Rc::new(text),
            limits,
            host: Host::new(ModelKind::Language, (engine, Guides::default())),
        }
    }

    /// Gives a request a place in line. The task checks it and runs it to its end, whether or not anyone reads what
    /// the sink receives.
    pub fn submit(&self, call: LanguageCall) -> Result<Task<()>> {
        let LanguageCall { endpoint, body, arrival, abort, accepted, sink, start_sandbox } = call;
        self.host.submit(&abort, |mut ticket| {
            let (name, text, limits) = (self.name.clone(), self.text.clone(), self.limits);
            Ok(Box::pin(async move {
                let request = CompletionRequest::read(endpoint, &body, &text, limits, arrival).await?;
                drop(body);
                if let Some(grammar) = &request.grammar {
                    guide::check(grammar, &start_sandbox).await?;
                }
                accepted()?;
                let response = CompletionResponse::new(&request, &text.tokenizer, &name, arrival, sink);
                complete(ticket.turn().await, &text, &request, &start_sandbox, response).await
            }))
        })
    }

    /// What responses give as their `model`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The largest prompt that may fit, by which the package refuses a larger one before it copies it.
    pub fn input_limits(&self) -> InputLimits {
        let tokens = self.limits.context_length;
        let spelled = (tokens as usize).saturating_mul(self.text.tokenizer.longest_token_bytes());
        InputLimits { tokens, characters: spelled.clamp(MIN_PROMPT_CHARACTERS, MAX_TEXT_BYTES) }
    }

    /// It does not wait for running requests.
    pub fn tokenize(&self, text: Value) -> Result<Task<Vec<u32>>> {
        let model = self.text.clone();
        self.host.submit(&Signal::default(), |_ticket| {
            let Value::String(text) = text else { return Err(wrong("text", "a string", &text)) };
            Ok(Box::pin(async move { model.tokenizer.encode(&text).await }))
        })
    }

    pub fn detokenize(&self, ids: &Value) -> Result<String> {
        self.host.check()?;
        Ok(self.text.tokenizer.decode(&prompt::token_ids("ids", ids)?))
    }

    /// Ends every request with `disposed` and drops the engine, as dropping the model does.
    pub fn dispose(&self) {
        self.host.dispose();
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
