// Adds up the splits of a matmul and runs its epilogue. With DIVIDED the sums come from `matmul_subgroup.wgsl`: one
// for each weight row, of operands whose rows were divided. Otherwise they come in pairs.

#include epilogue

var<storage, read> partials: array<f32>;
#if DIVIDED
// Those of the inputs' rows, then those of the weight's.
var<storage, read> divisors: array<f32>;
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  let row = index / pair_count();
  let pair = index % pair_count();
  if row >= params.rows { return; }
  let cols = select(2 * pair + vec2u(0, 1), pair_rows(pair), DIVIDED);
  var sums = vec2f();
  for (var split = 0u; split < params.splits; split++) {
    let at = split * params.split_stride + row * params.row_stride + cols;
    sums += vec2f(partials[at.x], partials[at.y]);
  }
#if DIVIDED
  sums *= divisors[row] * vec2f(divisors[params.rows + cols.x], divisors[params.rows + cols.y]);
#end
  finish_pair(row, pair, sums);
}
