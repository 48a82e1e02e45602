// The softmax of each row. A workgroup takes a row.

#include reduce
#include input x
#include output result

const LOWEST = -3.4e38;

fn inside(col: u32) -> vec4<bool> {
  return col + vec4u(0, 1, 2, 3) < vec4u(params.cols);
}

// A masked score is minus infinity, whose exponential WGSL leaves undefined.
fn weights(row: u32, col: u32, peak: f32) -> vec4f {
  let below = x_load(row, col, params.cols) - peak;
  return select(exp(below), vec4f(), (below < vec4f(-100)) | !inside(col));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, invocation: Invocation) {
  let thread = enter(invocation);
  let row = flat_index(group);
  if row >= params.rows { return; }

  var peaks = vec4f(LOWEST);
  for (var col = thread * 4; col < params.cols; col += THREADS * 4) {
    peaks = max(peaks, select(vec4f(LOWEST), x_load(row, col, params.cols), inside(col)));
  }
  peaks = workgroup_max(peaks, thread);
  let peak = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));

  var sums = vec4f();
  for (var col = thread * 4; col < params.cols; col += THREADS * 4) { sums += weights(row, col, peak); }
  let sum = total(sums, thread);

  for (var col = thread * 4; col < params.cols; col += THREADS * 4) {
    result_store4(row, col, params.cols, weights(row, col, peak) / sum);
  }
}
