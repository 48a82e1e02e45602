//! The seam between requests, which deal in text, and a model, which deals in tokens.

mod angles;
mod device;
mod driver;
mod job;
pub mod mask;
mod needs;
mod network;
mod sampler;
mod scheduler;
mod session;
mod state_pool;

use std::rc::Rc;

pub use angles::Angles;
pub use driver::Driver;
use futures::future::LocalBoxFuture;
pub use network::{Network, Pass};
pub use scheduler::PREFILL_CHUNK;
pub use session::{LanguageSpec, MIN_CACHED_TOKENS};
pub use state_pool::StatePool;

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

impl Sampling {
    fn has_penalties(&self) -> bool {
        self.repetition_penalty != 1.0 || self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }

    fn is_adjusted(&self) -> bool {
        self.has_penalties() || !self.logit_bias.is_empty()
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

/// One sequence to generate. The caller has checked that `prompt` is not empty, that its ids are in the vocabulary
/// or of pictures that the listener holds, that `max_tokens` is at least 1 and that both together fit
/// the context.
pub struct GenerationJob {
    pub prompt: Rc<[u32]>,
    /// What [`SeenPicture::rotary_positions`](crate::vision::SeenPicture::rotary_positions) gives for it.
    pub rotary_positions: Rc<[u32]>,
    pub max_tokens: u32,
    pub sampling: Sampling,
    /// Whether the listener limits each token. Otherwise it is never asked for a mask, a forced token or a branch.
    pub is_constrained: bool,
    pub listener: Box<dyn TokenListener>,
}

/// Receives a job's tokens in order, each once. An error ends the job.
pub trait TokenListener {
    /// Returns whether to go on.
    fn accept(&mut self, sampled: Sampled) -> Result<bool>;

    /// The next token, if the model has no say in it. Asking twice changes nothing.
    fn forced(&mut self) -> Result<Option<u32>>;

    /// The [`mask`] of the tokens that may come next.
    fn mask(&mut self) -> Result<Vec<u32>>;

    /// A copy of its limits as they stand, in which tokens can be tried.
    fn branch(&mut self) -> Result<Box<dyn Branch>>;

    /// Follows the last token.
    fn finish(&mut self) -> Result<()>;
}

/// The limits on a reply that may never be written.
pub trait Branch {
    /// As [`TokenListener::mask`]. A forced token is the only one that it allows.
    fn mask(&mut self) -> Result<Vec<u32>>;

    /// Takes a token that the mask allows, and returns whether any can follow.
    fn advance(&mut self, token: u32) -> Result<bool>;
}

/// A model that continues token sequences.
pub trait Engine {
    fn context_length(&self) -> u32;

    fn vocab_size(&self) -> u32;

    /// How many jobs run at once. The others wait, in the order in which they came.
    fn parallel(&self) -> u32;

    /// Generates until the listener stops or `max_tokens` are out, and gives how many prompt tokens were reused.
    ///
    /// The job has its place in line at once. Dropping the future at any point cancels it.
    fn generate(&self, job: GenerationJob) -> LocalBoxFuture<'static, Result<u32>>;
}
