//! A language model on one device: prefill, then the decode loop.

use futures::future::try_join5;

use super::kv_cache::KvCache;
use super::network::{LanguageSpec, Network};
use super::ring::Ring;
use super::sampler::SamplerState;
use super::{GenerationJob, TokenListener};
use crate::backend::webgpu::kernels::{Cursor, Program, View};
use crate::backend::webgpu::{Pace, PacedRun, Plan, Planner};
use crate::base::{Code, Result};
use crate::gpu::{Batch, Device};
use crate::models::decoder::DecoderConfig;
use crate::object::Ref;
use crate::runtime::Runtime;
use crate::source::Progress;
use crate::tensor::DType;

/// The most prompt tokens that one plan runs.
const CHUNK: u32 = 512;
/// A reply with a limit up to this has all its room from the start. Others begin with half as much and grow.
const RESERVED_TOKENS: u32 = 512;

/// A job and how far it has come, which is all that a new device needs to go on with it.
pub(super) struct Generation<'a> {
    job: GenerationJob<'a>,
    /// The prompt, then what the listener has received.
    tokens: Vec<u32>,
    reused: Option<u32>,
}

impl<'a> Generation<'a> {
    pub fn new(job: GenerationJob<'a>) -> Self {
        Self { tokens: job.prompt.to_vec(), job, reused: None }
    }

    pub fn generated(&self) -> u32 {
        (self.tokens.len() - self.job.prompt.len()) as u32
    }

