//! A model's life from its load to its disposal.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::kind::ModelKind;
use super::queue::{Queue, QueueTicket};
use crate::base::{Result, Signal};
use crate::error;

/// A request that has its place in line. It must be polled or dropped, or those behind it wait.
pub type Task<T> = LocalBoxFuture<'static, Result<T>>;

/// Lends an engine to requests in the order of their arrival. Dropping it disposes the model.
pub struct Host<E> {
    kind: ModelKind,
    queue: Rc<Queue<E>>,
    disposed: Signal,
}

impl<E> Host<E> {
    pub fn new(kind: ModelKind, engine: E) -> Self {
        Self { kind, queue: Queue::new(engine), disposed: Signal::default() }
    }

    /// Fails once the model has been disposed.
    pub fn check(&self) -> Result<()> {
        self.disposed.check()
    }

    /// Gives a request its place in line. `start` checks the request, and returns the work that waits for the
    /// ticket's turn. An abort or a disposal drops that work wherever it stands, queued or running.
    pub fn submit<T: 'static>(
        &self,
        abort: &Signal,
        start: impl FnOnce(QueueTicket<E>) -> Result<Task<T>>,
    ) -> Result<Task<T>> {
        self.check()?;
        abort.check()?;
        let (work, abort, disposed) = (start(self.queue.join())?, abort.clone(), self.disposed.clone());
        Ok(async move { abort.race(disposed.race(work)).await }.boxed_local())
    }

    /// Ends every request with `disposed`, and drops the engine.
    pub fn dispose(&self) {
        self.disposed.fire(error!(Disposed, "the {} model has already been disposed", self.kind.name()));
        self.queue.close();
    }
}

impl<E> Drop for Host<E> {
    fn drop(&mut self) {
        self.dispose();
    }
}
