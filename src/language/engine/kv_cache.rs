//! The keys and values of one sequence, in f16, in memory that follows its length.

use crate::backend::Executor;
use crate::base::Result;
use crate::models::decoder::{DecoderConfig, Sequence};
use crate::ops::{Cursor, View};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

const MIN_CAPACITY: u32 = 256;
/// A cache is made smaller only when it is this many times too large, so that mixed requests leave it be.
const SLACK: u32 = 8;

pub struct KvCache {
    capacity: u32,
    /// Each layer's keys, then its values: `[capacity, kv_heads * head_dim]`.
    tensors: Vec<Tensor>,
    /// A table for each of the model's RoPEs.
    angles: Vec<Tensor>,
    /// Whether the angles, and so the keys, are those of a sequence past [`DecoderConfig::rope_switch`].
    long: bool,
    /// The tokens whose keys and values are there, or will be once the submitted work is done.
    pub tokens: Vec<u32>,
}

impl KvCache {
    /// The capacity that serves `positions` when the present one is `current`.
    pub fn capacity_for(positions: u32, current: u32, context_length: u32) -> u32 {
        let fitting = positions.max(MIN_CAPACITY).next_power_of_two().min(context_length);
        if (fitting..fitting * SLACK).contains(&current) { current } else { fitting }
    }

    /// A cache with no memory yet.
    pub fn declare(runtime: &Runtime, config: &DecoderConfig, capacity: u32) -> Result<Self> {
        let widths = config.attentions().flat_map(|attention| [attention.heads.kv_cols(); 2]);
        let tensors = widths.map(|width| runtime.deferred(&[capacity, width], DType::F16));
        let angles = config.ropes.iter().map(|rope| runtime.deferred(&[capacity, rope.at(false).width()], DType::F32));
        let (tensors, angles) = (tensors.collect::<Result<_>>()?, angles.collect::<Result<_>>()?);
        Ok(Self { capacity, tensors, angles, long: false, tokens: Vec::new() })
    }

    pub async fn allocate(&self, executor: &Executor, config: &DecoderConfig) -> Result<()> {
        let purpose = format!("a KV cache of {} tokens", self.capacity);
        let named: Vec<_> = self.tensors.iter().chain(&self.angles).map(|tensor| (tensor, purpose.as_str())).collect();
        executor.allocate(&named).await?;
        self.write_angles(config, self.long)
    }

    /// Sets the angles for a long sequence or a short one. A change makes every cached key useless.
    pub fn set_long(&mut self, config: &DecoderConfig, long: bool) -> Result<()> {
        if long != self.long {
            self.tokens.clear();
            self.write_angles(config, long)?;
            self.long = long;
        }
        Ok(())
    }

    fn write_angles(&self, config: &DecoderConfig, long: bool) -> Result<()> {
        let mut tables = config.ropes.iter().zip(&self.angles);
        tables.try_for_each(|(rope, table)| rope.at(long).write_table(0..self.capacity.into(), table))
    }

    /// Takes over the contents of `old`, as far as they fit.
    pub fn inherit(&mut self, old: &Self, executor: &Executor, config: &DecoderConfig) -> Result<()> {
        self.set_long(config, old.long)?;
        if old.capacity == 0 {
            return Ok(());
        }
        let mut commands = executor.commands()?;
        old.tensors.iter().zip(&self.tensors).try_for_each(|(from, to)| commands.copy(from, to))?;
        commands.submit(&self.tensors)?;
        self.tokens = old.tokens.iter().copied().take(self.capacity as usize).collect();
        Ok(())
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// The bytes of the keys and values of `tokens`.
    pub fn bytes(config: &DecoderConfig, tokens: u32) -> u64 {
        config
            .attentions()
            .map(|attention| 2 * DType::F16.size() * u64::from(attention.heads.kv_cols()) * u64::from(tokens))
            .sum()
    }

    pub fn sequence<'a>(&self, cursor: &'a Cursor) -> Result<Sequence<'a>> {
        let kv = self.tensors.as_chunks().0.iter().map(|[keys, values]| Ok((View::of(keys)?, View::of(values)?)));
        let angles = self.angles.iter().map(View::of).collect::<Result<_>>()?;
        Ok(Sequence { kv: kv.collect::<Result<_>>()?, angles, cursor: Some(cursor), ranges: None })
    }
}
