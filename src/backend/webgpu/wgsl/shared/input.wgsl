// The matrix `$T`, stored as f32 or as packed f16, read four columns at a time. An aligned one is read only below
// `end`; a ragged one gives zeros from `end` on.

#if $T_aligned
#if $T_half
var<storage, read> $T: array<vec2u>;
#else
var<storage, read> $T: array<vec4f>;
#end

fn $T_load(row: u32, col: u32, end: u32) -> vec4f {
  let stored = $T[params.$T_offset / 4 + row * (params.$T_stride / 4) + col / 4];
#if $T_half
  return vec4f(unpack2x16float(stored.x), unpack2x16float(stored.y));
#else
  return stored;
#end
}
#else
var<storage, read> $T: array<u32>;

fn $T_load(row: u32, col: u32, end: u32) -> vec4f {
  var quad = vec4f();
  for (var i = 0u; i < 4 && col + i < end; i++) {
    let at = params.$T_offset + row * params.$T_stride + col + i;
#if $T_half
    quad[i] = unpack2x16float($T[at / 2])[at % 2];
#else
    quad[i] = bitcast<f32>($T[at]);
#end
  }
  return quad;
}
#end
