//! A running job: which rows it needs next, and what their reports mean for it.

use std::collections::VecDeque;
use std::ops::Range;

use super::drafter::Drafter;
use super::forecast::{Guess, forecast};
use super::prefix_cache::Prefix;
use super::state::{Extension, State};
use super::stepper::{Layout, Stepper};
use crate::base::Result;
use crate::language::engine::Sampled;
use crate::language::engine::job::Job;
use crate::language::engine::mask::allows;
use crate::ops::{MAX_STEP_ROWS, PAGE_TOKENS, Row};

/// How far a reply with a grammar runs ahead of its masks where answers are slow: at first, and at most.
const FIRST_LEAD: usize = 4;
const MAX_LEAD: usize = 32;
/// How many forced tokens are taken before their rows. It bounds the work between two turns of the event loop.
const MAX_FORCED_AHEAD: u32 = 4 * MAX_STEP_ROWS;

/// Rows are submitted before the reports on earlier ones are read, so a sequence has three parts: the job's tokens,
/// the `pending` ones whose rows are on their way, and what is still to come. A report settles the first pending token.
/// If that turns out wrong, the state goes back and a new `epoch` begins, and reports from the old one are ignored.
///
/// The state may also be shorter than the tokens: after a loss, an eviction, forced tokens, or a return to a snapshot.
/// It then catches up with the kernels that computed those positions, or would have, so the reply does not change.
pub struct Sequence {
    pub job: Job,
    pub slot: u32,
    pub state: State,
    pub epoch: u32,
    /// Set when the job has ended.
    pub outcome: Option<Result<()>>,
    /// The number of the last step that it had a row in.
    pub last_step: u64,
    /// A length at which another conversation leaves this one, and that is worth keeping.
    pub fork: u32,
    /// A guess, or `None` for the token that the row before sampled.
    pending: VecDeque<Option<u32>>,
    /// The RoPE switch, once the sequence is past it.
    angles_offset: Option<u32>,
    rope_switch: Option<u32>,
    drafter: Option<Drafter>,
    /// The mask of the next token, once it is known.
    mask: Option<Vec<u32>>,
    /// Guesses at the tokens that follow the certain ones, once they have been made.
    forecast: Option<VecDeque<Guess>>,
    /// How many rows may be on their way without their masks.
    lead: usize,
    is_sampler_set: bool,
}

impl Sequence {
    pub fn new(mut job: Job, slot: u32, layout: &Layout, speculate: bool) -> Self {
        if job.tokens.len() <= job.spec.prompt.len() {
            (job.tokens, job.reused) = (job.spec.prompt.to_vec(), 0);
        }
        Self {
            angles_offset: layout.rope_switch.filter(|&switch| job.tokens.len() as u32 > switch),
            drafter: speculate.then(|| Drafter::new(job.spec.prompt.len())),
            job,
            slot,
            state: State::new(&layout.groups),
            epoch: 0,
            outcome: None,
            last_step: 0,
            fork: 0,
            pending: VecDeque::new(),
            rope_switch: layout.rope_switch,
            mask: None,
            forecast: None,
            lead: FIRST_LEAD,
            is_sampler_set: false,
        }
    }

    /// How many tokens are certain.
    pub fn len(&self) -> u32 {
        self.job.tokens.len() as u32
    }

    pub fn prompt_len(&self) -> u32 {
        self.job.spec.prompt.len() as u32
    }

    /// Its length if the reply runs to its limit.
    pub fn max_len(&self) -> u32 {
        self.prompt_len() + self.job.spec.max_tokens
    }

    /// The positions before this one go through prefill: the prompt, and all that the RoPE switch made useless.
    pub fn prefill_end(&self) -> u32 {
        self.prompt_len().max(self.angles_offset.map_or(0, |switch| switch + 1))
    }

    pub fn is_prefilling(&self) -> bool {
        self.state.len() < self.prefill_end()
    }

