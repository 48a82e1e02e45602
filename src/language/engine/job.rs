//! Jobs, and the line in which they wait. Both outlive a device.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use futures::channel::oneshot;

use super::GenerationJob;
use crate::base::{Error, Result};
use crate::error;

/// A job and how far it has come, which is all that a new device needs to go on with it.
pub struct Job {
    /// Its place in the order of arrival.
    pub number: u64,
    pub spec: GenerationJob,
    /// The prompt, then what the listener has received. It is empty until the job first runs.
    pub tokens: Vec<u32>,
    /// How many tokens of the prompt it did not have to compute.
    pub reused: u32,
    outcome: oneshot::Sender<Result<u32>>,
}

impl Job {
    /// Whether the caller has dropped the future of its outcome.
    pub fn is_cancelled(&self) -> bool {
        self.outcome.is_canceled()
    }

    pub fn end(mut self, outcome: Result<()>) {
        if !self.is_cancelled() {
            let outcome = outcome.and_then(|()| self.spec.listener.finish());
            let _ = self.outcome.send(outcome.map(|()| self.reused));
        }
    }
}

/// The jobs that are not running, oldest first.
#[derive(Default)]
pub struct JobQueue {
    waiting: RefCell<BTreeMap<u64, Job>>,
    next_number: Cell<u64>,
    /// Counts the tokens of all jobs, to tell a device that works between losses from one that never does.
    progress: Cell<usize>,
    waker: Cell<Option<Waker>>,
}

impl JobQueue {
    /// Adds a job. The future gives what [`Engine::generate`](super::Engine::generate) promises.
    pub fn add(&self, spec: GenerationJob) -> impl Future<Output = Result<u32>> + use<> {
        let (outcome, receiver) = oneshot::channel();
        let number = self.next_number.replace(self.next_number.get() + 1);
        self.put_back(Job { number, spec, tokens: Vec::new(), reused: 0, outcome });
        async { receiver.await.unwrap_or_else(|_| Err(error!(Disposed, "the language model has been disposed"))) }
    }

    /// The job regains its place in line.
    pub fn put_back(&self, job: Job) {
        self.waiting.borrow_mut().insert(job.number, job);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    pub fn take(&self) -> Option<Job> {
        std::iter::from_fn(|| self.waiting.borrow_mut().pop_first()).map(|(_, job)| job).find(|job| !job.is_cancelled())
    }

    pub fn is_empty(&self) -> bool {
        let mut waiting = self.waiting.borrow_mut();
        waiting.retain(|_, job| !job.is_cancelled());
        waiting.is_empty()
    }

    pub async fn wait_for_job(&self) {
        poll_fn(|context| {
            self.waker.set(Some(context.waker().clone()));
            if self.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Fails the jobs that had begun, or else the first. The others get an attempt of their own.
    pub fn fail_begun(&self, error: &Error) {
        let jobs = self.waiting.take().into_values().filter(|job| !job.is_cancelled());
        let (begun, others): (Vec<_>, Vec<_>) = jobs.partition(|job| !job.tokens.is_empty());
        others.into_iter().for_each(|job| self.put_back(job));
        let first = begun.is_empty().then(|| self.take()).flatten();
        begun.into_iter().chain(first).for_each(|job| job.end(Err(error.clone())));
    }

    pub fn progress(&self) -> usize {
        self.progress.get()
    }

    pub fn count_progress(&self, tokens: usize) {
        self.progress.set(self.progress().saturating_add(tokens));
    }
}
