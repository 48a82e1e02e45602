//! A language model on one device: prefill, then the decode loop.

use std::rc::Rc;

use futures::future::try_join5;

use super::kv_cache::KvCache;
use super::network::{LanguageSpec, Network, PREFILL_CHUNK, Step};
use super::{Engine, GenerationJob, TokenListener};
use crate::backend::{Pace, PacedRun, Plan, Planner, ReadbackRing};
use crate::base::{Code, Result};
use crate::models::decoder::DecoderConfig;
use crate::object::Ref;
use crate::ops::Cursor;
use crate::runtime::Runtime;
use crate::serve::{Resident, Session};
use crate::source::Progress;
use crate::weights::WeightLoader;

/// A reply with a limit up to this has all its room from the start. Others begin with half as much and grow.
const RESERVED_TOKENS: u32 = 512;

/// A job and how far it has come, which is all that a new device needs to go on with it.
struct Generation<'a> {
    job: GenerationJob<'a>,
    /// The prompt, then what the listener has received.
    tokens: Vec<u32>,
    reused: Option<u32>,
}

impl<'a> Generation<'a> {
    fn generated(&self) -> u32 {
        (self.tokens.len() - self.job.prompt.len()) as u32
    }
}

pub struct LanguageSession {
    model: Stepper,
    ring: ReadbackRing,
    pace: Pace,
}

/// A network with its plans. It sizes the KV cache, and fills it with prompts.
struct Stepper {
    runtime: Runtime,
    config: DecoderConfig,
    context_length: u32,
    network: Network,
    planner: Planner<Step>,
}

impl Engine for Resident<LanguageSession> {
    fn context_length(&self) -> u32 {
        self.spec().context_length
    }

    fn vocab_size(&self) -> u32 {
        self.spec().config.vocab_size
    }

    async fn generate(&mut self, job: GenerationJob<'_>, listener: &mut dyn TokenListener) -> Result<u32> {
        let mut reply = Generation { tokens: job.prompt.to_vec(), job, reused: None };
        self.run(&mut reply, |reply| reply.tokens.len(), async |session, reply| session.run(reply, listener).await)
            .await?;
        Ok(reply.reused.unwrap_or(0))
    }
}

impl Session for LanguageSession {
    type Spec = LanguageSpec;

    /// The shaders of the first request compile while the weights arrive.
    async fn load(runtime: &Runtime, spec: &Rc<LanguageSpec>, progress: &Progress) -> Result<Self> {
        let LanguageSpec { config, tensors, context_length, quantize } = &**spec;
        let mut weights = WeightLoader::new(runtime, tensors)?.quantizing(*quantize);
        let model = Stepper {
            runtime: runtime.clone(),
            config: config.clone(),
            context_length: *context_length,
            network: Network::declare(runtime, config, &mut weights, KvCache::capacity_for(1, 0, *context_length))?,
            planner: Planner::new(runtime)?,
        };
        let executor = model.planner.executor();
        model.network.allocate(&executor).await?;
        let (decode, head) = (Step::body(1), Step::Head { adjusted: false });
        let [short, long] = [2, PREFILL_CHUNK.min(*context_length)].map(Step::body);
        let warm = |step| model.warm(step);
        try_join5(weights.load(progress), warm(decode), warm(head), warm(short), warm(long)).await?;
        model.network.cache.allocate(&executor, config).await?;
        model.plan(decode).await?;
        model.plan(head).await?;
        Ok(Self { ring: ReadbackRing::new(&model.network.sampler.report).await?, model, pace: Pace::default() })
    }
}

