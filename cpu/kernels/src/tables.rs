//! Reads the row table and the page tables.

use std::ops::Range;

use holdfast_cpu_protocol::{PAGE_TOKENS, Pages, Row, RowTable};

use crate::memory::Address;
use crate::view::Rows;

pub fn row(table: &RowTable, index: usize) -> Row {
    table.view.address(index, 0).load()
}

/// Where the token that a slot sampled last is.
pub fn feed(table: &RowTable, slot: u32) -> Address {
    Address::from(table.feed) + 4 * slot as usize
}

pub fn token(table: &RowTable, row: Row) -> u32 {
    if row.token == Row::FED { feed(table, row.slot).load() } else { row.token }
}

/// The rows of the sequence that begins at row `first`, with the padding after them. Empty if none begins there.
pub fn sequence_at(table: &RowTable, first: usize) -> Range<usize> {
    let (slot, count) = (|index| row(table, index).slot, table.view.rows as usize);
    if first > 0 && slot(first - 1) == slot(first) {
        return first..first;
    }
    first..(first..count).find(|&index| slot(index) != slot(first)).unwrap_or(count)
}

/// The pool's row for a slot's position.
pub fn locate(pages: &Pages, slot: u32, position: u32) -> usize {
    (pages.tables.word(slot as usize, (position / PAGE_TOKENS) as usize) * PAGE_TOKENS + position % PAGE_TOKENS)
        as usize
}
