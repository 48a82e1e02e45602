//! Cuts long plans into short submissions, so that the page stays alive and the driver's watchdog quiet.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::plan::Plan;
use crate::base::Result;
use crate::base::js_host::now;
use crate::gpu::{Batch, Device};

/// How long one submission should take.
const SUBMISSION_MS: f64 = 30.0;
/// The longest that a browser takes to answer a wait. Submissions are no shorter than its answers, or the GPU idles.
const SLOWEST_ANSWER_MS: f64 = 100.0;
/// The multiplications in a submission while nothing is known of the device.
const MIN_WORK: f64 = 2e9;
/// One submission waits behind the one that runs.
const IN_FLIGHT: usize = 2;
/// A GPU starts on a submission only once the browser has encoded all of it. So a run also sends what it has after this
/// many dispatches, and each piece keeps the GPU busy while the next is encoded.
const EARLY_CUTS: [u32; 3] = [12, 48, 192];

/// What one run leaves for the next.
#[derive(Clone)]
pub struct Pace {
    /// How many multiplications a submission may hold, learnt from how long earlier ones took.
    work: Rc<Cell<f64>>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { work: Rc::new(Cell::new(MIN_WORK)) }
    }
}

impl Pace {
    pub(in crate::backend) fn begin(&self, device: &Device) -> PacedRun {
        // An empty submission's wait shows how slowly this browser answers.
        let pending = VecDeque::from([(device.idle().boxed_local(), 0.0)]);
        let (pace, device) = (self.clone(), device.clone());
        PacedRun { pace, device, pending, dispatched: 0, last_answer: now(), target_ms: SUBMISSION_MS }
    }

    fn learn(&self, work: f64, taken_ms: f64, target_ms: f64) {
        let (allowed, fitting) = (self.work.get(), work * target_ms / taken_ms.max(1.0));
        // A small submission's time is mostly the wait for its answer, so it cannot prove the device slow.
        let least = if work < allowed / 2.0 { allowed } else { MIN_WORK };
        self.work.set(fitting.min(4.0 * allowed).max(least));
    }
}

/// Plans on their way to the GPU. Dropping it submits no more.
pub struct PacedRun {
    pace: Pace,
    device: Device,
    pending: VecDeque<(LocalBoxFuture<'static, Result<()>>, f64)>,
    dispatched: u32,
    last_answer: f64,
    target_ms: f64,
}

impl PacedRun {
    /// Returns when the whole plan is submitted, so that later writes and submissions follow it.
    pub async fn submit(&mut self, plan: &Plan) -> Result<()> {
        let mut rest = plan.dispatches();
        while !rest.is_empty() {
            self.wait_until(IN_FLIGHT - 1).await?;
            let (mut batch, mut verdicts, mut work) = (Batch::new(&self.device)?, Vec::new(), 0.0);
            while let [(dispatch, cost), later @ ..] = rest
                && (work == 0.0 || work + *cost as f64 <= self.pace.work.get())
            {
                if EARLY_CUTS.contains(&self.dispatched) && !batch.is_empty() && !self.device.capabilities().software {
                    verdicts.push(std::mem::replace(&mut batch, Batch::new(&self.device)?).submit());
                }
                batch.dispatch(dispatch);
                self.dispatched = self.dispatched.saturating_add(1);
                (work, rest) = (work + *cost as f64, later);
            }
            verdicts.push(batch.submit());
            let (done, closed) = (self.device.idle(), self.device.closed().clone());
            let outcome = async move {
                for verdict in verdicts {
                    closed.race(verdict).await?;
                }
                done.await
            };
            self.pending.push_back((outcome.boxed_local(), work.max(1.0)));
        }
        Ok(())
    }

    /// Waits until the GPU has done all that was submitted.
    pub async fn finish(&mut self) -> Result<()> {
        self.wait_until(0).await
    }

    async fn wait_until(&mut self, left: usize) -> Result<()> {
        while self.pending.len() > left
            && let Some((outcome, work)) = self.pending.pop_front()
        {
            outcome.await?;
            let taken = now() - self.last_answer;
            self.last_answer += taken;
            if work == 0.0 {
                self.target_ms = SUBMISSION_MS.max(1.5 * taken.min(SLOWEST_ANSWER_MS));
            } else {
                self.pace.learn(work, taken, self.target_ms);
            }
        }
        Ok(())
    }
}