    /// Its first `len` tokens.
    pub fn prefix(&self, len: u32) -> Prefix<'_> {
        Prefix { tokens: &self.job.tokens[..len as usize], is_long: self.angles_offset.is_some(), state: &self.state }
    }

    /// How many rows it could have in the next step. `runs_blind` lets a grammar's rows go before their masks.
    pub fn wanted_rows(&mut self, runs_blind: bool) -> u32 {
        if self.is_prefilling() {
            return 0;
        }
        let is_ahead_of_masks = self.job.spec.is_constrained && runs_blind;
        if is_ahead_of_masks && self.pending.is_empty() && self.forecast.is_none() {
            self.forecast = Some(self.make_forecast().unwrap_or_default().into());
        }
        let foreseen = self.forecast.as_ref().map_or(0, VecDeque::len);
        if is_ahead_of_masks && self.pending.len() >= foreseen + self.lead {
            return 0;
        }
        let guessable = self.drafter.as_mut().map_or(0, |drafter| {
            drafter.follow(&self.job.tokens);
            drafter.reach() as u32
        });
        let before_switch = self.rope_switch.filter(|_| self.angles_offset.is_none()).unwrap_or(u32::MAX);
        let end = (self.len() + guessable.max(foreseen as u32))
            .max(self.state.len() + 1)
            .min(self.max_len() - 1)
            .min(before_switch);
        end.saturating_sub(self.state.len()).min(MAX_STEP_ROWS)
    }

    fn make_forecast(&mut self) -> Result<Vec<Guess>> {
        let mut branch = self.job.spec.listener.branch()?;
        let mask = self.mask.take().map_or_else(|| branch.mask(), Ok)?;
        Ok(forecast(&self.job.tokens[self.job.spec.prompt.len()..], self.mask.insert(mask), &mut *branch))
    }

    /// A snapshot comes before rows that may be taken back, and once a page in case the reply ends behind the GPU.
    pub fn step_extension(&self, rows: u32, runs_blind: bool) -> Extension {
        let (start, end) = (self.state.len(), self.state.len() + rows);
        let has_guess = (rows > 1 || self.forecast.is_some()) && end > self.len();
        let is_blind = self.job.spec.is_constrained && runs_blind;
        Extension { rows, snapshot: has_guess || is_blind || start / PAGE_TOKENS != end / PAGE_TOKENS }
    }

    /// The rows for `positions`, by which the state has just been extended.
    pub fn rows(&mut self, positions: Range<u32>) -> Vec<Row> {
        let mut rows = Vec::with_capacity(positions.len());
        for position in positions {
            let token = self.job.tokens.get(position as usize).copied().unwrap_or_else(|| {
                let drafter = self.drafter.as_ref().filter(|_| !rows.is_empty());
                let foreseen = self.forecast.as_ref().and_then(|guesses| guesses.get(self.pending.len()));
                let drafted = || drafter.map(|drafter| drafter.guess(&self.job.tokens, self.pending.len()));
                let guess = foreseen.map(|guess| guess.token).or_else(drafted);
                self.pending.push_back(guess);
                guess.unwrap_or(Row::FED)
            });
            let (angles, step) = (
                self.rotary_position(position) + self.angles_offset.unwrap_or(0),
                (position + 1).saturating_sub(self.prompt_len()),
            );
            rows.push(Row { slot: self.slot, position, token, angles, step, flags: 0 });
        }
        rows
    }

    fn rotary_position(&self, position: u32) -> u32 {
        let known = &self.job.spec.rotary_positions;
        let index = position.min(self.prompt_len());
        known.get(index as usize).map_or(position, |known| known + position - index)
    }

    /// Call it before a head whose first row of this sequence is at `position`.
    pub async fn prepare_sampler(&mut self, position: u32, stepper: &mut impl Stepper) -> Result<()> {
        if !std::mem::replace(&mut self.is_sampler_set, true) {
            let (prompt, reply) = self.job.tokens.split_at(self.prompt_len() as usize);
            let counted = &reply[..position.saturating_sub(self.prompt_len()) as usize];
            stepper.set_sampling(self.slot, &self.job.spec.sampling, prompt, counted).await?;
        }
        Ok(())
    }

    /// The mask for the row at `position`, if it needs one and that can be known yet.
    pub fn mask_for(&mut self, position: u32) -> Option<&[u32]> {
        if let Some(ahead) = position.checked_sub(self.len()) {
            return self.forecast.as_ref()?.get(ahead as usize).map(|guess| &guess.mask[..]);
        }
        let is_due = self.job.spec.is_constrained && position + 1 == self.len() && self.outcome.is_none();
        if is_due && self.mask.is_none() {
            match self.job.spec.listener.mask() {
                Ok(mask) => self.mask = Some(mask),
                Err(error) => self.outcome = Some(Err(error)),
            }
        }
        self.mask.as_deref().filter(|_| is_due)
    }

    /// Takes the report on a row of this epoch. `unread_steps` have been submitted since.
    pub fn settle(&mut self, row: Row, report: &[u32], vocab_size: u32, unread_steps: usize) -> Result<()> {
        if row.position + 1 < self.len() {
            return Ok(());
        }
        let sampled = Sampled::read(report, &self.job.spec.sampling, vocab_size)?;
        let drawn = sampled.token;
        let forced = self.forced()?;
        let was_blind = forced.is_none() && row.flags & Row::MASKED == 0;
        if was_blind && self.mask_for(row.position).is_some_and(|mask| !allows(mask, drawn)) {
            self.lead = (self.lead / 2).max(FIRST_LEAD / 2);
            self.go_back(row.position);
            return Ok(());
        }
        self.lead = (self.lead + usize::from(was_blind)).min(MAX_LEAD);
        let sampled = forced.unwrap_or(sampled);
        if let Some(expected) = self.pending.pop_front() {
            let held = expected.unwrap_or(drawn) == sampled.token;
            let is_foreseen = self.forecast.as_ref().is_some_and(|guesses| !guesses.is_empty());
            match self.drafter.as_mut().filter(|_| !is_foreseen) {
                Some(drafter) if expected.is_some() && held => drafter.hit(),
                Some(drafter) if expected.is_some() => drafter.missed(unread_steps + 1),
                _ => {}
            }
            if !held {
                self.go_back(self.len());
            }
        }
        self.accept(sampled)
    }

    /// Takes the tokens that the grammar leaves no choice about, without waiting for the model.
    pub fn take_forced(&mut self) -> Result<()> {
        while self.outcome.is_none()
            && self.pending.is_empty()
            && !self.is_prefilling()
            && self.len() < self.state.len() + MAX_FORCED_AHEAD
            && let Some(forced) = self.forced()?
        {
            self.accept(forced)?;
        }
        Ok(())
    }

    fn forced(&mut self) -> Result<Option<Sampled>> {
        let token = if self.job.spec.is_constrained { self.job.spec.listener.forced()? } else { None };
        Ok(token.map(|token| Sampled { token, ..Sampled::default() }))
    }

    fn accept(&mut self, sampled: Sampled) -> Result<()> {
        if self.outcome.is_some() {
            return Ok(());
        }
        self.job.tokens.push(sampled.token);
        let foreseen =
            self.forecast.as_mut().and_then(VecDeque::pop_front).filter(|guess| guess.token == sampled.token);
        self.mask = foreseen.map(|guess| guess.mask);
        if self.mask.is_none() {
            self.forecast = None;
        }
        if !self.job.spec.listener.accept(sampled)? || self.len() == self.max_len() {
            self.outcome = Some(Ok(()));
        } else if self.angles_offset.is_none() && self.rope_switch.is_some_and(|switch| self.len() > switch) {
            self.angles_offset = self.rope_switch;
            self.go_back(0);
        }
        self.state.forget_before(self.len() - 1);
        Ok(())
    }

    /// Takes back all rows from position `len` on.
    pub fn go_back(&mut self, len: u32) {
        self.state.rewind(len);
        self.pending.clear();
        self.forecast = None;
        self.epoch += 1;
        // The rows that were taken back have counted their tokens.
        self.is_sampler_set &= !self.job.spec.sampling.has_penalties();
    }
}
