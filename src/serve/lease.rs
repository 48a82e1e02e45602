//! A model's hold on its runtime.

use std::ops::Deref;

use crate::base::Result;
use crate::runtime::{LossPolicy, Runtime, RuntimeOptions};

/// The app's runtime, or one of the model's own, which recovers from a lost device and ends with the model.
pub struct Lease {
    runtime: Runtime,
    owned: bool,
}

impl Lease {
    pub fn shared(runtime: &Runtime) -> Self {
        Self { runtime: runtime.clone(), owned: false }
    }

    pub async fn new(shared: Option<Runtime>, on_cpu: bool, memory_budget: Option<u64>) -> Result<Self> {
        if let Some(runtime) = shared {
            return Ok(Self { runtime, owned: false });
        }
        let options = RuntimeOptions { loss_policy: LossPolicy::Recover, memory_budget, ..RuntimeOptions::default() };
        let runtime =
            if on_cpu { Runtime::with_new_cpu(options).await } else { Runtime::with_new_device(options).await };
        Ok(Self { runtime: runtime?, owned: true })
    }
}

impl Deref for Lease {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.owned {
            self.runtime.dispose();
        }
    }
}
