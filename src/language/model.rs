//! Answers OpenAI requests with an engine, which gets a job for each choice.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use futures::TryFutureExt;
use futures::future::try_join_all;
use serde_json::Value;

use super::engine::{Engine, GenerationJob, Sampling};
use super::model_text::ModelText;
use super::openai::choice::Choice;
use super::openai::guide::{Guide, Guides, LoadEngine};
use super::openai::prompt::{self, ALWAYS_COUNTED_BYTES};
use super::openai::request::{Arrival, CompletionRequest, Endpoint, Limits};
use super::openai::response::{CompletionResponse, Sink};
use super::openai::responses::{self, RecentItems};
use super::openai::writer::ChoiceWriter;
use crate::base::fields::wrong;
use crate::base::{Code, Error, Result, Signal};
use crate::error;
use crate::media::PendingBitmap;
use crate::serve::{Host, InputLimits, ModelKind, Task};
use crate::text::MAX_TEXT_BYTES;
use crate::vision::{ChatPictures, SeenPicture, Vision};

/// Separates the seeds of a prompt's choices. It is not 1, so that requests with neighbouring seeds share no choice.
const SEED_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A request as it arrives.
pub struct LanguageCall {
    pub endpoint: Endpoint,
    pub body: Value,
    /// One for each part of `body` that is a picture, in order.
    pub pictures: Vec<PendingBitmap>,
    pub arrival: Arrival,
    /// Ends the request with the signal's reason.
    pub abort: Signal,
    /// Called once the request has passed the last of its checks, before anything reaches the sink.
    pub accepted: Box<dyn FnOnce() -> Result<()>>,
    pub sink: Sink,
    pub load_engine: LoadEngine,
}

pub struct LanguageModel<E> {
    name: Rc<str>,
    text: Rc<ModelText>,
    limits: Limits,
    /// Tasks hold the engine weakly, so that disposal frees it at once.
    parts: RefCell<Option<(Rc<E>, Rc<Guides>)>>,
    vision: Option<Rc<Vision>>,
    recent_items: RecentItems,
    /// Its line orders the requests of a model that runs one at a time.
    host: Host<()>,
}

