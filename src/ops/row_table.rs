//! Says, for each row of a program, which token of which sequence it is. The table lives on the device, so a plan
//! depends on the number of rows alone.

use super::interpreter::Interpreter;
use super::view::{Memory, View};
use super::{PAGE_TOKENS, Row};
use crate::base::Result;
use crate::ensure;
use crate::runtime::Tensor;
use crate::tensor::DType;

/// The [`Row`]s of a program. Those of one slot are adjacent, in the order of their positions.
#[derive(Clone)]
pub struct RowTable {
    /// `[rows, Row::WORDS]` in u32.
    pub view: View,
    /// In u32: the token that each slot sampled last.
    pub feed: Tensor,
}

impl RowTable {
    pub fn count(&self) -> u32 {
        self.view.rows()
    }

    /// The last row, which padding makes equal to the last real one.
    pub fn last(&self) -> Result<Self> {
        Ok(Self { view: self.view.last_row()?, feed: self.feed.clone() })
    }

    pub(super) fn check(&self, op: &str, rows: u32) -> Result<()> {
        self.view.expect(op, "a row table", [rows, Row::WORDS], &[DType::U32])
    }

    /// The rows as a reference finds them, with no token left [`FED`](Row::FED).
    pub(super) fn read(&self, host: &Interpreter) -> Vec<Row> {
        let row = |words: Vec<f64>| {
            let words: Vec<u32> = words.into_iter().map(|word| word as u32).collect();
            let row: Row = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words));
            let fed = || host.load(&self.feed, row.slot as usize + 1)[row.slot as usize] as u32;
            Row { token: if row.token == Row::FED { fed() } else { row.token }, ..row }
        };
        host.read(&self.view).into_iter().map(row).collect()
    }
}

/// Where the keys and values of each row's sequence lie, in a pool of `[pages * PAGE_TOKENS, width]`.
#[derive(Clone)]
pub struct Pages {
    pub rows: RowTable,
    /// `[slots, pages]` in u32: the pool's page for each `PAGE_TOKENS` positions. It shares the row table's tensor,
    /// since the kernel that stores keys has no binding to spare.
    pub tables: View,
}

impl Pages {
    pub(super) fn check(&self, op: &str, rows: u32) -> Result<()> {
        let is_together = match (self.rows.view.memory(), self.tables.memory()) {
            (Memory::Tensor(rows), Memory::Tensor(tables)) => rows.handle() == tables.handle(),
            _ => false,
        };
        ensure!(is_together, Internal, "{op}: expected the page tables in the row table's tensor");
        self.rows.check(op, rows)
    }

    /// The pool's row for each of a slot's `positions`.
    pub(super) fn locate(&self, host: &Interpreter, slot: u32, positions: std::ops::Range<u32>) -> Vec<usize> {
        let table = host.read_row(&self.tables, slot as usize);
        let locate = |at: u32| table[(at / PAGE_TOKENS) as usize] as u32 * PAGE_TOKENS + at % PAGE_TOKENS;
        positions.map(|position| locate(position) as usize).collect()
    }
}
