//! Finds pages for the running sequences: in a larger pool, in the cache, or in a younger sequence.

use super::Scheduler;
use super::state::Extension;
use super::stepper::{StateGroup, StateKind, Stepper};
use crate::base::{Code, Result};
use crate::language::engine::job::JobQueue;

/// A pool that has to grow at all takes the lesser of these.
const FIRST_GROWTH_BYTES: u64 = 64 << 20;
const FIRST_GROWTH_PAGES: u32 = 64;
/// How much of a reply a growing pool leaves room for.
const EXPECTED_REPLY: u32 = 256;
/// A pool beyond its share is freed once this many jobs in a row have not needed it, so that mixed work leaves it be.
const SMALL_JOBS_BEFORE_RELEASE: u32 = 8;

impl<S: Stepper> Scheduler<S> {
    /// Extends the state of the sequence at `index`, and says whether that worked. If not, the sequence has gone back
    /// to the queue or to its start. Only younger ones make way for it, so the oldest always gets on.
    pub(super) async fn extend(&mut self, index: usize, extension: Extension, queue: &JobQueue) -> Result<bool> {
        loop {
            let state = &self.running[index].state;
            let mut lacks = self
                .pools
                .iter()
                .enumerate()
                .map(|(group, pool)| (group, state.pages_for(group, extension).saturating_sub(pool.free())));
            let Some((group, lack)) = lacks.find(|&(_, lack)| lack > 0) else { break };
            let needed = self.pools[group].capacity() + lack;
            if self.grow_within_share(group, needed).await?
                || self.cache.trim()
                || self.grow(group, needed, 2 * self.pools[group].capacity(), self.affordable(group)).await?
            {
                continue;
            }
            if self.running.len() == 1 {
                if self.start_over_in_full_pool(group, needed).await? {
                    return Ok(false);
                }
                // The device's own refusal says best what is missing.
                self.resize(group, needed).await?;
            } else if let Some(youngest) = self.running.pop() {
                self.cache.insert(youngest.prefix(youngest.len() - 1));
                queue.put_back(youngest.job);
                self.width = self.running.len();
                if index == self.running.len() {
                    return Ok(false);
                }
            }
        }
        let sequence = &mut self.running[index];
        sequence.state.extend(extension, &self.pools, sequence.slot, &mut self.stepper)?;
        Ok(true)
    }

    /// The last resort of a sequence that is alone, where the budget holds a full context but not the copy that growth
    /// makes: its state is dropped with the old pool, and computed again. Returns whether that was done.
    async fn start_over_in_full_pool(&mut self, group: usize, needed: u32) -> Result<bool> {
        let (own, full) = (&self.layout.groups[group], self.full_context(group));
        let held = u64::from(self.pools[group].capacity()) * own.page_bytes;
        let without_copy = pages_in(self.stepper.spare_bytes().saturating_add(held), own);
        let helps = self.affordable(group) < needed && (needed..=without_copy).contains(&full);
        if helps {
            self.running[0].go_back(0);
            self.resize(group, full).await?;
        }
        Ok(helps)
    }

    /// The pages that one sequence takes at most.
    fn full_context(&self, group: usize) -> u32 {
        self.layout.groups[group].pages_for(self.layout.context_length)
    }

    /// Gives the pools a first size, so that a short request need not wait for memory.
    pub async fn reserve(&mut self, tokens: u32) -> Result<()> {
        for group in 0..self.pools.len() {
            let own = self.layout.groups[group];
            self.resize(group, own.pages_for(tokens).min(own.max_pages)).await?;
        }
        Ok(())
    }

    /// Call it as a job ends, while it still counts as running.
    pub(super) fn note_demand(&mut self) {
        let held = |group| self.running.iter().map(|sequence| sequence.state.pages(group)).sum::<u32>();
        let is_small = (0..self.pools.len()).all(|group| held(group) <= self.share(group) / 2);
        self.small_jobs = if is_small { self.small_jobs.saturating_add(1) } else { 0 };
    }

    pub(super) fn is_oversized(&self) -> bool {
        let exceeds = |group: usize| self.pools[group].capacity() > self.share(group);
        self.small_jobs >= SMALL_JOBS_BEFORE_RELEASE && (0..self.pools.len()).any(exceeds)
    }

    /// The pages that a pool may have for the cache's sake. Half of a budget stays for plans and for the app.
    fn share(&self, group: usize) -> u32 {
        let groups = &self.layout.groups;
        let pooled = self.pools.iter().zip(groups).map(|(pool, group)| u64::from(pool.capacity()) * group.page_bytes);
        let bytes = self.layout.cache_bytes.min(self.stepper.spare_bytes().saturating_add(pooled.sum()) / 2);
        pages_in(bytes / groups.len() as u64, &groups[group])
    }

