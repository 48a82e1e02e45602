//! The scheduler on a fake stepper. Whatever happens around it, each reply has to be the toy model's own.

mod behaviour;
mod fake;
mod model;
mod random;

use std::cell::RefCell;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use self::fake::{Device, FakeStepper};
use self::model::{Request, VOCAB};
use super::{Layout, Scheduler, StateGroup, StateKind};
use crate::base::{Code, Result};
use crate::language::engine::job::JobQueue;
use crate::language::engine::{Branch, GenerationJob, Sampled, Sampling, TokenListener};

const WHOLE: StateKind = StateKind::Keys { window: None };
const WINDOW: StateKind = StateKind::Keys { window: Some(40) };

type Reply = Rc<RefCell<Vec<(u32, f32)>>>;

/// A page is one byte, so that budgets count pages.
fn layout(kinds: &[StateKind]) -> Layout {
    let groups = kinds.iter().map(|&kind| StateGroup { kind, page_bytes: 1, max_pages: 4000 }).collect();
    Layout {
        groups,
        chunk_tokens: super::PREFILL_CHUNK,
        slots: 8,
        context_length: 1 << 15,
        vocab_size: VOCAB,
        rope_switch: None,
        cache_bytes: 1000,
    }
}

struct Listener {
    reply: Reply,
    stop_after: usize,
}

impl TokenListener for Listener {
    fn accept(&mut self, sampled: Sampled) -> Result<bool> {
        self.reply.borrow_mut().push((sampled.token, sampled.logprob));
        Ok(self.reply.borrow().len() < self.stop_after)
    }

    fn forced(&mut self) -> Result<Option<u32>> {
        Ok(model::forced(self.reply.borrow().len()))
    }

    fn mask(&mut self) -> Result<Vec<u32>> {
        self.branch()?.mask()
    }

    fn branch(&mut self) -> Result<Box<dyn Branch>> {
        let reply = self.reply.borrow();
        Ok(Box::new(Grammar { step: reply.len(), before: reply.last().map_or(0, |&(token, _)| token) }))
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

struct Grammar {
    step: usize,
    before: u32,
}

impl Branch for Grammar {
    fn mask(&mut self) -> Result<Vec<u32>> {
        let allowed = (0..VOCAB).filter(|&token| model::allows(self.step, self.before, token));
        let bits = allowed.fold(0u64, |bits, token| bits | 1 << token);
        Ok(vec![bits as u32, (bits >> 32) as u32])
    }

    fn advance(&mut self, token: u32) -> Result<bool> {
        assert!(model::allows(self.step, self.before, token));
        *self = Self { step: self.step + 1, before: token };
        Ok(true)
    }
}

struct Ticket {
    request: Request,
    reply: Reply,
    outcome: LocalBoxFuture<'static, Result<u32>>,
}

/// A model that is loaded again after each loss, as `Resident` does it.
struct Rig {
    layout: Layout,
    device: Rc<RefCell<Device>>,
    queue: Rc<JobQueue>,
    serving: LocalBoxFuture<'static, ()>,
}

impl Rig {
    fn new(layout: Layout, device: Device, speculate: bool) -> Self {
        let (device, queue) = (Rc::new(RefCell::new(device)), Rc::<JobQueue>::default());
        let shared = (layout.clone(), device.clone(), queue.clone());
        let serving = async move {
            let (layout, device, queue) = shared;
            let load = || Scheduler::new(FakeStepper::new(device.clone(), &layout), layout.clone(), speculate);
            let mut scheduler = load();
            loop {
                queue.wait_for_job().await;
                let outcome = scheduler.serve(&queue).await;
                // A loss that leaves no job unfinished is no failure.
                let was_lost = std::mem::take(&mut device.borrow_mut().is_lost);
                assert!(was_lost || outcome.is_ok());
                assert!(scheduler.running.is_empty() && scheduler.unread.is_empty());
                if was_lost {
                    scheduler = load();
                } else {
                    scheduler.check_that_only_the_cache_holds_pages();
                }
            }
        };
        Self { layout, device, queue, serving: serving.boxed_local() }
    }

    fn plain(kinds: &[StateKind]) -> Self {
        Self::new(layout(kinds), Device { depth: 3, ..Device::default() }, false)
    }

    fn submit(&self, request: Request) -> Ticket {
        let reply = Reply::default();
        let presence_penalty = f32::from(request.has_penalties);
        let outcome = self.queue.add(GenerationJob {
            rotary_positions: [].into(),
            prompt: request.prompt.as_slice().into(),
            max_tokens: request.max_tokens,
            sampling: Sampling { seed: request.seed, presence_penalty, logprobs: Some(0), ..Sampling::default() },
            is_constrained: request.is_constrained,
            listener: Box::new(Listener { reply: reply.clone(), stop_after: request.stop_after as usize }),
        });
        Ticket { request, reply, outcome: outcome.boxed_local() }
    }

    /// Runs until the next time that the scheduler waits for the device.
    fn advance(&mut self) {
        assert!((&mut self.serving).now_or_never().is_none());
    }

    /// The job's outcome if it has ended. What it has received so far has to be right in any case.
    fn outcome(&self, ticket: &mut Ticket) -> Option<Result<u32>> {
        let outcome = (&mut ticket.outcome).now_or_never()?;
        self.check(ticket, outcome.is_ok());
        Some(outcome)
    }

    fn check(&self, ticket: &Ticket, is_whole: bool) {
        let (expected, found) = (ticket.request.reply(&self.layout), ticket.reply.borrow());
        assert_eq!(found[..], expected[..if is_whole { expected.len() } else { found.len() }], "{:?}", ticket.request);
    }

    fn wait(&mut self, mut ticket: Ticket) -> Result<u32> {
        for _ in 0..100_000 {
            self.advance();
            if let Some(outcome) = self.outcome(&mut ticket) {
                return outcome;
            }
        }
        panic!("the job never ended: {:?}", ticket.request);
    }

    /// The conversation after the reply, and how much of the prompt was reused.
    fn run(&mut self, request: Request) -> (Vec<u32>, u32) {
        let ticket = self.submit(request.clone());
        let reused = self.wait(ticket).unwrap();
        let reply = request.reply(&self.layout).into_iter().map(|(token, _)| token);
        (request.prompt.iter().copied().chain(reply).collect(), reused)
    }

    /// The prompt tokens and the steps since the last call.
    fn work(&self) -> (i32, usize) {
        let work = std::mem::take(&mut self.device.borrow_mut().work);
        (work.iter().filter(|rows| **rows > 0).sum(), work.iter().filter(|rows| **rows < 0).count())
    }

    fn fail(&self, code: Code) {
        self.device.borrow_mut().failure = Some(code);
    }
}

impl Scheduler<FakeStepper> {
    fn check_that_only_the_cache_holds_pages(&self) {
        for (group, pool) in self.pools.iter().enumerate() {
            let cached: u32 = self.cache.prefixes().map(|prefix| prefix.state.pages(group)).sum();
            assert!(pool.capacity() - pool.free() <= cached, "a page has leaked");
        }
    }
}

fn text(seed: u64, len: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u32(..VOCAB)).collect()
}
