// A matmul with no barrier, for software adapters: a thread makes 4 * QUADS outputs of ROWS rows.

#include weights
#include input x
#if NORM
#include input gain
#end
#include epilogue

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  let across = (pair_count() + 2 * QUADS - 1) / (2 * QUADS);
  let first_pair = index % across * 2 * QUADS;
  let first_row = index / across * ROWS;
  if first_row >= params.rows { return; }
#for q in QUADS
  let rows$q = vec4u(pair_rows(first_pair + 2 * $q), pair_rows(first_pair + 2 * $q + 1));
#for i in ROWS
  var sums$i_$q = vec4f();
#end
#end
#for i in ROWS
  var squares$i = vec4f();
#end

  for (var col = 0u; col < COLS; col += 8) {
#for i in ROWS
    var low$i = x_load(min(first_row + $i, params.rows - 1), col, COLS);
    var high$i = x_load(min(first_row + $i, params.rows - 1), col + 4, COLS);
#if NORM
    squares$i += low$i * low$i + high$i * high$i;
    low$i *= gain_load(0, col, COLS);
    high$i *= gain_load(0, col + 4, COLS);
#end
#end
#for q in QUADS
#for r in 4
    let octet$q_$r = load_octet(rows$q[$r], col);
#for i in ROWS
    sums$i_$q[$r] = add_product(sums$i_$q[$r], octet$q_$r, low$i, high$i);
#end
#end
#end
  }

  var sums: array<vec4f, ROWS * QUADS>;
#for i in ROWS
#for q in QUADS
#if NORM
  sums$i_$q *= inverseSqrt(dot(squares$i, vec4f(1)) / f32(COLS) + params.eps);
#end
  sums[$i * QUADS + $q] = sums$i_$q;
#end
#end
  // A loop, since these adapters compile each copy of the epilogue slowly.
  for (var i = 0u; i < ROWS * QUADS * 2; i++) {
    let quad = sums[i / 2];
    finish_pair(first_row + i / (2 * QUADS), first_pair + i % (2 * QUADS), select(quad.xy, quad.zw, i % 2 == 1));
  }
}
