//! The task that runs a model's jobs. It belongs to no request, so an abort never cuts the scheduler off halfway.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use wasm_bindgen_futures::spawn_local;

use super::job::JobQueue;
use super::session::LanguageSession;
use super::{Engine, GenerationJob};
use crate::base::{Result, Signal};
use crate::error;
use crate::serve::Resident;

/// The engine of a model on a device. Dropping it frees the model's memory at once.
pub struct Driver {
    context_length: u32,
    vocab_size: u32,
    parallel: u32,
    queue: Rc<JobQueue>,
    /// It owns the model. The spawned task only polls it, since that task cannot be dropped from outside.
    _serving: Rc<RefCell<LocalBoxFuture<'static, Result<()>>>>,
    dropped: Signal,
}

impl Driver {
    pub fn start(resident: Resident<LanguageSession>) -> Self {
        let spec = resident.spec();
        let (context_length, vocab_size, parallel) = (spec.context_length, spec.config.vocab_size, spec.parallel);
        let (queue, dropped) = (Rc::<JobQueue>::default(), Signal::default());
        let serving = Rc::new(RefCell::new(serve(resident, queue.clone()).boxed_local()));
        let (weak, signal) = (Rc::downgrade(&serving), dropped.clone());
        let poll = poll_fn(move |context| match weak.upgrade() {
            Some(serving) => serving.borrow_mut().poll_unpin(context),
            None => Poll::Ready(Ok(())),
        });
        spawn_local(async move { drop(signal.race(poll).await) });
        Self { context_length, vocab_size, parallel, queue, _serving: serving, dropped }
    }
}

/// Waits outside [`Resident::run`], so that a device that is lost between requests is replaced only for the next.
async fn serve(mut resident: Resident<LanguageSession>, mut queue: Rc<JobQueue>) -> Result<()> {
    loop {
        queue.wait_for_job().await;
        let served =
            resident.run(&mut queue, |queue| queue.progress(), async |session, queue| session.serve(queue).await);
        if let Err(error) = served.await {
            queue.fail_begun(&error);
        }
    }
}

impl Engine for Driver {
    fn context_length(&self) -> u32 {
        self.context_length
    }

    fn vocab_size(&self) -> u32 {
        self.vocab_size
    }

    fn parallel(&self) -> u32 {
        self.parallel
    }

    fn generate(&self, job: GenerationJob) -> LocalBoxFuture<'static, Result<u32>> {
        self.queue.add(job).boxed_local()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.dropped.fire(error!(Disposed, "the language model has been disposed"));
    }
}
