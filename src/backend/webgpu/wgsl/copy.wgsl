// Copies or adds a matrix, scaled and activated.

#include activation
#include input x
#include output result

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  let quads = (params.cols + 3) / 4;
  let row = index / quads;
  let col = index % quads * 4;
  if row >= params.rows { return; }
  let found = x_load(row, col, params.cols);
  let activated = vec4f(activate(found.x), activate(found.y), activate(found.z), activate(found.w));
  result_store4(row, col, params.cols, activated * params.scale);
}
