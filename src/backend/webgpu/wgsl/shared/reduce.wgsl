// Sums and maxima over a one-dimensional workgroup of THREADS, a power of two. Every thread gets the result.

fn combine(a: vec4f, b: vec4f, is_max: bool) -> vec4f {
  return select(a + b, max(a, b), is_max);
}

#if ONE_THREAD
fn reduce(value: vec4f, thread: u32, is_max: bool) -> vec4f {
  return value;
}
#elif SUBGROUPS
enable subgroups;

var<workgroup> partial_results: array<vec4f, MAX_SUBGROUPS>;
var<private> subgroup_width: u32;
// WGSL does not say which threads share a subgroup, so these are not worked out from the thread's index.
var<private> subgroup_index: u32;
var<private> subgroup_lane: u32;

fn reduce(value: vec4f, thread: u32, is_max: bool) -> vec4f {
  var result = select(subgroupAdd(value), subgroupMax(value), is_max);
#if !ONE_SUBGROUP
  let width = select(subgroup_width, MIN_WIDTH, FIXED_WIDTH);
  if subgroup_lane == 0 { partial_results[subgroup_index] = result; }
  workgroupBarrier();
  result = partial_results[0];
  for (var i = 1u; i < MAX_SUBGROUPS && i * width < THREADS; i++) {
    result = combine(result, partial_results[i], is_max);
  }
  workgroupBarrier();
#end
  return result;
}
#else
var<workgroup> partial_results: array<vec4f, THREADS>;

// Eight values a round, to spend few barriers.
fn reduce(value: vec4f, thread: u32, is_max: bool) -> vec4f {
  var result = value;
  partial_results[thread] = result;
  workgroupBarrier();
  for (var left = THREADS; left > 1; left /= 8) {
    let next = max(left / 8, 1);
    if thread < next {
      for (var i = 1u; i < 8 && i * next < left; i++) {
        result = combine(result, partial_results[thread + i * next], is_max);
      }
      partial_results[thread] = result;
    }
    workgroupBarrier();
  }
  result = partial_results[0];
  workgroupBarrier();
  return result;
}
#end

// The built-in values of a kernel that reduces. It calls `enter` first, and gets its thread's index.
struct Invocation {
  @builtin(local_invocation_index) thread: u32,
#if SUBGROUPS
  @builtin(subgroup_size) width: u32,
  @builtin(subgroup_id) subgroup: u32,
  @builtin(subgroup_invocation_id) lane: u32,
#end
}

fn enter(invocation: Invocation) -> u32 {
#if SUBGROUPS
  subgroup_width = invocation.width;
  subgroup_index = invocation.subgroup;
  subgroup_lane = invocation.lane;
#end
  return invocation.thread;
}

fn workgroup_sum(value: vec4f, thread: u32) -> vec4f {
  return reduce(value, thread, false);
}

fn workgroup_max(value: vec4f, thread: u32) -> vec4f {
  return reduce(value, thread, true);
}

fn total(value: vec4f, thread: u32) -> f32 {
  return workgroup_sum(vec4f(dot(value, vec4f(1)), 0, 0, 0), thread).x;
}
