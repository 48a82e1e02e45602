// Attention for one query row. A workgroup takes up to four heads that share their keys, one in each component of a
// vector, and every `params.splits`-th tile of the keys. With SPLIT it leaves its unnormalised sums, its highest
// score and its mass to `attention_merge.wgsl`. Its time is spent waiting for memory, so loads go out LOADS at once.

#include reduce
#include attention
#include output result

const QUADS = (HEAD_DIM + 3) / 4;
// How many threads share the keys of a tile for one quad of the output.
const SHARERS = THREADS / QUADS;

// For each dimension, that of each head.
var<workgroup> query_dims: array<mat4x4f, QUADS>;
var<workgroup> weights: array<vec4f, THREADS>;
var<workgroup> shares: array<vec4f, BUNDLE * THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, invocation: Invocation) {
  let thread = enter(invocation);
  let first_head = group.x * BUNDLE;
  let kv_head = first_head / GROUP;
  let range = key_range(0);
  let quad = thread % QUADS;
  let sharer = thread / QUADS;

  if thread < QUADS {
    var heads = mat4x4f();
#for h in BUNDLE
    heads[$h] = queries_quad(0, first_head + $h, thread * 4) * params.scale;
#end
    query_dims[thread] = transpose(heads);
  }
  workgroupBarrier();

  var highest = vec4f(HIDDEN);
  var mass = vec4f();
  var sums = mat4x4f();
  for (var first_key = range.x + group.y * THREADS; first_key < range.y; first_key += params.splits * THREADS) {
    var scores = vec4f();
    for (var first = 0u; first < QUADS; first += LOADS) {
#for n in LOADS
      let key$n = keys_quad(min(first_key + thread, range.y - 1), kv_head, (first + $n) * 4);
#end
#for n in LOADS
      scores += query_dims[first + $n] * key$n;
#end
    }
    scores = select(vec4f(2 * HIDDEN), scores, first_key + thread < range.y);
    let before = highest;
    highest = max(highest, workgroup_max(scores, thread));
    let fade = exp2(before - highest);
    let weight = exp2(scores - highest);
    mass = mass * fade + weight;
    weights[thread] = weight;
    workgroupBarrier();
#for h in BUNDLE
    sums[$h] *= fade[$h];
#end
    for (var first = 0u; first < THREADS; first += LOADS * SHARERS) {
#for n in LOADS
      let at$n = first + $n * SHARERS + sharer;
      let value$n = values_quad(min(first_key + at$n, range.y - 1), kv_head, quad * 4);
#end
#for n in LOADS
      let share$n = select(vec4f(), weights[at$n % THREADS], at$n < THREADS);
#for h in BUNDLE
      sums[$h] = fma(vec4f(share$n[$h]), value$n, sums[$h]);
#end
#end
    }
    workgroupBarrier();
  }

#for h in BUNDLE
  shares[$h * THREADS + thread] = sums[$h];
#end
  mass = workgroup_sum(mass, thread);
  workgroupBarrier();
  for (var task = thread; task < BUNDLE * QUADS; task += THREADS) {
    let h = task / QUADS;
    let dim = task % QUADS * 4;
    var sum = vec4f();
    for (var i = 0u; i < SHARERS; i++) { sum += shares[h * THREADS + i * QUADS + task % QUADS]; }
#if SPLIT
    let row = (first_head + h) * params.splits + group.y;
    result_store4(row, dim, HEAD_DIM, sum);
    if dim == 0 { result_store2(row, HEAD_DIM, vec2f(highest[h], mass[h])); }
#else
    result_store4(0, (first_head + h) * HEAD_DIM + dim, (first_head + h + 1) * HEAD_DIM, sum / max(mass[h], 1e-30));
#end
  }
}
