// The sum or, with MULTIPLY, the product of two matrices. The second repeats down the rows of the first.

#include input x
#include input y
#include output result

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  let quads = (params.cols + 3) / 4;
  let row = index / quads;
  let col = index % quads * 4;
  if row >= params.rows { return; }
  let a = x_load(row, col, params.cols);
  let b = y_load(row % params.y_rows, col, params.cols);
  result_store4(row, col, params.cols, select(a + b, a * b, MULTIPLY));
}
