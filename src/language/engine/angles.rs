//! A model's RoPE tables, which grow with its longest sequence.

use crate::backend::Executor;
use crate::base::Result;
use crate::models::decoder::DecoderConfig;
use crate::ops::View;
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

const MIN_ROWS: u32 = 1024;

/// A table for each of the model's RoPEs, with a row for each position. If the model has a
/// [`rope_switch`](DecoderConfig::rope_switch), the rows up to it serve short sequences, and those of long ones follow.
#[derive(Default)]
pub struct Angles {
    rows: u32,
    tables: Vec<Tensor>,
}

impl Angles {
    /// Tables of at least `rows`, with no memory yet.
    pub fn declare(runtime: &Runtime, config: &DecoderConfig, rows: u32, context_length: u32) -> Result<Self> {
        let switch = config.rope_switch().filter(|&switch| switch < context_length);
        let rows = rows.max(MIN_ROWS).next_power_of_two().min(context_length + switch.unwrap_or(0));
        let tables = config.ropes.iter().map(|rope| runtime.deferred(&[rows, rope.at(false).width()], DType::F32));
        Ok(Self { rows, tables: tables.collect::<Result<_>>()? })
    }

    pub async fn allocate(&self, executor: &Executor, config: &DecoderConfig) -> Result<()> {
        executor.allocate(&self.tables.iter().map(|table| (table, "a table of angles")).collect::<Vec<_>>()).await?;
        let short = config.rope_switch().unwrap_or(u32::MAX).min(self.rows);
        for (rope, table) in config.ropes.iter().zip(&self.tables) {
            rope.at(false).write_table(0..short.into(), table, 0)?;
            rope.at(true).write_table(0..(self.rows - short).into(), table, short)?;
        }
        Ok(())
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn views(&self) -> Result<Vec<View>> {
        self.tables.iter().map(View::of).collect()
    }
}
