// Finds the keys and values of a sequence in their pool. The page tables follow the rows in the same buffer.

#include row_table

// The pool's row for the first position of the page that holds `position`.
fn page_start(slot: u32, position: u32) -> u32 {
  return PAGE * row_table[params.tables_offset + slot * params.tables_stride + position / PAGE];
}
