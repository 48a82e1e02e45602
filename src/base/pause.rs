//! Lets the page run, and a signal be heard, in the middle of long work.

use super::js_host::{now, sleep};

/// How long to compute before the page gets a turn.
const SLICE_MS: f64 = 30.0;
/// Native tests have no clock and no event loop.
const HAS_HOST: bool = cfg!(target_arch = "wasm32");

/// When the page last had a turn.
pub struct Pause(f64);

impl Pause {
    pub fn start() -> Self {
        Self(if HAS_HOST { now() } else { 0.0 })
    }

    pub async fn if_due(&mut self) {
        if HAS_HOST && now() - self.0 > SLICE_MS {
            sleep(0.0).await;
            self.0 = now();
        }
    }
}
