//! Reads each step's report a few steps behind the GPU, so that the GPU never waits for the host.

use std::collections::VecDeque;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use js_sys::Uint8Array;

use super::executor::Commands;
use crate::base::Result;
use crate::base::js_host::now;
use crate::gpu::{Batch, Buffer, Readback};
use crate::runtime::Tensor;
use crate::{bail, ensure};

const SLOTS: usize = 32;
/// One step runs while the next is encoded and the last is read.
const MIN_DEPTH: usize = 3;
/// Firefox answers a wait on a timer with this period.
const SLOWEST_ANSWER_MS: f64 = 100.0;

/// Readback buffers that are used in turn, each for one step's copy of the same small tensor.
pub struct ReadbackRing {
    report: Buffer,
    bytes: u64,
    slots: Vec<Readback>,
    next: usize,
    /// How long a readback takes when the GPU has nothing else to do.
    answer_ms: f64,
}

impl ReadbackRing {
    pub async fn new(report: &Tensor) -> Result<Self> {
        let (bytes, report) = (report.byte_length(), report.buffer()?.clone());
        let slots = (0..SLOTS).map(|_| Readback::new(report.device(), bytes)).collect::<Result<Vec<_>>>()?;
        for slot in &slots {
            slot.buffer().verify().await?;
        }
        Ok(Self { report, bytes, slots, next: 0, answer_ms: 0.0 })
    }

    /// Starts a reply, with an empty readback that times the browser's answers.
    pub fn begin(&mut self) -> Result<Reads<'_>> {
        let empty = Commands(Batch::new(self.report.device())?);
        let mut reads = Reads { ring: self, pending: VecDeque::new(), arrivals: VecDeque::new() };
        reads.submit(empty)?;
        Ok(reads)
    }
}

/// The steps of one reply that are on their way. Dropping it abandons them.
pub struct Reads<'a> {
    ring: &'a mut ReadbackRing,
    pending: VecDeque<(LocalBoxFuture<'static, Result<Uint8Array>>, f64)>,
    /// When the recent steps arrived.
    arrivals: VecDeque<f64>,
}

impl Reads<'_> {
    /// Waits for the readback that [`ReadbackRing::begin`] started.
    pub async fn time_answers(&mut self) -> Result<()> {
        let (_, taken) = self.oldest().await?;
        // The timer's phase varies, so one quick answer proves little.
        self.ring.answer_ms = taken.min(SLOWEST_ANSWER_MS).max(self.ring.answer_ms / 2.0);
        Ok(())
    }

    /// Whether to submit another step. Steps past the reply's end are wasted, so only as many run ahead as arrive in
    /// the time of two answers. Where the answers set the pace, that doubles the depth until the GPU does.
    pub fn has_room(&self) -> bool {
        let recent = self.arrivals.len().saturating_sub(1);
        let least = if self.ring.report.device().capabilities().software { 1 } else { MIN_DEPTH };
        self.pending.len() < (least + recent).min(SLOTS)
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Submits a step that writes the report.
    pub fn submit(&mut self, Commands(mut batch): Commands) -> Result<()> {
        ensure!(self.pending.len() < SLOTS, Internal, "every readback is in use");
        let slot = &self.ring.slots[self.ring.next];
        self.ring.next = (self.ring.next + 1) % SLOTS;
        batch.copy(&self.ring.report, 0, slot.buffer(), 0, self.ring.bytes)?;
        self.pending.push_back((slot.start(batch.submit()).boxed_local(), now()));
        Ok(())
    }

    /// The report of the oldest step.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        let (report, _) = self.oldest().await?;
        let time = now();
        self.arrivals.push_back(time);
        self.arrivals.retain(|&arrival| time - arrival <= 2.0 * self.ring.answer_ms);
        Ok(report.to_vec())
    }

    async fn oldest(&mut self) -> Result<(Uint8Array, f64)> {
        let Some((reading, submitted)) = self.pending.pop_front() else { bail!(Internal, "no step is on its way") };
        Ok((reading.await?, now() - submitted))
    }
}
