// Which token of which sequence each row is, as `row_table.rs` describes it.

var<storage, read> row_table: array<u32>;

struct Row {
  slot: u32,
  position: u32,
  token: u32,
  angles: u32,
  step: u32,
  is_padding: bool,
  is_masked: bool,
}

const FED = 0xffffffffu;

fn row_at(index: u32) -> Row {
  let at = params.row_table_offset + index * params.row_table_stride;
  let flags = row_table[at + 5];
  return Row(
    row_table[at], row_table[at + 1], row_table[at + 2], row_table[at + 3], row_table[at + 4],
    (flags & 1) != 0, (flags & 2) != 0,
  );
}
