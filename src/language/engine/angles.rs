//! A model's RoPE tables, which grow with its longest sequence.

use super::scheduler::PREFILL_CHUNK;
use crate::backend::Executor;
use crate::base::Result;
use crate::models::decoder::DecoderConfig;
use crate::ops::{Row, View};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

const MIN_ROWS: u32 = 1024;

/// A table for each of the model's RoPEs, with a row for each position. If the model has a
/// [`rope_switch`](DecoderConfig::rope_switch), the rows up to it serve short sequences, and those of long ones follow.
/// If it has [`picture_axes`](DecoderConfig::picture_axes), a row for each token of a prefill comes last.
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
        let all = rows + config.picture_axes.map_or(0, |_| PREFILL_CHUNK);
        let tables = config.ropes.iter().map(|rope| runtime.deferred(&[all, rope.at(false).width()], DType::F32));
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

    /// Gives each of a prefill's `rows` that has a place in a picture's grid angles of its own.
    pub fn place_in_grids(&self, config: &DecoderConfig, rows: &mut [Row], places: &[Option<[u32; 2]>]) -> Result<()> {
        let (Some(axes), [rope], [table]) = (config.picture_axes, &config.ropes[..], &self.tables[..]) else {
            return Ok(());
        };
        let (rope, mut numbers) = (rope.at(false), Vec::new());
        for ((row, place), index) in rows.iter_mut().zip(places).zip(self.rows..) {
            for pair in 0..rope.width() / 2 {
                let axis = (pair as usize % 3).checked_sub(1).filter(|&axis| pair < 3 * axes[axis]);
                let offset = axis.zip(*place).map_or(0, |(axis, place)| place[axis]);
                numbers.extend(rope.turn((row.angles + offset).into(), pair));
            }
            row.angles = place.map_or(row.angles, |_| index);
        }
        table.write(4 * u64::from(self.rows) * u64::from(rope.width()), &numbers)
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn views(&self) -> Result<Vec<View>> {
        self.tables.iter().map(View::of).collect()
    }
}
