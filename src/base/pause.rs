//! Lets the page run, and a signal be heard, in the middle of long work.

use super::js_host::{clock, sleep};

/// How long to compute before the page gets a turn.
const SLICE_MS: f64 = 30.0;

/// When the page last had a turn.
pub struct Pause(f64);

impl Pause {
    pub fn start() -> Self {
        Self(clock())
    }

    pub async fn if_due(&mut self) {
        if clock() - self.0 > SLICE_MS {
            sleep(0.0).await;
            self.0 = clock();
        }
    }
}
