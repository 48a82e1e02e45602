// Turns colours from -1 to 1 into the bytes of opaque pixels.

#include input x

var<storage, read_write> rgba: array<u32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let pixel = flat_index(group) * THREADS + thread;
  if pixel >= params.pixels { return; }
  let bytes = vec3u(round(saturate(x_load(pixel, 0, 3).rgb / 2 + 0.5) * 255));
  rgba[params.rgba_offset + pixel] = bytes.r | (bytes.g << 8) | (bytes.b << 16) | 0xff000000;
}
