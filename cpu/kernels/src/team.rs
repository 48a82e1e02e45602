//! The threads that run a plan: the host's own, for slices of time, and any number of helpers.
//!
//! Every task has a ticket, and tickets count on through stages and plans. A thread claims the next one that is open,
//! and whichever thread ends a stage opens the tickets of the next. So no thread waits for a particular other, and a
//! helper that never starts is not missed. A helper touches the plan only while it holds a ticket, so the host may
//! free a plan as soon as it is done.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use crate::memory::Address;
use crate::plan::Plan;

/// How long an idle helper spins before it sleeps. That bridges the host's work between two tokens.
const SPIN_MS: f64 = 1.0;

// Stable Rust has no instructions to wait and to wake.
#[link(wasm_import_module = "env")]
unsafe extern "C" {
    safe fn now() -> f64;
    /// Sleeps unless the word differs from `value`.
    safe fn wait(word: &AtomicU32, value: u32);
    safe fn wake(word: &AtomicU32);
}

/// Has a cache line to itself.
#[repr(align(128))]
struct Apart<T>(T);

/// The tickets that have been claimed, that are open, and whose tasks have ended.
static CLAIMED: Apart<AtomicU32> = Apart(AtomicU32::new(0));
static OPEN: Apart<AtomicU32> = Apart(AtomicU32::new(0));
static ENDED: Apart<AtomicU32> = Apart(AtomicU32::new(0));
static STAGE: Apart<AtomicUsize> = Apart(AtomicUsize::new(0));

/// Null when none is running.
static PLAN: AtomicPtr<Plan> = AtomicPtr::new(std::ptr::null_mut());
static SCRATCH: AtomicU32 = AtomicU32::new(0);
static CANCELLED: AtomicBool = AtomicBool::new(false);
static CLOSED: AtomicBool = AtomicBool::new(false);
static SLEEPERS: AtomicU32 = AtomicU32::new(0);
/// Changes whenever sleepers are woken.
static ALARM: AtomicU32 = AtomicU32::new(0);

/// The scratch memory of the running plan.
#[inline(always)]
pub fn scratch() -> Address {
    SCRATCH.load(Relaxed).into()
}

pub fn start(plan: &'static Plan, scratch: Address) {
    SCRATCH.store(scratch.number(), SeqCst);
    CANCELLED.store(false, SeqCst);
    PLAN.store(std::ptr::from_ref(plan).cast_mut(), SeqCst);
    open(plan, 0);
}

pub fn cancel() {
    CANCELLED.store(true, SeqCst);
}

pub fn close() {
    CLOSED.store(true, SeqCst);
    cancel();
    wake_helpers();
}

pub fn work(deadline: f64) -> bool {
    while !PLAN.load(SeqCst).is_null() {
        run_a_task(0);
        if now() >= deadline {
            return false;
        }
    }
    true
}

pub fn help(thread: usize) {
    let mut idle_since = None;
    while !CLOSED.load(SeqCst) {
        if run_a_task(thread) {
            idle_since = None;
        } else if now() > *idle_since.get_or_insert_with(|| now()) + SPIN_MS {
            SLEEPERS.fetch_add(1, SeqCst);
            let alarm = ALARM.load(SeqCst);
            if CLAIMED.0.load(SeqCst) == OPEN.0.load(SeqCst) && !CLOSED.load(SeqCst) {
                wait(&ALARM, alarm);
            }
            SLEEPERS.fetch_sub(1, SeqCst);
            idle_since = None;
        }
    }
}

fn wake_helpers() {
    ALARM.fetch_add(1, SeqCst);
    wake(&ALARM);
}

/// Opens the tickets of a stage, or ends the plan.
fn open(plan: &Plan, stage: usize) {
    let Some(tasks) = plan.stages.get(stage).map(|stage| stage.tasks).filter(|_| !CANCELLED.load(SeqCst)) else {
        return PLAN.store(std::ptr::null_mut(), SeqCst);
    };
    STAGE.0.store(stage, SeqCst);
    OPEN.0.fetch_add(tasks, SeqCst);
    if tasks > 1 && SLEEPERS.load(SeqCst) > 0 {
        wake_helpers();
    }
}

/// Returns whether there was one.
fn run_a_task(thread: usize) -> bool {
    let claim = |ticket: u32| (ticket != OPEN.0.load(SeqCst)).then(|| ticket.wrapping_add(1));
    let Ok(ticket) = CLAIMED.0.fetch_update(SeqCst, SeqCst, claim) else { return false };
    // Until this task ends, its stage cannot.
    let (end, index) = (OPEN.0.load(SeqCst), STAGE.0.load(SeqCst));
    // SAFETY: so the plan is running, and the host keeps it.
    let plan = unsafe { &*PLAN.load(SeqCst) };
    let stage = &plan.stages[index];
    if !CANCELLED.load(Relaxed) {
        (stage.run)((stage.tasks - end.wrapping_sub(ticket)) as usize, plan.workspace(scratch(), thread));
    }
    if ENDED.0.fetch_add(1, SeqCst).wrapping_add(1) == end {
        open(plan, index + 1);
    }
    true
}
