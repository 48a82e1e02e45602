// Attention for rows that share no keys. A workgroup takes one row, up to four heads that share their keys, one in each
// component of a vector, and every `params.splits`-th tile of the keys. With SPLIT it leaves its unnormalised sums, its
// highest score and its mass to `attention_merge.wgsl`. Its time is spent waiting for memory, so loads go out LOADS at
// once.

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

// The row of `keys` for a place in a tile, whose two pages start at `pages`.
fn stored_at(pages: vec2u, place: u32) -> u32 {
  return select(pages.x, pages.y, place >= PAGE) + place % PAGE;
}

// Where the two pages of a slot's tile at `first_key` start. The second is read only if the tile has keys in it.
fn locate(slot: u32, first_key: u32) -> vec2u {
  return vec2u(run_start(slot, first_key), run_start(slot, first_key + PAGE));
}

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
  let quad = thread % QUADS;
  let sharer = thread / QUADS;

  // Every thread loads queries, so that no branch keeps those loads from overlapping the ones of the row and its pages.
  var heads = mat4x4f();
#for h in BUNDLE
  heads[$h] = queries_quad(row, first_head + $h, quad * 4) * params.scale;
#end
  let slot = slot_of(row);
  let range = key_range(row);
  let start = first_tile(range) + group.y * THREADS;
  var next_pages = locate(slot, start);
  if thread < QUADS { query_dims[thread] = transpose(heads); }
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
  for (var first_key = start; first_key < range.y; first_key += params.splits * THREADS) {
    // Places past the last key repeat it, and get no weight.
    let last = range.y - 1 - first_key;
    let pages = next_pages;
    next_pages = locate(slot, first_key + params.splits * THREADS);
    var scores = vec4f();
    for (var first = 0u; first < QUADS; first += LOADS) {
#for n in LOADS
      let key$n = keys_quad(stored_at(pages, min(thread, last)), kv_head, (first + $n) * 4);
#end
#for n in LOADS
      scores += query_dims[first + $n] * key$n;
#end
    }
    scores = select(vec4f(2 * HIDDEN), scores, thread <= last && first_key + thread >= range.x);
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
      let value$n = values_quad(stored_at(pages, min(at$n, last)), kv_head, quad * 4);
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
    store_partial(row, first_head + h, group.y, dim, sum, highest[h], mass[h]);
#else
    result_store4(row, (first_head + h) * HEAD_DIM + dim, (first_head + h + 1) * HEAD_DIM, sum / max(mass[h], 1e-30));
#end
  }
}
