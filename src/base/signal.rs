//! A one-way switch that ends waiting work with an error: an abort, a disposal or the loss of a device.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::future::{Future, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::error::{Error, Result};

/// Clones share one state.
#[derive(Clone, Default)]
pub struct Signal(Rc<SignalState>);

#[derive(Default)]
struct SignalState {
    reason: OnceCell<Error>,
    waiters: RefCell<BTreeMap<u64, Waker>>,
    next_waiter: Cell<u64>,
}

/// Removes a waiter when its future ends, so that a long-lived signal does not grow.
struct Waiter<'a>(&'a SignalState, u64);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.waiters.borrow_mut().remove(&self.1);
    }
}

impl Signal {
    /// Fires the signal. The first reason stays.
    pub fn fire(&self, reason: Error) {
        if self.0.reason.set(reason).is_ok() {
            self.0.waiters.take().into_values().for_each(Waker::wake);
        }
    }

    /// Fails with the reason once the signal has fired.
    pub fn check(&self) -> Result<()> {
        self.0.reason.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs `work`, and drops it with the signal's reason if the signal fires first.
    pub async fn race<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let waiter = Waiter(&self.0, self.0.next_waiter.replace(self.0.next_waiter.get() + 1));
        let mut work = pin!(work);
        poll_fn(|context| {
            self.check()?;
            self.0.waiters.borrow_mut().insert(waiter.1, context.waker().clone());
            work.as_mut().poll(context)
        })
        .await
    }

    /// Waits for the signal and gives its reason.
    pub async fn fired(&self) -> Error {
        let Err(reason) = self.race(poll_fn(|_| Poll::<Result<std::convert::Infallible>>::Pending)).await;
        reason
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;
    use futures::future::{join, ready};

    use super::*;
    use crate::error;

    #[test]
    fn firing_wakes_a_waiter_with_the_first_reason() {
        let signal = Signal::default();
        let fire = async {
            signal.fire(error!(Disposed, "first"));
            signal.fire(error!(Internal, "second"));
        };
        assert_eq!(block_on(join(signal.fired(), fire)).0.message, "first");
    }

    #[test]
    fn finished_work_leaves_no_waiter() {
        let signal = Signal::default();
        assert_eq!(block_on(signal.race(ready(Ok(7)))).unwrap(), 7);
        assert!(signal.0.waiters.borrow().is_empty());
    }
}
