// `read_block` for floats: tries several scales, and keeps the one that leaves the least squared error.

const MIDDLE = f32(1u << (BITS - 1));
// The weight of largest magnitude is mapped near the lowest integer, which has no positive counterpart. Trials move it
// inwards from just beyond that integer. With more bits they lie further apart, to reach distinct bf16 scales.
const TRIALS = 16;
const FURTHEST = MIDDLE + 0.875;
const TRIAL_STEP = f32(1u << (BITS / 2)) / 32;
// A block below this is zero, and its scale would be subnormal.
const MIN_MAGNITUDE = 1e-35;

fn source_quad(quad: u32) -> vec4f {
#if F32
  let at = params.offset / 4 + 4 * quad;
  return bitcast<vec4f>(vec4u(source[at], source[at + 1], source[at + 2], source[at + 3]));
#else
  let at = params.offset / 4 + 2 * quad;
  let words = vec2u(source[at], source[at + 1]);
#if F16
  return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
#else
  return bitcast<vec4f>(vec4u(words.x << 16, words.x & 0xffff0000, words.y << 16, words.y & 0xffff0000));
#end
#end
}

fn nearest_bf16(value: f32) -> f32 {
  return bitcast<f32>((bitcast<u32>(value) + 0x8000) & 0xffff0000);
}

fn nearest_integers(steps: vec4f) -> vec4f {
  return clamp(round(steps), vec4f(-MIDDLE), vec4f(MIDDLE - 1));
}

fn read_block(index: u32) -> Block {
  var least = vec4f();
  var most = vec4f();
#for i in 8
  let values$i = source_quad(8 * index + $i);
  least = min(least, values$i);
  most = max(most, values$i);
#end
  let lowest = min(min(least.x, least.y), min(least.z, least.w));
  let highest = max(max(most.x, most.y), max(most.z, most.w));
  let extreme = select(lowest, highest, highest > -lowest);
  if abs(extreme) < MIN_MAGNITUDE { return Block(); }

  var best_scale = 1.0;
  var best_error = 1e30;
  for (var trial = 0; trial < TRIALS; trial++) {
    let scale = nearest_bf16(-extreme / (FURTHEST - TRIAL_STEP * f32(trial)));
    let inverse = 1 / scale;
    var squares = vec4f();
#for i in 8
    let miss$i = values$i * inverse - nearest_integers(values$i * inverse);
    squares += miss$i * miss$i;
#end
    // Relative to the extreme weight, so that it neither overflows nor vanishes.
    let reach = extreme * inverse;
    let error = dot(squares, vec4f(1)) / (reach * reach);
    if error < best_error {
      best_error = error;
      best_scale = scale;
    }
  }

  var block = Block();
  block.scales = bitcast<u32>(best_scale) >> 16;
#for i in 8
  block.quads[$i] = dot(vec4u(nearest_integers(values$i / best_scale) + MIDDLE), vec4u(1, 1 << 8, 1 << 16, 1 << 24));
#end
  return block;
}
