// Attention for rows that share no keys. A workgroup takes one row, up to four heads that share their keys, one in each
// component of a vector, and every `params.splits`-th page of the keys. With SPLIT it leaves its unnormalised sums, its
// highest score and its mass to `attention_merge.wgsl`. Its time is spent waiting for memory, so all of a page's keys
// and values are asked for at once.

#include reduce
#include attention
#include output result

const QUADS = (HEAD_DIM + 3) / 4;
// How many threads share a key's quads for its score, and how many a page's values for one quad of the output.
const PARTS = THREADS / PAGE;
const SHARERS = min(THREADS / QUADS, PAGE);

var<workgroup> query_quads: array<vec4f, BUNDLE * QUADS>;
var<workgroup> weights: array<vec4f, PAGE>;
// The parts of the scores, and in the end the shares of each head's sums.
var<workgroup> shares: array<vec4f, BUNDLE * THREADS>;

#if JOINT
#include own_heads
#end

#if SPLIT
fn store_partial(row: u32, head: u32, split: u32, dim: u32, sum: vec4f, highest: f32, mass: f32) {
  let partial = (row * HEADS + head) * params.splits + split;
  result_store4(partial, dim, HEAD_DIM, sum);
  if dim == 0 { result_store2(partial, HEAD_DIM, vec2f(highest, mass)); }
}
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, invocation: Invocation) {
  let thread = enter(invocation);
  let first_head = group.x * BUNDLE;
  let kv_head = first_head / GROUP;
  let row = group.z;
  let key = thread / PARTS;
  let quad = thread % QUADS;
  let sharer = thread / QUADS;

#if !JOINT
  // Every thread loads queries, so that no branch keeps those loads from overlapping the ones of the row and its pages.
#for h in BUNDLE
  let query$h = queries_quad(row, first_head + $h, quad * 4) * params.scale;
#end
#end
  let slot = slot_of(row);
  let range = key_range(row);
  let start = first_tile(range) + group.y * PAGE;
  var next_page = run_start(slot, start);
#if JOINT
  prepare_heads(first_head, (range.y - 1 - first_tile(range)) / PAGE % params.splits == group.y, thread);
  storageBarrier();
#else
  if thread < QUADS {
#for h in BUNDLE
    query_quads[$h * QUADS + thread] = query$h;
#end
  }
#end
#if SPLIT
  if start >= range.y {
    for (var task = thread; task < BUNDLE * QUADS; task += THREADS) {
      store_partial(row, first_head + task / QUADS, group.y, task % QUADS * 4, vec4f(), HIDDEN, 0);
    }
    return;
  }
#end
  workgroupBarrier();

  var highest = vec4f(HIDDEN);
  var mass = vec4f();
  var sums = mat4x4f();
  for (var first_key = start; first_key < range.y; first_key += params.splits * PAGE) {
    // Places past the last key repeat it, and get no weight.
    let last = min(range.y - first_key, PAGE) - 1;
    let page = next_page;
    next_page = run_start(slot, first_key + params.splits * PAGE);
#for n in KEY_LOADS
    let quad$n = $n * PARTS + thread % PARTS;
    let key$n = keys_quad(page + min(key, last), kv_head, min(quad$n, QUADS - 1) * 4);
#end
#for n in VALUE_LOADS
    let at$n = $n * SHARERS + sharer;
    let value$n = values_quad(page + min(at$n, last), kv_head, quad * 4);
#end
    var products = mat4x4f();
#for n in KEY_LOADS
    if QUADS % PARTS == 0 || quad$n < QUADS {
#for h in BUNDLE
      products[$h] = fma(query_quads[$h * QUADS + quad$n], key$n, products[$h]);
#end
    }
#end
    shares[thread] = vec4f(1) * products;
    workgroupBarrier();
    var scores = vec4f();
    for (var i = 0u; i < PARTS; i++) { scores += shares[key * PARTS + i]; }
#if MASKED
#for h in BUNDLE
    scores[$h] += masking(row, first_head + $h, first_key + key);
#end
#end
    scores = select(vec4f(2 * HIDDEN), scores, key <= last && first_key + key >= range.x);
    let before = highest;
    highest = max(highest, workgroup_max(scores, thread));
    let fade = exp2(before - highest);
    let weight = select(vec4f(), exp2(scores - highest), thread % PARTS == 0);
    mass = mass * fade + weight;
    if thread % PARTS == 0 { weights[key] = weight; }
    workgroupBarrier();
#for h in BUNDLE
    sums[$h] *= fade[$h];
#end
#for n in VALUE_LOADS
    let share$n = select(vec4f(), weights[at$n % PAGE], at$n < PAGE);
#for h in BUNDLE
    sums[$h] = fma(vec4f(share$n[$h]), value$n, sums[$h]);
#end
#end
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
    store_partial(row, first_head + h, group.y, dim, sum, highest[h], mass[h]);
#else
    result_store4(row, (first_head + h) * HEAD_DIM + dim, (first_head + h + 1) * HEAD_DIM, sum / max(mass[h], 1e-30));
#end
  }
}
