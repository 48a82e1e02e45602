// Converts one operand of `matmul_subgroup.wgsl` to f16, in tiles of 16 x 16. A workgroup takes a row, and divides
// it by the power of two that puts its largest magnitude just below 2^15, so that no finite input overflows.

#include reduce
#if WEIGHTS
#include weights

fn fetch(row: u32, col: u32) -> mat2x4f {
  return expand(load_octet(row, col));
}
#else
#include input x

fn fetch(row: u32, col: u32) -> mat2x4f {
  return mat2x4f(x_load(row, col, COLS), x_load(row, col + 4, COLS));
}
#end

var<storage, read_write> tiles: array<vec4u>;
var<storage, read_write> divisors: array<f32>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, invocation: Invocation) {
  let thread = enter(invocation);
  let row = flat_index(group);
  if row >= params.rows { return; }

  var magnitudes = vec4f();
  for (var col = thread * 8; col < COLS; col += THREADS * 8) {
    let found = fetch(row, col);
    magnitudes = max(magnitudes, max(abs(found[0]), abs(found[1])));
  }
  let largest = max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w));
  let exponent = clamp(bitcast<u32>(workgroup_max(vec4f(largest), thread).x) >> 23, 15, 254);
  if thread == 0 { divisors[params.first_divisor + row] = bitcast<f32>((exponent - 14) << 23); }
  let factor = bitcast<f32>((268 - exponent) << 23);

  for (var col = thread * 8; col < STEPS * 16; col += THREADS * 8) {
    var scaled = mat2x4f();
    if col < COLS { scaled = fetch(row, col) * factor; }
    tiles[(row / 16 * STEPS + col / 16) * 32 + row % 16 * 2 + col / 8 % 2] = vec4u(
      pack2x16float(scaled[0].xy), pack2x16float(scaled[0].zw), pack2x16float(scaled[1].xy), pack2x16float(scaled[1].zw),
    );
  }
}
