// Normalises and rotates the heads of a joint projection, and deals them to queries, keys and values. LANES threads
// take one head of one row.

#include input x
#include head_pairs
#include head_norm x
#include heads

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * (THREADS / LANES) + thread / LANES;
  let row = index / (HEADS + 2 * KV_HEADS);
  let head = index % (HEADS + 2 * KV_HEADS);
  if row >= params.rows { return; }
  let scale = head_scale(row, head);
  for (var i = thread % LANES; i < HEAD_DIM / 2; i += LANES) {
    let pair = head * (HEAD_DIM / 2) + i;
    store_head_pair(row, pair, pair_with_gains(row, pair), scale);
  }
}