impl<E: Engine + 'static> LanguageModel<E> {
    pub fn new(name: &str, text: ModelText, engine: E) -> Self {
        let context_length = engine.context_length();
        let limits = Limits { context_length, max_prompt: context_length - 1, vocab_size: engine.vocab_size() };
        let text = Rc::new(text);
        let parts = RefCell::new(Some((Rc::new(engine), Rc::new(Guides::new(text.clone(), limits.vocab_size)))));
        let (recent_items, host) = (RecentItems::default(), Host::new(ModelKind::Language, ()));
        Self { name: name.into(), text, limits, parts, vision: None, recent_items, host }
    }

    pub(super) fn seeing(self, vision: Option<Vision>) -> Self {
        Self { vision: vision.map(Rc::new), ..self }
    }

    /// The task checks a request and runs it to its end, whether or not anyone reads what the sink receives.
    ///
    /// With room for several sequences, a request that is slow to check does not hold up those behind it.
    pub fn submit(&self, call: LanguageCall) -> Result<Task<()>> {
        let LanguageCall { endpoint, body, pictures, arrival, abort, accepted, sink, load_engine } = call;
        self.host.submit(&abort.clone(), |ticket| {
            let (name, text, limits) = (self.name.clone(), self.text.clone(), self.limits);
            let parts = self.parts.borrow();
            let (engine, guides) = parts.as_ref().ok_or_else(disposed)?;
            let mut ticket = Some(ticket).filter(|_| engine.parallel() == 1);
            let (engine, guides) = (Rc::downgrade(engine), guides.clone());
            let mut pictures = ChatPictures::new(self.vision.clone(), pictures);
            Ok(Box::pin(async move {
                let request = Rc::new(read(endpoint, body, &text, limits, arrival, &mut pictures).await?);
                if let Some(grammar) = &request.grammar {
                    guides.check(grammar, &load_engine).await?;
                }
                accepted()?;
                if request.grammar.is_some() {
                    guides.prepare().await;
                }
                if let Some(ticket) = &mut ticket {
                    ticket.turn().await;
                }
                pictures.encode(request.prompts[0].pictures.len()).await?;
                let response = CompletionResponse::new(request.clone(), text.clone(), &name, arrival, sink);
                let completion = start_choices(&engine, guides, &text, &request, response, &abort)?;
                drop(ticket);
                completion.await
            }))
        })
    }

    /// As [`submit`](Self::submit), for a request to the Responses API. Its `endpoint` is that of a chat.
    pub fn submit_response(&self, call: LanguageCall) -> Result<Task<()>> {
        self.host.check()?;
        let (body, sink) = responses::translate(&call.body, &self.recent_items, call.sink)?;
        Ok(Box::pin(self.submit(LanguageCall { body, sink, ..call })?.map_err(responses::rename_field)))
    }

    /// The `prompt_tokens` that a chat would have, whether or not they fit. It does not wait for running requests.
    pub fn count_tokens(&self, call: LanguageCall) -> Result<Task<usize>> {
        let LanguageCall { endpoint, body, pictures, arrival, abort, .. } = call;
        let (text, limits) = (self.text.clone(), Limits { max_prompt: u32::MAX, ..self.limits });
        let mut pictures = ChatPictures::new(self.vision.clone(), pictures);
        self.host.submit(&abort, |_ticket| {
            Ok(Box::pin(async move {
                Ok(read(endpoint, body, &text, limits, arrival, &mut pictures).await?.prompts[0].tokens.len())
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
        InputLimits { tokens, characters: spelled.clamp(ALWAYS_COUNTED_BYTES, MAX_TEXT_BYTES), dimensions: 0 }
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
        self.vision.iter().for_each(|vision| vision.dispose());
        self.parts.take();
    }
}

/// Takes the body, so that it is freed before the reply begins.
async fn read(
    endpoint: Endpoint,
    body: Value,
    text: &ModelText,
    limits: Limits,
    arrival: Arrival,
    pictures: &mut ChatPictures,
) -> Result<CompletionRequest> {
    match CompletionRequest::read(endpoint, &body, text, limits, arrival, pictures).await {
        // It was refused by its length, before any token was counted.
        Err(error) if error.code == Code::ContextOverflow && error.sizes.is_none() => {
            Err(error.with_sizes(limits.context_length as usize, limits.context_length))
        }
        outcome => outcome,
    }
}

fn disposed() -> Error {
    error!(Disposed, "the language model has already been disposed")
}

/// Gives the engine a job for each choice. The future ends the response once all are done.
fn start_choices<E: Engine>(
    engine: &Weak<E>,
    guides: Rc<Guides>,
    text: &Rc<ModelText>,
    request: &Rc<CompletionRequest>,
    response: CompletionResponse,
    abort: &Signal,
) -> Result<Task<()>> {
    let (engine, response) = (engine.upgrade().ok_or_else(disposed)?, Rc::new(RefCell::new(response)));
    let next_guide = request.grammar.as_ref().map(|grammar| Guide::each(guides, grammar));
    let mut jobs = Vec::new();
    for prompt in &request.prompts {
        let tokens: Rc<[u32]> = prompt.tokens.as_slice().into();
        let rotary_positions: Rc<[u32]> = SeenPicture::rotary_positions(&prompt.pictures, &tokens).into();
        response.borrow_mut().usage.prompt_tokens += tokens.len() as u64;
        for choice in 0..request.choices {
            let writer = ChoiceWriter {
                index: jobs.len(),
                choice: Choice::new(text.clone(), request.clone(), prompt),
                guide: next_guide.as_ref().map(|next| next()),
                wants_logprobs: request.sampling.logprobs.is_some(),
                response: response.clone(),
                abort: abort.clone(),
            };
            let seed = request.sampling.seed.wrapping_add(SEED_STRIDE.wrapping_mul(choice.into()));
            jobs.push(engine.generate(GenerationJob {
                prompt: tokens.clone(),
                rotary_positions: rotary_positions.clone(),
                // The request was checked to leave room for a token.
                max_tokens: request.max_tokens.min(engine.context_length() - tokens.len() as u32),
                sampling: Sampling { seed, ..request.sampling.clone() },
                is_constrained: next_guide.is_some(),
                listener: Box::new(writer),
            }));
        }
    }
    let choices = request.choices as usize;
    Ok(Box::pin(async move {
        let reused = try_join_all(jobs).await?;
        let mut response = response.borrow_mut();
        response.usage.cached_tokens = reused.into_iter().step_by(choices).map(u64::from).sum();
        response.finish()
    }))
}
