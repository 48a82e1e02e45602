// Looks rows up in one part of a table. With CONSECUTIVE, row i takes the first id plus i.

#include weights
#include output result

var<storage, read> ids: array<u32>;

const OCTETS = (COLS + 7) / 8;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  let row = index / OCTETS;
  let col = index % OCTETS * 8;
  if row >= params.rows { return; }
  let id = select(ids[params.ids_offset + row], ids[params.ids_offset] + row, CONSECUTIVE);
  if id < params.first || id - params.first >= params.weight_rows { return; }
  let found = expand(load_octet(id - params.first, col));
  result_store4(row, col, COLS, found[0] * params.scale);
  result_store4(row, col + 4, COLS, found[1] * params.scale);
}
