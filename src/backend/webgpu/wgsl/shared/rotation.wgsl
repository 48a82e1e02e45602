// RoPE on a pair of columns of a joint query, key and value projection. It needs `head_pairs.wgsl`, and with PAGED
// `pages.wgsl`.

#if ROTATES
// The cosine and the sine of each pair, for each position.
#include vector angles
#end

fn rotated_pair(row: u32, pair: u32, unrotated: vec2f) -> vec2f {
#if PAGED
  let position = row_at(row).position;
  let angles_row = row_at(row).angles;
#else
  let position = row;
  let angles_row = row;
#end
  var result = unrotated;
#if ROTATES
  if rotates(pair) {
    let at = angles_row * ROTARY_DIM + 2 * pair % HEAD_DIM;
    // An explicit fma, since a compiler could fuse either product, and choose otherwise in another kernel.
    result = fma(vec2f(angles_at(at)), unrotated, angles_at(at + 1) * vec2f(-unrotated.y, unrotated.x));
  }
#end
#if SCALES_QUERIES
  let periods = position / params.scaling_period;
  if 2 * pair < QUERY_COLS && periods > 0 { result *= fma(params.scaling_rate, log(f32(1 + periods)), 1); }
#end
  return result;
}

// The row of `keys` and `values` that takes this row's.
fn stored_row(row: u32) -> u32 {
#if PAGED
  let own = row_at(row);
  return page_start(own.slot, own.position) + own.position % PAGE;
#else
  return row;
#end
}
