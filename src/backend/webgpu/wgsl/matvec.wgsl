// One input row times a weight matrix. A workgroup reads four weight rows together, OCTETS octets of each a thread.
// With NORM the input is RMS-normalised: its squares are summed on the way, and the products are scaled after.

#include reduce
#include weights
#include input x
#if NORM
#include input gain
#end
#include epilogue

const RUN = 8 * OCTETS;
const STRIDE = THREADS * RUN;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, invocation: Invocation) {
  let thread = enter(invocation);
  let first_pair = 2 * flat_index(group);
  let rows = vec4u(pair_rows(first_pair), pair_rows(first_pair + 1));
  var sums = vec4f();
  var squares = vec4f();

  for (var step = 0u; step < (COLS + STRIDE - 1) / STRIDE; step++) {
    // Threads past the end repeat the first columns with zero inputs: a branch would keep loads from overlapping.
    let run = step * THREADS + thread;
    let inside = COLS % STRIDE == 0 || run * RUN < COLS;
#for n in OCTETS
    let col$n = select(0, run, inside) * RUN + 8 * $n;
    var low$n = select(vec4f(), x_load(0, col$n, COLS), inside);
    var high$n = select(vec4f(), x_load(0, col$n + 4, COLS), inside);
#if NORM
    squares += low$n * low$n + high$n * high$n;
    low$n *= gain_load(0, col$n, COLS);
    high$n *= gain_load(0, col$n + 4, COLS);
#end
#end
#for r in 4
#if PACKED
    let pair$r = load_pair(rows[$r], select(0, run, inside));
    sums[$r] = add_product(add_product(sums[$r], octet_of(pair$r, 0), low0, high0), octet_of(pair$r, 1), low1, high1);
#else
    sums[$r] = add_product(sums[$r], load_octet(rows[$r], col0), low0, high0);
#end
#end
  }

  sums = workgroup_sum(sums, thread);
#if NORM
  sums *= inverseSqrt(total(squares, thread) / f32(COLS) + params.eps);
#end
  if thread < 2 { finish_pair(0, first_pair + thread, select(sums.xy, sums.zw, thread == 1)); }
}
