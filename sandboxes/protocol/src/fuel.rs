//! Bounds a command's time and memory by counting what it allocates.
//!
//! The libraries limit the size of their results, but not all the work that leads to them, and a thread cannot
//! interrupt itself. That work allocates at every step. Unlike a clock, a count gives the same verdict everywhere.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An allocation costs one unit, and one more for each this many bytes.
const BYTES_PER_UNIT: usize = 128;

static LEFT: AtomicU64 = AtomicU64::new(u64::MAX);

#[global_allocator]
static ALLOCATOR: Metered = Metered;

struct Metered;

/// Traps if `action` spends more than `fuel`.
pub fn limit<T>(fuel: u64, action: impl FnOnce() -> T) -> T {
    LEFT.store(fuel, Relaxed);
    let result = action();
    LEFT.store(u64::MAX, Relaxed);
    result
}

fn spend(bytes: usize) {
    let cost = 1 + (bytes / BYTES_PER_UNIT) as u64;
    if LEFT.fetch_sub(cost, Relaxed) < cost {
        std::process::abort();
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        spend(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        spend(size);
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}
