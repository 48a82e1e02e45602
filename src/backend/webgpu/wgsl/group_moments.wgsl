// A thread takes one channel of a slab of pixels. A row of the result holds the slab's mean in each channel, then the
// sums of squares around those means, then the number of its pixels.

#include vector x
#include output result

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  let slab = index / params.channels;
  let channel = index % params.channels;
  if slab * SLAB >= params.pixels { return; }
  let count = min(SLAB, params.pixels - slab * SLAB);
  let start = slab * SLAB * params.x_stride + channel;

  // Sums around one of the values do not cancel, however far those are from zero.
  let pivot = x_at(start);
  var sum = 0.0;
  var squares = 0.0;
  for (var i = 1u; i < count; i++) {
    let offset = x_at(start + i * params.x_stride) - pivot;
    sum += offset;
    squares += offset * offset;
  }
  let mean = sum / f32(count);
  result_store(slab, channel, pivot + mean);
  result_store(slab, params.channels + channel, max(squares - sum * mean, 0));
  if channel == 0 { result_store(slab, 2 * params.channels, f32(count)); }
}
