//! Lends one resource to its users in the order in which they asked.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};

pub struct Queue<T> {
    /// Absent while it is lent, and once the queue is closed.
    resource: Cell<Option<T>>,
    line: RefCell<BTreeMap<u64, Option<Waker>>>,
    next_number: Cell<u64>,
    closed: Cell<bool>,
}

/// A place in line. Dropping it gives the place up, and the resource back.
pub struct QueueTicket<T> {
    queue: Rc<Queue<T>>,
    number: u64,
    lent: Option<T>,
}

impl<T> Queue<T> {
    pub fn new(resource: T) -> Rc<Self> {
        Rc::new(Self {
            resource: Cell::new(Some(resource)),
            line: RefCell::default(),
            next_number: Cell::new(0),
            closed: Cell::new(false),
        })
    }

    pub fn join(self: &Rc<Self>) -> QueueTicket<T> {
        let number = self.next_number.replace(self.next_number.get() + 1);
        self.line.borrow_mut().insert(number, None);
        QueueTicket { queue: self.clone(), number, lent: None }
    }

    /// Drops the resource, now or when it comes back. No turn comes afterwards.
    pub fn close(&self) {
        self.closed.set(true);
        self.resource.take();
    }
}

impl<T> QueueTicket<T> {
    /// Waits until every earlier ticket is gone.
    pub async fn turn(&mut self) -> &mut T {
        let resource = poll_fn(|context| {
            let mut line = self.queue.line.borrow_mut();
            line.insert(self.number, Some(context.waker().clone()));
            let is_first = line.keys().next() == Some(&self.number);
            let resource = self.lent.take().or_else(|| is_first.then(|| self.queue.resource.take())?);
            resource.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.lent.insert(resource)
    }
}

impl<T> Drop for QueueTicket<T> {
    fn drop(&mut self) {
        if self.lent.is_some() && !self.queue.closed.get() {
            self.queue.resource.set(self.lent.take());
        }
        self.queue.line.borrow_mut().remove(&self.number);
        let first = self.queue.line.borrow_mut().values_mut().next().and_then(Option::take);
        if let Some(waker) = first {
            waker.wake();
        }
    }
}
