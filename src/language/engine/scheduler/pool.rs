//! Page numbers as counted references. The memory behind them is the stepper's.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::base::Result;
use crate::error;

type FreePages = Rc<RefCell<BTreeSet<u32>>>;

#[derive(Default)]
pub struct Pool {
    capacity: u32,
    free: FreePages,
}

/// The page is free again once the last clone is dropped.
#[derive(Clone)]
pub struct Page(Rc<TakenPage>);

struct TakenPage {
    number: u32,
    /// How many of its positions the owner with the most has written.
    filled: Cell<u32>,
    free: FreePages,
}

impl Pool {
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    pub fn free(&self) -> u32 {
        self.free.borrow().len() as u32
    }

    /// One past the highest page in use.
    pub fn extent(&self) -> u32 {
        let free = self.free.borrow();
        (0..self.capacity).rev().find(|number| !free.contains(number)).map_or(0, |highest| highest + 1)
    }

    /// `capacity` is at least the [`extent`](Self::extent).
    pub fn resize(&mut self, capacity: u32) {
        let mut free = self.free.borrow_mut();
        free.retain(|&number| number < capacity);
        free.extend(self.capacity..capacity);
        self.capacity = capacity;
    }

    pub fn take(&self) -> Result<Page> {
        let number = self.free.borrow_mut().pop_first().ok_or_else(|| error!(Internal, "no page was reserved"))?;
        Ok(Page(Rc::new(TakenPage { number, filled: Cell::new(0), free: self.free.clone() })))
    }
}

impl Page {
    pub fn number(&self) -> u32 {
        self.0.number
    }

    pub fn is_shared(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    /// Whether writing from `offset` on leaves the other owners' positions as they are.
    pub fn can_append_at(&self, offset: u32) -> bool {
        !self.is_shared() || self.0.filled.get() == offset
    }

    pub fn set_filled(&self, positions: u32) {
        self.0.filled.set(positions);
    }
}

impl Drop for TakenPage {
    fn drop(&mut self) {
        self.free.borrow_mut().insert(self.number);
    }
}