impl LanguageSession {
    /// Takes `reply` from where it stands to its end.
    async fn run(&mut self, reply: &mut Generation<'_>, listener: &mut dyn TokenListener) -> Result<()> {
        // An abort may have come between a submission that the GPU refused and the report of that.
        if !self.pace.was_all_accepted().await {
            self.model.network.cache.tokens.clear();
        }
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

    /// Goes on while the cached keys stay valid, and says whether the reply has ended. They stop being valid where
    /// LongRoPE switches its frequencies, and the next stretch then runs the whole sequence again.
    ///
    /// The sampler feeds each token back on the device, so steps are submitted ahead of the reports that have been
    /// read, as far as the ring has room. A grammar's mask depends on the token before, so with one no step runs ahead.
    async fn run_stretch(&mut self, reply: &mut Generation<'_>, listener: &mut dyn TokenListener) -> Result<bool> {
        let (executor, Self { model, ring, pace }) = (self.model.planner.executor(), self);
        let GenerationJob { prompt, max_tokens, sampling } = reply.job;
        let before_switch = model.config.rope_switch().map(|switch| switch.checked_sub(reply.tokens.len() as u32));
        model.network.cache.set_long(&model.config, before_switch == Some(None))?;
        let mut unsubmitted = (max_tokens - reply.generated()).min(before_switch.flatten().map_or(u32::MAX, |n| n + 1));
        let stretch_end = reply.generated() + unsubmitted;
        let room = if unsubmitted <= RESERVED_TOKENS { unsubmitted } else { RESERVED_TOKENS / 2 };
        model.reserve(reply.tokens.len() as u32 + room).await?;

        let mut mask = listener.mask()?;
        let masked = mask.is_some();
        let adjusted = model.network.sampler.begin(sampling, masked, prompt, &reply.tokens[prompt.len()..])?;
        let mut decode = model.plan(Step::body(1)).await?;
        let mut head = model.plan(Step::Head { adjusted }).await?;

        let mut reads = ring.begin()?;
        let mut prefill = pace.begin(&executor);
        futures::try_join!(reads.time_answers(), model.prefill(reply, &mut prefill))?;

        // The positions that hold a token once the submitted steps have run.
        let mut filled = reply.tokens.len() as u32;
        let mut first = true;
        loop {
            while unsubmitted > 0 && reads.has_room() && (!masked || reads.is_empty()) {
                if !first && filled == model.network.cache.capacity() {
                    model.reserve(filled + 1).await?;
                    decode = model.plan(Step::body(1)).await?;
                    head = model.plan(Step::Head { adjusted }).await?;
                }
                let mut commands = executor.commands()?;
                if !std::mem::take(&mut first) {
                    commands.run(&decode);
                    filled += 1;
                }
                commands.run(&head);
                if masked && let Some(mask) = mask.take().map_or_else(|| listener.mask(), |mask| Ok(Some(mask)))? {
                    model.network.sampler.set_mask(mask)?;
                }
                reads.submit(commands)?;
                unsubmitted -= 1;
            }
            prefill.finish().await?;
            let sampled = model.network.sampler.parse(&reads.next().await?, sampling)?;
            // The step that gave this token ran the one before it.
            model.network.cache.tokens.extend(&reply.tokens[model.network.cache.tokens.len()..]);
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
    async fn plan(&self, step: Step) -> Result<Ref<Plan>> {
        self.planner.plan(step, |program| self.network.record(step, program)).await
    }

    async fn warm(&self, step: Step) -> Result<()> {
        self.planner.warm(|program| self.network.record(step, program)).await
    }

    /// Sizes the cache for `positions`. A failure leaves it as it was.
    async fn reserve(&mut self, positions: u32) -> Result<()> {
        let capacity = KvCache::capacity_for(positions, self.network.cache.capacity(), self.context_length);
        if capacity != self.network.cache.capacity() {
            let mut cache = KvCache::declare(&self.runtime, &self.config, capacity)?;
            cache.allocate(&self.planner.executor(), &self.config).await?;
            cache.inherit(&self.network.cache, &self.planner.executor(), &self.config)?;
            self.network.cache = cache;
            self.planner.clear();
        }
        Ok(())
    }

    /// Frees all that requests have taken. The next one starts from an empty cache.
    fn release(&mut self) -> Result<()> {
        self.planner.clear();
        self.network.cache = KvCache::declare(&self.runtime, &self.config, 0)?;
        Ok(())
    }

    /// Runs the tokens that the cache lacks, and always the last, whose hidden state the head needs.
    async fn prefill(&mut self, reply: &mut Generation<'_>, run: &mut PacedRun<'_>) -> Result<()> {
        let shared =
            self.network.cache.tokens.iter().zip(&reply.tokens).take_while(|(cached, wanted)| cached == wanted).count();
        let kept = shared.min(reply.tokens.len() - 1);
        self.network.cache.tokens.truncate(kept);
        reply.reused.get_or_insert(kept as u32);
        for chunk in reply.tokens[kept..].chunks(PREFILL_CHUNK as usize) {
            let plan = self.plan(Step::body(chunk.len() as u32)).await?;
            let cursor = Cursor::words(self.network.cache.tokens.len() as u32, chunk, reply.generated());
            self.network.cursor.tensor().write(0, &cursor)?;
            run.submit(&plan).await?;
            self.network.cache.tokens.extend(chunk);
        }
        Ok(())
    }
}
