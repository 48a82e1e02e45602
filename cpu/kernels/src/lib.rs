//! The CPU back end's kernels, as a wasm module that several threads run on one shared memory.
//!
//! It is built twice, with and without relaxed SIMD. The host's thread calls every export but [`help`], and it alone
//! allocates: the standard library's allocator has no lock here. So a task takes its memory from a
//! [`Workspace`](memory::Workspace).

mod attention;
mod dense;
mod heads;
mod integer;
mod linear;
mod memory;
mod pack;
mod packed;
mod plan;
mod recurrent;
mod rows;
mod sample;
mod shorts;
mod simd;
mod tables;
mod team;
mod view;

use std::alloc::Layout;

use plan::Plan;

fn layout(bytes: usize) -> Option<Layout> {
    // Kernels load whole vectors, and so a little past the end of a row.
    Layout::from_size_align(bytes.checked_add(64)?, 64).ok()
}

/// Memory with any contents, or null.
#[unsafe(no_mangle)]
extern "C" fn allocate(bytes: usize) -> *mut u8 {
    // SAFETY: the layout is not empty.
    layout(bytes).map_or(std::ptr::null_mut(), |layout| unsafe { std::alloc::alloc(layout) })
}

/// # Safety
/// `address` came from [`allocate`] with `bytes`, and no plan that uses it is running.
#[unsafe(no_mangle)]
unsafe extern "C" fn release(address: *mut u8, bytes: usize) {
    // SAFETY: as the caller promises.
    layout(bytes).into_iter().for_each(|layout| unsafe { std::alloc::dealloc(address, layout) });
}

/// Lowers a serialised `Program` for that many threads.
#[unsafe(no_mangle)]
extern "C" fn new_plan(program: u32, bytes: usize, threads: usize) -> Option<Box<Plan>> {
    let program = postcard::from_bytes(memory::Address::from(program).slice(bytes)).ok()?;
    Plan::lower(program, threads).map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn scratch_bytes(plan: &Plan) -> usize {
    plan.scratch_bytes()
}

#[unsafe(no_mangle)]
extern "C" fn drop_plan(_: Box<Plan>) {}

/// The plan and its scratch memory have to last until [`work`] has said that it is done.
#[unsafe(no_mangle)]
extern "C" fn start(plan: &'static Plan, scratch: u32) {
    team::start(plan, scratch.into());
}

/// Works on the plan until it is done, which it returns, or until the host's clock reaches `deadline`.
#[unsafe(no_mangle)]
extern "C" fn work(deadline: f64) -> bool {
    team::work(deadline)
}

/// Has the plan end early, with its results undefined.
#[unsafe(no_mangle)]
extern "C" fn cancel() {
    team::cancel();
}

/// The life of the helper with this number, which is at least 1. It ends with [`close`].
#[unsafe(no_mangle)]
extern "C" fn help(thread: usize) {
    team::help(thread);
}

#[unsafe(no_mangle)]
extern "C" fn close() {
    team::close();
}
