// Gathers the patches of a convolution from the band `x`, which holds the rows from `params.top` to `params.bottom`.
// A thread takes four channels of one tap of one pixel. Padding belongs to the band beside it.

#include activation
#include input x
#if NORM
#include input norm
#end
#if WHOLE
var<storage, read_write> result: array<vec4f>;
#else
#include output result
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  let channels = params.channels;
  let quads = (channels + 3) / 4;
  let channel = index % quads * 4;
  let tap = index / quads % (SIDE * SIDE);
  let row = index / quads / (SIDE * SIDE);
  if row >= params.pixels { return; }

  let pixel = params.first + row;
  let corner = vec2u(pixel % params.output_width, pixel / params.output_width) * params.stride;
  let wanted = (vec2i(corner + vec2u(tap % SIDE, tap / SIDE)) - i32(params.padding)) >> vec2u(params.doublings);
  let source = vec2u(clamp(wanted, vec2i(), vec2i(vec2u(params.width, params.height)) - 1));
  if source.y < params.top || source.y >= params.bottom { return; }

  var found = x_load((source.y - params.top) * params.width + source.x, channel, channels);
#if NORM
  found = (found - norm_load(0, channel, channels)) * norm_load(1, channel, channels) + norm_load(2, channel, channels);
#end
  let activated = vec4f(activate(found.x), activate(found.y), activate(found.z), activate(found.w));
  let value = select(vec4f(), activated, all(vec2i(source) == wanted));
#if WHOLE
  result[params.result_offset / 4 + index] = value;
#else
  result_store4(row, tap * channels + channel, (tap + 1) * channels, value);
#end
}
