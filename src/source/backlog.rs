//! Lets long responses overlap only where that is of use.
//!
//! Chromium buffers each response that arrives faster than it is read, in a heap whose collector lets garbage grow to
//! several times what is alive. A second response then doubles that memory, and brings nothing sooner.

use std::cell::Cell;
use std::pin::pin;

use futures::future::{Either, select};
use futures::lock::{Mutex, MutexGuard};

use crate::base::js_host::sleep;

/// A chunk of this size was waiting for its reader.
const WAITING_BYTES: u64 = 1 << 20;
/// Fewer bytes say too little about the network.
const SAMPLE_BYTES: u64 = 4 << 20;
const POLL_MS: f64 = 50.0;

#[derive(Default)]
pub struct Backlog {
    arrived: Cell<u64>,
    waited: Cell<u64>,
    turn: Mutex<()>,
}

impl Backlog {
    pub fn note(&self, chunk_bytes: u64) {
        self.arrived.set(self.arrived.get() + chunk_bytes);
        if chunk_bytes >= WAITING_BYTES {
            self.waited.set(self.waited.get() + chunk_bytes);
        }
    }

    /// Waits until no other response is being read, or the network proves slower than its reader. Hold the result
    /// while reading.
    pub async fn admit(&self) -> Option<MutexGuard<'_, ()>> {
        let network_is_slow = async {
            while self.arrived.get() < SAMPLE_BYTES || 4 * self.waited.get() > self.arrived.get() {
                sleep(POLL_MS).await;
            }
        };
        match select(self.turn.lock(), pin!(network_is_slow)).await {
            Either::Left((turn, _)) => Some(turn),
            Either::Right(_) => None,
        }
    }
}
