//! What a runtime has taken from and asked of its devices.

use std::cell::Cell;

use crate::base::Result;
use crate::ensure;

#[derive(Debug, Default)]
pub struct Ledger {
    budget: Option<u64>,
    /// Set on the CPU: whether the budget is all that wasm's memory holds.
    fills_wasm: Option<bool>,
    bytes: Cell<u64>,
    dispatches: Cell<u64>,
    submits: Cell<u64>,
}

impl Ledger {
    pub fn new(budget: Option<u64>) -> Self {
        Self { budget, ..Self::default() }
    }

    /// For the CPU back end, whose memory holds `capacity` bytes.
    pub fn within(capacity: u64, budget: Option<u64>) -> Self {
        let budget = budget.filter(|&budget| budget < capacity);
        Self { budget: budget.or(Some(capacity)), fills_wasm: Some(budget.is_none()), ..Self::default() }
    }

    /// What errors call the memory, and what they call its limit.
    pub fn names(&self) -> [&'static str; 2] {
        match self.fills_wasm {
            None => ["GPU memory", "the memoryBudget"],
            Some(false) => ["memory", "the memoryBudget"],
            Some(true) => ["memory", "wasm's memory"],
        }
    }

    pub fn budget(&self) -> Option<u64> {
        self.budget
    }

    /// Bytes in living buffers.
    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    /// Bytes that the budget still allows.
    pub fn available(&self) -> u64 {
        self.budget.unwrap_or(u64::MAX).saturating_sub(self.bytes())
    }

    pub fn dispatches(&self) -> u64 {
        self.dispatches.get()
    }

    pub fn submits(&self) -> u64 {
        self.submits.get()
    }

    pub(crate) fn take(&self, bytes: u64, purpose: &str) -> Result<()> {
        let [memory, limit] = self.names();
        ensure!(
            bytes <= self.available(),
            OutOfMemory,
            "{purpose} needs {bytes} bytes of {memory}, but {} of {limit} of {} are left",
            self.available(),
            self.budget.unwrap_or(u64::MAX)
        );
        self.bytes.set(self.bytes() + bytes);
        Ok(())
    }

    pub(crate) fn give_back(&self, bytes: u64) {
        self.bytes.set(self.bytes() - bytes);
    }

    pub(super) fn count_submit(&self, dispatches: u64) {
        self.dispatches.set(self.dispatches() + dispatches);
        self.submits.set(self.submits() + 1);
    }
}
