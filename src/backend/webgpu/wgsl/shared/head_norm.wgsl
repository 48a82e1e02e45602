// Reads pairs of the input `$T`, a joint query, key and value projection, after an RMS norm of each query and key head
// with HEAD_NORM, and of each value head with VALUE_NORM. It needs `head_pairs.wgsl`.

#if HEAD_NORM
// The gains of a query head, then those of a key head.
#include vector gain
#end

// A thread sums the whole head by itself. That takes no barrier, and has one order in every kernel. It
// waits for memory once for each NORM_LOADS quads.
fn head_scale(row: u32, head: u32) -> f32 {
#if HEAD_NORM
  var squares = vec4f();
  for (var dim = 0u; dim < HEAD_DIM; dim += 4 * NORM_LOADS) {
#for n in NORM_LOADS
    let quad$n = $T_load(row, head * HEAD_DIM + dim + 4 * $n, (head + 1) * HEAD_DIM);
#end
#for n in NORM_LOADS
    squares = fma(quad$n, quad$n, squares);
#end
  }
  let scale = inverseSqrt(fma((squares.x + squares.y) + (squares.z + squares.w), 1 / f32(HEAD_DIM), params.eps));
  return select(1, scale, VALUE_NORM || head < HEADS + KV_HEADS);
#else
  return 1;
#end
}

fn joint_at(row: u32, col: u32) -> f32 {
  return $T_load(row, col & ~3u, col + 1)[col % 4];
}

// Its head's scale comes last, so that these loads need not wait for it.
fn pair_with_gains(row: u32, pair: u32) -> vec2f {
  let cols = head_pair(pair);
  var factors = vec2f(1);
#if HEAD_NORM
  if cols.x < QUERY_COLS + KEY_COLS {
    let at = cols % HEAD_DIM + select(0, HEAD_DIM, cols.x >= QUERY_COLS);
    factors = vec2f(gain_at(at.x), gain_at(at.y));
  }
#end
  return vec2f(joint_at(row, cols.x), joint_at(row, cols.y)) * factors;
}
