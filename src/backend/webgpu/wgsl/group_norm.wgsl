// Joins what `group_moments.wgsl` found into the mean, the scale and the shift of each channel. A workgroup takes one
// group of `params.members` channels.

#include reduce
#include vector moments
#include vector gain
#include vector shift
#include output result

// The mean, the sum of squares and the pixels of one slab in one channel of the group.
fn moments_of(first_channel: u32, item: u32) -> vec3f {
  let row = item / params.members * params.moments_stride;
  let at = row + first_channel + item % params.members;
  return vec3f(moments_at(at), moments_at(at + params.channels), moments_at(row + 2 * params.channels));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, invocation: Invocation) {
  let thread = enter(invocation);
  let first = group.x * params.members;
  let items = params.slabs * params.members;

  let pivot = moments_of(first, 0).x;
  var sum = vec4f();
  for (var item = thread; item < items; item += THREADS) {
    let found = moments_of(first, item);
    sum.x += (found.x - pivot) * found.z;
  }
  let mean = pivot + total(sum, thread) / params.count;

  var squares = vec4f();
  for (var item = thread; item < items; item += THREADS) {
    let found = moments_of(first, item);
    squares.x += found.y + (found.x - mean) * (found.x - mean) * found.z;
  }
  let scale = inverseSqrt(total(squares, thread) / params.count + params.eps);

  for (var channel = first + thread; channel < first + params.members; channel += THREADS) {
    result_store(0, channel, mean);
    result_store(1, channel, scale * gain_at(channel));
    result_store(2, channel, shift_at(channel));
  }
}