    /// The pages that a pool can have within the budget. A quarter of the old pool lives on while it is copied.
    fn affordable(&self, group: usize) -> u32 {
        let (capacity, group) = (self.pools[group].capacity(), &self.layout.groups[group]);
        pages_in(self.stepper.spare_bytes().saturating_add(u64::from(capacity) * group.page_bytes / 4 * 3), group)
    }

    /// Growth stalls the replies for tens of milliseconds while the plans are bound again, so within its share a pool
    /// takes few and large steps.
    fn next_size(&self, group: usize) -> u32 {
        let least = pages_in(FIRST_GROWTH_BYTES / self.pools.len() as u64, &self.layout.groups[group]);
        least.min(FIRST_GROWTH_PAGES).max(4 * self.pools[group].capacity())
    }

    /// One stall serves all pools, so those that several conversations have half filled grow along with `group`.
    async fn grow_within_share(&mut self, group: usize, needed: u32) -> Result<bool> {
        if !self.grow(group, needed, self.next_size(group), self.share(group)).await? {
            return Ok(false);
        }
        for other in (0..self.pools.len()).filter(|&other| other != group) {
            let capacity = self.pools[other].capacity();
            if !self.is_alone(group) && !self.is_alone(other) && 2 * self.expected_use(other) > capacity {
                self.grow(other, capacity + 1, self.next_size(other), self.share(other)).await?;
            }
        }
        Ok(true)
    }

    /// Growth drops the plans. After a prompt, it would leave the next request to bind the plan of prompts once more.
    /// So a pool that several conversations share grows before the prompt whose reply is going to fill it.
    pub(super) async fn grow_ahead(&mut self) -> Result<()> {
        for group in 0..self.pools.len() {
            let capacity = self.pools[group].capacity();
            if !self.is_alone(group) && self.expected_use(group) > capacity {
                self.grow_within_share(group, capacity + 1).await?;
            }
        }
        Ok(())
    }

    /// Whether one conversation has a pool to itself. The cache may hold the last page of its previous turn.
    fn is_alone(&self, group: usize) -> bool {
        matches!(&self.running[..], [only] if self.used(group) <= only.state.pages(group) + 1)
    }

    fn used(&self, group: usize) -> u32 {
        self.pools[group].capacity() - self.pools[group].free()
    }

    /// Makes a pool at least `needed` pages large and at most `most`, if the device has the memory.
    ///
    /// It tries for `wanted`, or for what the running sequences are going to need. What is not needed at once takes at
    /// most half of what is left. A conversation that has the pool to itself has no use for more than a full context.
    async fn grow(&mut self, group: usize, needed: u32, wanted: u32, most: u32) -> Result<bool> {
        let affordable = self.affordable(group);
        let most = most.min(affordable).min(self.refused_pages[group] - 1);
        if needed > most {
            return Ok(false);
        }
        let wanted = if self.is_alone(group) { wanted.min(self.full_context(group)) } else { wanted };
        let generous = self.expected_use(group).max(wanted).min(needed.midpoint(affordable)).clamp(needed, most);
        let sizes =
            std::iter::successors(Some(generous), |&size| (size > needed).then(|| needed + (size - needed) / 4));
        for size in sizes {
            match self.resize(group, size).await {
                Err(error) if error.code == Code::OutOfMemory => self.refused_pages[group] = size,
                outcome => return outcome.map(|()| true),
            }
        }
        Ok(false)
    }

    /// The pages in use, and those that the running sequences will probably take.
    fn expected_use(&self, group: usize) -> u32 {
        let each = self.running.iter().enumerate().map(|(index, sequence)| {
            // The choices of one prompt share its pages.
            let follows = index > 0 && self.running[index - 1].job.spec.prompt == sequence.job.spec.prompt;
            let start = sequence.state.len().max(if follows { sequence.prompt_len() } else { 0 });
            let to_come = sequence.max_len().min(sequence.len() + EXPECTED_REPLY).saturating_sub(start);
            match self.layout.groups[group].kind {
                StateKind::Keys { .. } => self.layout.groups[group].pages_for(to_come),
                StateKind::Recurrent => StateGroup::RECURRENT_PAGES.saturating_sub(sequence.state.pages(group)),
            }
        });
        self.used(group) + each.sum::<u32>()
    }

    async fn resize(&mut self, group: usize, pages: u32) -> Result<()> {
        let kept = self.pools[group].extent();
        // Pages past the kept ones are gone even if it fails.
        self.pools[group].resize(kept);
        self.stepper.resize(group, pages, kept).await?;
        self.pools[group].resize(pages);
        Ok(())
    }
}

fn pages_in(bytes: u64, group: &StateGroup) -> u32 {
    (bytes / group.page_bytes).min(group.max_pages.into()) as u32
}
