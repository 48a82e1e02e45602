//! Reads each step's report a few steps behind the GPU, so that the GPU never waits for the host.

use std::collections::VecDeque;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use js_sys::Uint8Array;

use super::executor::{Commands, Executor};
use super::planner::Plan;
use crate::base::Result;
use crate::base::js_host::now;
use crate::gpu::{Batch, Readback};
use crate::runtime::Tensor;
use crate::{bail, ensure};

/// One step runs while the next is encoded and the last is read.
const MIN_DEPTH: usize = 3;
/// Firefox answers a wait on a timer with this period.
const SLOWEST_ANSWER_MS: f64 = 100.0;
/// Chromium answers in a few milliseconds.
const SLOW_ANSWER_MS: f64 = 20.0;
/// How many submissions [`ReadbackRing::run_ahead`] makes of a plan.
const PARTS: usize = 4;

/// Readback buffers that are used in turn, each for one step's copy of the same small tensor. The CPU needs none.
pub struct ReadbackRing {
    executor: Executor,
    report: Tensor,
    slots: Vec<Readback>,
    next: usize,
    pending: VecDeque<LocalBoxFuture<'static, Result<Uint8Array>>>,
    /// The verdicts on submissions without a report, which the next report rests on.
    unheard: Vec<LocalBoxFuture<'static, Result<()>>>,
    /// When the recent steps arrived.
    arrivals: VecDeque<f64>,
    /// How long a readback takes when the GPU has nothing else to do.
    answer_ms: f64,
}

impl ReadbackRing {
    pub async fn new(executor: &Executor, report: &Tensor, slots: usize) -> Result<Self> {
        let slots = match executor {
            Executor::Gpu(device) => (0..slots).map(|_| Readback::new(device, report.byte_length())).collect(),
            Executor::Cpu(_) => Ok(Vec::new()),
        }?;
        for slot in &slots {
            slot.buffer().verify().await?;
        }
        let (pending, unheard, arrivals) = Default::default();
        Ok(Self {
            executor: executor.clone(),
            report: report.clone(),
            slots,
            next: 0,
            pending,
            unheard,
            arrivals,
            answer_ms: 0.0,
        })
    }

    /// Times the browser's answer to an empty readback, unless steps are on their way and would be timed with it.
    pub async fn time_answer(&mut self) -> Result<()> {
        if self.pending.is_empty() && !self.executor.is_cpu() {
            let start = now();
            self.submit(self.executor.commands()?)?;
            self.oldest().await?;
            // The timer's phase varies, so one quick answer proves little.
            self.answer_ms = (now() - start).min(SLOWEST_ANSWER_MS).max(self.answer_ms / 2.0);
            self.arrivals.clear();
        }
        Ok(())
    }

    pub fn answers_slowly(&self) -> bool {
        self.answer_ms > SLOW_ANSWER_MS
    }

    /// Whether to submit another step. Steps past a reply's end are wasted, so only as many run ahead as arrive in
    /// the time of two answers. Where the answers set the pace, that doubles the depth until the GPU does.
    pub fn has_room(&self) -> bool {
        let recent = self.arrivals.len().saturating_sub(1);
        let least = if self.executor.is_software() { 1 } else { MIN_DEPTH };
        self.pending.len() < (least + recent).min(self.slots.len().max(1))
    }

    /// Submits a step that writes the report.
    pub fn submit(&mut self, commands: Commands) -> Result<()> {
        let bytes = self.report.byte_length();
        let Commands::Gpu(mut batch) = commands else {
            self.unheard.clear();
            return self.report.read(bytes).map(|reading| self.pending.push_back(reading));
        };
        ensure!(self.pending.len() < self.slots.len(), Internal, "every readback is in use");
        let slot = &self.slots[self.next];
        self.next = (self.next + 1) % self.slots.len();
        batch.copy(self.report.buffer()?, 0, slot.buffer(), 0, bytes)?;
        let (earlier, reading) = (try_join_all(self.unheard.drain(..)), slot.start(batch.submit()));
        self.pending.push_back(async { earlier.await.and(reading.await) }.boxed_local());
        Ok(())
    }

    /// If the device refuses the commands, the next report fails, or else [`settle`](Self::settle).
    pub fn submit_without_report(&mut self, commands: Commands) {
        self.unheard.push(commands.submit());
    }

    /// Submits a plan without a report, while the host waits for the report before it.
    ///
    /// Chromium's GPU process takes about as long to encode a step as a fast GPU takes to run it, and hands out reports
    /// only between submissions. In one piece, the plan would hold that report back until the process had run dry.
    pub fn run_ahead(&mut self, plan: &Plan) -> Result<()> {
        let (Plan::Gpu(plan), false) = (plan, self.executor.is_software()) else {
            let mut commands = self.executor.commands()?;
            commands.run(plan);
            self.submit_without_report(commands);
            return Ok(());
        };
        for part in plan.dispatches().chunks(plan.dispatches().len().div_ceil(PARTS).max(1)) {
            let mut batch = Batch::new(self.executor.gpu()?)?;
            part.iter().for_each(|(dispatch, _)| batch.dispatch(dispatch));
            self.submit_without_report(Commands::Gpu(batch));
        }
        Ok(())
    }

    pub async fn settle(&mut self) -> Result<()> {
        try_join_all(self.unheard.drain(..)).await.map(drop)
    }

    /// Forgets the steps that are on their way.
    pub fn abandon(&mut self) {
        self.pending.clear();
        self.unheard.clear();
    }

    /// The report of the oldest step.
    pub async fn next(&mut self) -> Result<Vec<u32>> {
        let report = self.oldest().await?;
        let time = now();
        self.arrivals.push_back(time);
        self.arrivals.retain(|&arrival| time - arrival <= 2.0 * self.answer_ms);
        Ok(bytemuck::pod_collect_to_vec(&report.to_vec()))
    }

    async fn oldest(&mut self) -> Result<Uint8Array> {
        let Some(reading) = self.pending.pop_front() else { bail!(Internal, "no step is on its way") };
        reading.await
    }
}