    pub fn reused(&self) -> u32 {
        self.reused.unwrap_or(0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Body { rows: u32 },
    Head { adjusted: bool },
}

pub(super) struct LanguageSession {
    model: Stepper,
    ring: Ring,
    pace: Pace,
}

/// What plans are made of.
struct Stepper {
    runtime: Runtime,
    config: DecoderConfig,
    context_length: u32,
    network: Network,
    cache: KvCache,
    cursor: Cursor,
    last_hidden: View,
    sampler: SamplerState,
    planner: Planner<Step>,
}

impl LanguageSession {
    pub async fn load(runtime: &Runtime, spec: &LanguageSpec, progress: &Progress) -> Result<Self> {
        let LanguageSpec { config, context_length, .. } = spec;
        let (network, weights) = Network::declare(runtime, spec)?;
        let model = Stepper {
            runtime: runtime.clone(),
            config: config.clone(),
            context_length: *context_length,
            network,
            cache: KvCache::declare(runtime, config, KvCache::capacity_for(1, 0, *context_length))?,
            cursor: Cursor::new(runtime, CHUNK)?,
            last_hidden: View::of(&runtime.zeros(&[config.hidden_size], DType::F32, "a hidden state")?)?,
            sampler: SamplerState::new(runtime, config.vocab_size)?,
            planner: Planner::new(runtime)?,
        };
        let (decode, head) = (Step::Body { rows: 1 }, Step::Head { adjusted: false });
        let [short, long] = [2, CHUNK.min(*context_length)].map(|tokens| Step::Body { rows: rows_for(tokens) });
        let warm = |step| model.warm(step);
        try_join5(weights.load(progress), warm(decode), warm(head), warm(short), warm(long)).await?;
        model.cache.allocate(model.planner.device(), config).await?;
        model.sampler.verify().await?;
        model.plan(decode).await?;
        model.plan(head).await?;
        Ok(Self { ring: Ring::new(model.planner.device()).await?, model, pace: Pace::default() })
    }

    pub fn device(&self) -> &Device {
        self.model.planner.device()
    }

    /// Takes `reply` from where it stands to its end.
    pub async fn run(&mut self, reply: &mut Generation<'_>, listener: &mut dyn TokenListener) -> Result<()> {
        loop {
            match self.run_stretch(reply, listener).await {
                Ok(false) => {}
                Ok(true) => return Ok(()),
                // After a submission that the GPU refused, the cache lists tokens whose keys were never written.
                Err(error) if matches!(error.code, Code::OutOfMemory | Code::Internal) => {
                    return self.model.release().and(Err(error));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Goes on while the cached keys stay valid, and says whether the reply has ended.
    async fn run_stretch(&mut self, reply: &mut Generation<'_>, listener: &mut dyn TokenListener) -> Result<bool> {
        let (device, Self { model, ring, pace }) = (self.device().clone(), self);
        let GenerationJob { prompt, max_tokens, sampling } = reply.job;
        let before_switch = model.config.rope_switch().map(|switch| switch.checked_sub(reply.tokens.len() as u32));
        model.cache.set_long(&model.config, before_switch == Some(None))?;
        let mut unsubmitted = (max_tokens - reply.generated()).min(before_switch.flatten().map_or(u32::MAX, |n| n + 1));
        let stretch_end = reply.generated() + unsubmitted;
        let room = if unsubmitted <= RESERVED_TOKENS { unsubmitted } else { RESERVED_TOKENS / 2 };
        model.reserve(reply.tokens.len() as u32 + room).await?;

        let mut mask = listener.mask()?;
        let masked = mask.is_some();
        let adjusted = model.sampler.begin(sampling, masked, prompt, &reply.tokens[prompt.len()..])?;
        let mut decode = model.plan(Step::Body { rows: 1 }).await?;
        let mut head = model.plan(Step::Head { adjusted }).await?;

        let mut reads = ring.begin(model.sampler.report.buffer()?)?;
        let mut prefill = pace.begin(&device);
        futures::try_join!(reads.time_answers(), model.prefill(reply, &mut prefill))?;

        // The positions that hold a token once the submitted steps have run.
        let mut filled = reply.tokens.len() as u32;
        let mut first = true;
        loop {
            while unsubmitted > 0 && reads.has_room() && (!masked || reads.is_empty()) {
                if !first && filled == model.cache.capacity() {
                    model.reserve(filled + 1).await?;
                    decode = model.plan(Step::Body { rows: 1 }).await?;
                    head = model.plan(Step::Head { adjusted }).await?;
                }
                let mut batch = Batch::new(&device)?;
                if !std::mem::take(&mut first) {
                    decode.encode(&mut batch);
                    filled += 1;
                }
                head.encode(&mut batch);
                if masked && let Some(mask) = mask.take().map_or_else(|| listener.mask(), |mask| Ok(Some(mask)))? {
                    model.sampler.set_mask(mask)?;
                }
                reads.submit(batch)?;
                unsubmitted -= 1;
            }
            prefill.finish().await?;
            let sampled = model.sampler.parse(&reads.next().await?, sampling)?;
            // The step that gave this token ran the one before it.
            model.cache.tokens.extend(&reply.tokens[model.cache.tokens.len()..]);
            reply.tokens.push(sampled.token);
            if !listener.accept(sampled)? || reply.generated() == max_tokens {
                return Ok(true);
            }
            if reply.generated() == stretch_end {
                return Ok(false);
            }
        }
    }
}

impl Stepper {
    fn record(&self, step: Step, program: &mut Program) -> Result<()> {
        let Self { network, cache, cursor, last_hidden, sampler, .. } = self;
        match step {
            Step::Body { rows } => network.body(program, rows, cache, cursor, last_hidden),
            Step::Head { adjusted } => network.head(program, last_hidden, sampler.operands(adjusted), cursor),
        }
    }

    async fn plan(&self, step: Step) -> Result<Ref<Plan>> {
        self.planner.plan(step, |program| self.record(step, program)).await
    }

    async fn warm(&self, step: Step) -> Result<()> {
        self.planner.warm(|program| self.record(step, program)).await
    }

    /// Sizes the cache for `positions`. A failure leaves it as it was.
    async fn reserve(&mut self, positions: u32) -> Result<()> {
        let capacity = KvCache::capacity_for(positions, self.cache.capacity(), self.context_length);
        if capacity != self.cache.capacity() {
            let mut cache = KvCache::declare(&self.runtime, &self.config, capacity)?;
            cache.allocate(self.planner.device(), &self.config).await?;
            cache.inherit(&self.cache, self.planner.device(), &self.config)?;
            self.cache = cache;
            self.planner.clear();
        }
        Ok(())
    }

    /// Frees all that requests have taken. The next one starts from an empty cache.
    fn release(&mut self) -> Result<()> {
        self.planner.clear();
        self.cache = KvCache::declare(&self.runtime, &self.config, 0)?;
        Ok(())
    }

    /// Runs the tokens that the cache lacks, and always the last, whose hidden state the head needs.
    async fn prefill(&mut self, reply: &mut Generation<'_>, run: &mut PacedRun<'_>) -> Result<()> {
        let shared =
            self.cache.tokens.iter().zip(&reply.tokens).take_while(|(cached, wanted)| cached == wanted).count();
        let kept = shared.min(reply.tokens.len() - 1);
        self.cache.tokens.truncate(kept);
        reply.reused.get_or_insert(kept as u32);
        for chunk in reply.tokens[kept..].chunks(CHUNK as usize) {
            let plan = self.plan(Step::Body { rows: rows_for(chunk.len() as u32) }).await?;
            self.cursor.write(self.cache.tokens.len() as u32, chunk, reply.generated())?;
            run.submit(&plan).await?;
            self.cache.tokens.extend(chunk);
        }
        Ok(())
    }
}

/// The rows of the plan that runs `tokens`. Ten sizes serve every prompt.
fn rows_for(tokens: u32) -> u32 {
    tokens.next_multiple_of(match tokens {
        0..=1 => 1,
        2..=32 => 8,
        33..=128 => 32,
        _ => 128,
    })
}
