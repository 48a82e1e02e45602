//! The seam between requests, which deal in text, and a model, which deals in tokens.

mod kv_cache;
mod network;
mod sampler;
mod session;

pub use kv_cache::KvCache;
pub use network::{LanguageSpec, Network, PREFILL_CHUNK, Step};
pub use session::LanguageSession;

use crate::base::Result;

/// The most alternatives that a step can report.
pub const MAX_TOP_LOGPROBS: u32 = 20;

/// How a token is chosen. In order: bias, penalties, temperature, top-k, top-p, min-p, draw.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    pub seed: u64,
    /// Counts the prompt and the reply, as in transformers.
    pub repetition_penalty: f32,
    /// This and `frequency_penalty` count the reply alone, as at OpenAI.
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub logit_bias: Vec<(u32, f32)>,
    /// How many of the likeliest tokens to report beside the chosen one's log probability; `None` reports nothing.
    pub logprobs: Option<u32>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            seed: 0,
            repetition_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: Vec::new(),
            logprobs: None,
        }
    }
}

/// One generated token. Log probabilities are the model's own, and are 0 and empty unless asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sampled {
    pub token: u32,
    pub logprob: f32,
    /// Likeliest first.
    pub top: Vec<(u32, f32)>,
}

/// One sequence to generate. The caller has checked that `prompt` is not empty, that its ids are in the vocabulary,
/// that `max_tokens` is at least 1 and that both together fit the context.
pub struct GenerationJob<'a> {
    pub prompt: &'a [u32],
    pub max_tokens: u32,
    pub sampling: &'a Sampling,
}

/// Receives a job's tokens in order, each once.
pub trait TokenListener {
    /// Returns whether to go on.
    fn accept(&mut self, sampled: Sampled) -> Result<bool>;

    /// The tokens allowed next, one bit each from the low bit of the first word; missing words forbid. A listener
    /// that gives a mask for the first token is asked before every token, so the GPU cannot run ahead of it.
    fn mask(&mut self) -> Result<Option<Vec<u32>>> {
        Ok(None)
    }
}

/// A model that continues token sequences.
pub trait Engine {
    fn context_length(&self) -> u32;

    fn vocab_size(&self) -> u32;

    /// Generates until the listener stops or `max_tokens` are out, and returns how many prompt tokens were reused.
    ///
    /// Dropping the future at any point cancels the job and leaves the engine ready for the next.
    fn generate(&mut self, job: GenerationJob, listener: &mut dyn TokenListener) -> impl Future<Output = Result<u32>>;
}
