//! Takes prompts through prefill, a chunk at a time and from the longest prefix that is already known.

use super::state::Extension;
use super::stepper::{StateKind, Stepper};
use super::{Scheduler, SubmittedRow};
use crate::base::Result;
use crate::language::engine::job::JobQueue;
use crate::ops::PAGE_TOKENS;

/// While replies are being written, they get `STEPS_A_TURN` steps after every `SHORT_CHUNK` prompt tokens. If
/// twice as many finish all prompts, the steps wait for that, since they then serve every sequence.
const SHORT_CHUNK: u32 = 128;
const STEPS_A_TURN: u32 = 4;
/// The prompt with the least left goes first, but for one chunk in this many, which goes to the oldest.
const OLDEST_EVERY: u64 = 4;
/// Recurrent state is kept this far before a prompt's end too, since the next turn may end its last message otherwise.
const PROMPT_TAIL: u32 = 16;

impl<S: Stepper> Scheduler<S> {
    /// The index of the sequence whose prompt goes on next.
    pub(super) fn next_prompt(&self) -> Option<usize> {
        let prompts = self.running.iter().enumerate().filter(|(_, sequence)| sequence.is_prefilling());
        let is_oldests_turn = (self.chunks + 1).is_multiple_of(OLDEST_EVERY);
        let left = prompts.map(|(index, sequence)| (index, sequence.prefill_end() - sequence.state.len()));
        left.min_by_key(|&(_, left)| if is_oldests_turn { 0 } else { left }).map(|(index, _)| index)
    }

    /// Submits one chunk, and after the last the head that samples the first token.
    pub(super) async fn prefill(&mut self, index: usize, queue: &JobQueue) -> Result<()> {
        self.adopt_prefix(index);
        let has_replies = self.running.iter().any(|sequence| !sequence.is_prefilling());
        let is_recurrent = self.layout.groups.iter().any(|group| group.kind == StateKind::Recurrent);
        let sequence = &self.running[index];
        if !sequence.is_prefilling() {
            return Ok(());
        }
        let (start, prefill_end) = (sequence.state.len(), sequence.prefill_end());
        let tail = if is_recurrent { prefill_end.saturating_sub(PROMPT_TAIL) } else { 0 };
        let stops = [prefill_end, sequence.fork, tail].into_iter().filter(|&stop| stop > start);
        let most = self.layout.chunk_tokens.min(if has_replies { SHORT_CHUNK } else { u32::MAX });
        let end = stops.fold(start + most, u32::min);
        // Partway through a prompt, the estimate of what is to come counts pages that the sequence has already.
        if start == sequence.job.reused {
            self.grow_ahead().await?;
        }
        if !self.extend(index, Extension { rows: end - start, snapshot: true }, queue).await? {
            return Ok(());
        }
        let sequence = &mut self.running[index];
        let rows = sequence.rows(start..end);
        self.stepper.prefill(&rows).await?;
        sequence.state.forget_before(end);
        if end == prefill_end || end == sequence.fork {
            self.cache.insert(sequence.prefix(end));
        }
        self.chunks += 1;
        let to_come = self.running.iter().map(|sequence| sequence.prefill_end().saturating_sub(sequence.state.len()));
        let left: u32 = to_come.sum();
        (self.prompt_tokens, self.owed_steps) = match self.prompt_tokens + end - start {
            _ if !has_replies => (0, 0),
            tokens @ SHORT_CHUNK.. if left == 0 || tokens + left > 2 * SHORT_CHUNK => (0, STEPS_A_TURN),
            tokens => (tokens, 0),
        };
        let sequence = &mut self.running[index];
        if let Some(&row) = rows.last().filter(|_| end == prefill_end) {
            sequence.prepare_sampler(row.position, &mut self.stepper).await?;
            let row = SubmittedRow::of(sequence, row);
            self.submit_head(vec![row]).await?;
        }
        Ok(())
    }

    /// Takes over the longest prefix that the cache or another running sequence has. Looking again before each chunk
    /// lets prompts that arrive together share their work.
    fn adopt_prefix(&mut self, index: usize) {
        let sequence = &self.running[index];
        // The last token always runs, since the head needs its hidden state.
        let own = sequence.prefix(sequence.len() - 1);
        let others = self.running.iter().enumerate().filter(|&(other, _)| other != index);
        let sources = self.cache.prefixes().chain(others.map(|(_, other)| other.prefix(other.len())));
        let (mut best, mut reached, mut shared) = (None, own.state.len(), 0);
        for (place, source) in sources.enumerate() {
            let common = source.shared_with(own.tokens, own.is_long);
            shared = shared.max(common);
            if source.state.reach(common) > reached {
                (best, reached) = (Some((place, source.state)), source.state.reach(common));
            }
        }
        let adopted = best.map(|(place, state)| (place, state.fork(reached)));
        let sequence = &mut self.running[index];
        // A window or a recurrent layer could not go back that far. The next prompt that leaves there will be able to.
        sequence.fork = if shared >= reached + PAGE_TOKENS { shared } else { sequence.fork };
        if let Some((place, state)) = adopted {
            if sequence.len() == sequence.prompt_len() && sequence.state.len() == 0 {
                sequence.job.reused = reached;
            }
            sequence.state = state;
            // The few tokens with which every chat begins are no sign that this one will go on.
            if reached >= PAGE_TOKENS {
                self.cache.touch(place);
            }
        }
    }
}
