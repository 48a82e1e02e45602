// What the attention kernels share: their operands, and which keys a query sees. Scores are kept in units of log 2,
// which `params.scale` includes.

#include input queries
#include input keys
#include input values
#if CURSOR
#include cursor
var<storage, read> cursor: Cursor;
#elif RANGES
var<storage, read> ranges: array<u32>;
#end

const HIDDEN = -1e30f;
const GROUP = HEADS / KV_HEADS;

// The first key that a row sees, and one past its last. Neither falls from one row to the next.
fn key_range(any_row: u32) -> vec2u {
  let row = min(any_row, params.rows - 1);
#if RANGES
  let at = params.ranges_offset + 2 * row;
  return min(vec2u(ranges[at], ranges[at + 1]), vec2u(params.key_rows));
#elif CAUSAL
#if CURSOR
  // The rows end at the last token. Those past it are padding, and see what it sees.
  let end = cursor.position + cursor.count - (max(min(cursor.count, params.rows), row + 1) - (row + 1));
#else
  let end = params.key_rows - params.rows + row + 1;
#end
  return vec2u(end - min(end, params.window), end);
#else
  return vec2u(0, params.key_rows);
#end
}

#for T in queries keys values
fn $T_quad(row: u32, head: u32, dim: u32) -> vec4f {
  return $T_load(row, head * HEAD_DIM + dim, (head + 1) * HEAD_DIM);
}
#end
