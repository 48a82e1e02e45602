// Deals the columns of a joint query, key and value projection to their three matrices, two at a time, and rotates
// queries and keys on the way. With SIDE_BY_SIDE, the two columns that rotate together are stored as neighbours. That
// reorders a head alike in queries and keys, so no score changes, and lets one thread fill a whole word of an f16
// cache. It needs `head_pairs.wgsl`.

#include output queries
#if KEYS
#include output keys
#include output values
#end
#if PAGED
#include pages
#end
#include rotation

fn store_head_pair(row: u32, pair: u32, unrotated: vec2f, scale: f32) {
  let col = 2 * pair;
  let stored_at = stored_row(row);
#if PAGED
  if row_at(row).is_padding && col >= QUERY_COLS { return; }
#end
  let result = rotated_pair(row, pair, unrotated) * scale;
#if KEYS
  if col < QUERY_COLS {
    queries_store2(row, col, result);
  } else if col < QUERY_COLS + KEY_COLS {
    keys_store2(stored_at, col - QUERY_COLS, result);
  } else {
    values_store2(stored_at, col - QUERY_COLS - KEY_COLS, result);
  }
#elif SIDE_BY_SIDE
  queries_store2(row, col, result);
#else
  queries_store(row, head_pair(pair).x, result.x);
  queries_store(row, head_pair(pair).y, result.y);
#end
}
