//! A language model's tensors, and the programs that run it. Both are laid out without a device.

use std::collections::BTreeMap;

use super::angles::Angles;
use super::sampler::SamplerState;
use super::scheduler::PREFILL_CHUNK;
use super::state_pool::StatePool;
use crate::backend::Executor;
use crate::base::Result;
use crate::models::decoder::{Decoder, DecoderConfig, LanguageHead, LayerState, PassState, Readout};
use crate::nn::Placement;
use crate::ops::{Ids, MAX_STEP_ROWS, PAGE_TOKENS, Pages, Precision, Program, Row, RowTable, View};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;
use crate::weights::WeightLoader;

/// The row table comes first in its tensor, and the page tables follow.
const ROW_TABLE_WORDS: u32 = PREFILL_CHUNK * Row::WORDS;

/// One of a language model's programs. With the tensors that it binds, it is all that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// Runs consecutive tokens of one sequence, and keeps the hidden state of the last.
    Prefill { rows: u32, has_pictures: bool },
    /// Runs tokens of any sequences, and keeps the hidden state of each.
    Body { rows: u32 },
    /// Samples the tokens that follow those states, with or without biases, penalties and masks.
    Head { rows: u32, adjusted: bool },
}

impl Pass {
    /// The prefill that runs `tokens`. Its rows are rounded up, so that ten plans serve every prompt.
    pub fn prefill(tokens: u32) -> Self {
        let rows = tokens.next_multiple_of(match tokens {
            0..=32 => 8,
            33..=128 => 32,
            _ => 128,
        });
        Self::Prefill { rows, has_pictures: false }
    }

    pub fn rows(self) -> u32 {
        let (Self::Prefill { rows, .. } | Self::Body { rows } | Self::Head { rows, .. }) = self;
        rows
    }
}

/// The weights, state, tables and sampler tensors that plans bind.
pub struct Network {
    decoder: Decoder,
    head: LanguageHead,
    slots: u32,
    /// The entries of one page table.
    table_pages: u32,
    /// The row table, and then the page table of each pool and slot.
    pub tables: Tensor,
    feed: Tensor,
    hidden: Tensor,
    pub pools: Vec<StatePool>,
    pub angles: Angles,
    pub sampler: SamplerState,
    /// From the first picture on, a row for each token of a prefill.
    pub pictures: Option<Tensor>,
}

impl Network {
    /// Declares the weights in `weights`, and the rest for `slots` sequences. Nothing has memory yet.
    pub fn declare(
        runtime: &Runtime,
        config: &DecoderConfig,
        weights: &mut WeightLoader,
        context_length: u32,
        slots: u32,
    ) -> Result<Self> {
        let decoder = Decoder::new(config, weights)?;
        let (mut pools, table_pages) = (StatePool::of(config, context_length), context_length.div_ceil(PAGE_TOKENS));
        pools.iter_mut().try_for_each(|pool| pool.declare(runtime, 1))?;
        Ok(Self {
            head: LanguageHead::new(config, &decoder, weights)?,
            decoder,
            slots,
            table_pages,
            tables: runtime.deferred(&[ROW_TABLE_WORDS + pools.len() as u32 * slots * table_pages], DType::U32)?,
            feed: runtime.deferred(&[slots], DType::U32)?,
            hidden: runtime.deferred(&[MAX_STEP_ROWS, config.hidden_size], DType::F32)?,
            pools,
            angles: Angles::declare(runtime, config, 1, context_length)?,
            sampler: SamplerState::declare(runtime, config.vocab_size, slots)?,
            pictures: None,
        })
    }

    /// Gives memory to all but the weights, the pools and the angles.
    pub(super) async fn allocate(&self, executor: &Executor) -> Result<()> {
        let named = [(&self.tables, "the page tables"), (&self.feed, "the sampler"), (&self.hidden, "hidden states")];
        futures::try_join!(executor.allocate(&named), self.sampler.allocate(executor)).map(drop)
    }

    /// Of one layer's state.
    pub(super) fn largest_page_bytes(&self) -> u64 {
        self.pools.iter().map(StatePool::largest_page_bytes).fold(4, u64::max)
    }

    /// Writes the row table for `pass`.
    pub(super) fn set_rows(&self, rows: &[Row], pass: Pass) -> Result<()> {
        self.tables.write(0, &Row::padded(rows, pass.rows()))
    }

    pub(super) fn set_pages(&self, pool: usize, slot: u32, first: u32, pages: &[u32]) -> Result<()> {
        self.tables.write(4 * u64::from(self.first_table_word(pool) + slot * self.table_pages + first), pages)
    }

    pub fn first_table_word(&self, pool: usize) -> u32 {
        ROW_TABLE_WORDS + pool as u32 * self.slots * self.table_pages
    }

    /// Each kind of pass groups its sums in one way for any number of rows. So a token's numbers depend on whether it
    /// is part of a prompt or of a reply, but not on what runs beside it.
    pub fn record(&self, pass: Pass, program: &mut Program) -> Result<()> {
        let view = View::of(&self.tables)?.slice_cols(0, pass.rows() * Row::WORDS)?.reshape(pass.rows(), Row::WORDS)?;
        let table = RowTable { view, feed: self.feed.clone() };
        let is_chunk = matches!(pass, Pass::Prefill { .. });
        let hidden = View::of(&self.hidden)?.slice_rows(0, if is_chunk { 1 } else { pass.rows() })?;
        program.set_precision(if is_chunk { Precision::AsInChunk(PREFILL_CHUNK) } else { Precision::AsOneRow });
        if let Pass::Head { adjusted, .. } = pass {
            let logits = self.head.logits(program, &hidden)?;
            return program.sample(&logits, self.sampler.operands(adjusted), &table);
        }
        let readout = if is_chunk { Readout::LastRow(&hidden) } else { Readout::EachRow(&hidden) };
        self.decoder.forward(program, Ids::Tokens(table.clone()), &self.state(&table, pass)?, readout)
    }

    fn state(&self, rows: &RowTable, pass: Pass) -> Result<PassState<'static>> {
        let is_chunk = matches!(pass, Pass::Prefill { .. });
        // Attention starts workgroups for the longest sequence that the tables allow. None outgrows the angles.
        let used = self.angles.rows().div_ceil(PAGE_TOKENS).clamp(1, self.table_pages);
        let mut layers = BTreeMap::new();
        for (index, pool) in self.pools.iter().enumerate() {
            let words =
                View::of(&self.tables)?.slice_cols(self.first_table_word(index), self.slots * self.table_pages)?;
            let pages =
                Pages { rows: rows.clone(), tables: words.reshape(self.slots, self.table_pages)?.slice_cols(0, used)? };
            for layer in pool.layers() {
                let (index, tensors) = layer?;
                layers.insert(
                    index,
                    LayerState { tensors, placement: Placement::Paged { pages: pages.clone(), is_chunk } },
                );
            }
        }
        let pictures = self.pictures.as_ref().filter(|_| matches!(pass, Pass::Prefill { has_pictures: true, .. }));
        let pictures = pictures.map(|all| View::of(all)?.slice_rows(0, rows.view.rows())).transpose()?;
        Ok(PassState { layers, angles: self.angles.views()?, pictures })
    }
}
