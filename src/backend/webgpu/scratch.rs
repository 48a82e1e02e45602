//! The scratch buffers that the plans of one model, or of one captured function, share.

use std::cell::RefCell;

use super::template::has_failed;
use crate::backend::assign::share;
use crate::base::Result;
use crate::gpu::{Buffer, Device};

/// Plans that took from one pool must not overlap: each is submitted to its end before another starts.
#[derive(Default)]
pub struct ScratchPool(RefCell<Vec<Buffer>>);

impl ScratchPool {
    /// A buffer for each size, from the pool or new. Those of a lost device, and those whose allocation failed, leave
    /// the pool.
    pub(super) fn take(&self, device: &Device, sizes: &[u64]) -> Result<Vec<Buffer>> {
        let mut pool = self.0.borrow_mut();
        pool.retain(|buffer| buffer.device() == device && !buffer.checks().into_iter().any(has_failed));
        let shared = share(&pool.iter().map(Buffer::size).collect::<Vec<_>>(), sizes);
        let mut taken = Vec::new();
        for (at, &bytes) in shared.into_iter().zip(sizes) {
            if at.is_none() {
                pool.push(Buffer::storage(device, bytes, "scratch memory")?);
            }
            taken.push(pool[at.unwrap_or(pool.len() - 1)].clone());
        }
        Ok(taken)
    }

    /// Frees the buffers that no plan holds.
    pub fn trim(&self) {
        self.0.borrow_mut().retain(Buffer::is_shared);
    }

    /// Trims when the result is dropped, and so however a build ends.
    pub fn trim_later(&self) -> impl Drop {
        struct Trim<'a>(&'a ScratchPool);
        impl Drop for Trim<'_> {
            fn drop(&mut self) {
                self.0.trim();
            }
        }
        Trim(self)
    }
}
