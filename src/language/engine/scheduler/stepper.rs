//! What the scheduler asks of a device.

use super::PREFILL_CHUNK;
use crate::base::Result;
use crate::language::engine::Sampling;
use crate::ops::{PAGE_TOKENS, Row};

/// The most steps whose reports may be unread.
pub const MAX_UNREAD_STEPS: usize = 32;

/// What some layers keep of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateKind {
    /// Keys and values, in a page for each `PAGE_TOKENS` positions. With a window, a row reads only that many, its own
    /// included.
    Keys { window: Option<u32> },
    /// One page that every row overwrites, and that the row at position 0 takes for zeros. It cannot be cut back.
    Recurrent,
}

/// The layers that keep the same kind of state. They share page numbers, and so a pool and a table.
#[derive(Clone, Copy, Debug)]
pub struct StateGroup {
    pub kind: StateKind,
    /// Over all its layers.
    pub page_bytes: u64,
    /// The largest pool that the device can bind.
    pub max_pages: u32,
}

impl StateGroup {
    /// The present state, a snapshot, and the two that the prompt's entry in the cache keeps.
    pub const RECURRENT_PAGES: u32 = 4;

    /// The pages that hold a sequence of `tokens`. A window also needs room for a chunk, and for pages at its edges.
    pub fn pages_for(&self, tokens: u32) -> u32 {
        let StateKind::Keys { window } = self.kind else { return Self::RECURRENT_PAGES };
        let most = window.map_or(u32::MAX, |window| window.saturating_add(PREFILL_CHUNK + 2 * PAGE_TOKENS));
        tokens.min(most).div_ceil(PAGE_TOKENS)
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub groups: Vec<StateGroup>,
    /// The most tokens of a prefill, up to [`PREFILL_CHUNK`].
    pub chunk_tokens: u32,
    /// How many sequences may run at once.
    pub slots: u32,
    pub context_length: u32,
    pub vocab_size: u32,
    /// The length past which every position rotates differently. Those angles follow the others in their table.
    pub rope_switch: Option<u32>,
    /// How large the pools may grow for the sake of conversations that are not running.
    pub cache_bytes: u64,
}

/// How much of a step to submit. Nothing but masks may come between a body and its head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepPart {
    /// The layers.
    Body,
    /// The logits and the sampler, for the rows of the last body or the last row of a prefill.
    Head,
    Both,
}

/// A model that runs rows. The device does everything in the order of the calls, but later, so a page or a slot can be
/// given to another sequence while earlier steps are on their way.
pub trait Stepper {
    /// The GPU memory that the budget still allows.
    fn spare_bytes(&self) -> u64;

    /// Makes a group's pool `pages` large, and keeps the first `kept`. After a failure those are still there.
    fn resize(&mut self, group: usize, pages: u32, kept: u32) -> impl Future<Output = Result<()>>;

    fn copy_page(&mut self, group: usize, from: u32, to: u32) -> Result<()>;

    /// Writes a slot's page table, from its entry `first`.
    fn set_pages(&mut self, group: usize, slot: u32, first: u32, pages: &[u32]) -> Result<()>;

    /// Prepares a slot's sampler for the row that follows `reply`.
    fn set_sampling(
        &mut self,
        slot: u32,
        sampling: &Sampling,
        prompt: &[u32],
        reply: &[u32],
    ) -> impl Future<Output = Result<()>>;

    /// For a row of the next head that is [`MASKED`](Row::MASKED).
    fn set_mask(&mut self, row: u32, mask: &[u32]) -> impl Future<Output = Result<()>>;

    /// Submits the layers for consecutive positions of one sequence.
    fn prefill(&mut self, rows: &[Row]) -> impl Future<Output = Result<()>>;

    /// How many of `wanted` rows a step can have without waiting for a compiler. It is at least 1.
    fn ready_rows(&mut self, wanted: u32) -> impl Future<Output = Result<u32>>;

    fn step(&mut self, rows: &[Row], part: StepPart) -> impl Future<Output = Result<()>>;

    /// Whether another step is needed to keep the device busy.
    fn wants_step(&self) -> bool;

    /// Whether a report arrives so long after its step that waiting for each would leave the device idle.
    fn answers_slowly(&self) -> bool;

    /// `REPORT_WORDS` for each row of the oldest head whose report is unread.
    fn next_report(&mut self) -> impl Future<Output = Result<Vec<u32>>>;

    /// Waits to hear that the device accepted all that has no report.
    fn settle(&mut self) -> impl Future<Output = Result<()>>;

    /// Abandons the unread reports, empties the pools, and frees all else that requests have taken.
    fn release(&mut self) -> Result<()>;
}
