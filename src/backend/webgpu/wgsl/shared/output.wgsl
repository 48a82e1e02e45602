// The matrix `$T`, written as f32 or, two columns at a time, as packed f16.

fn $T_index(row: u32, col: u32) -> u32 {
  return params.$T_offset + row * params.$T_stride + col;
}

#if $T_half
var<storage, read_write> $T: array<u32>;

fn $T_store2(row: u32, col: u32, stored: vec2f) {
  $T[$T_index(row, col) / 2] = pack2x16float(clamp(stored, vec2f(-65504), vec2f(65504)));
}
#else
var<storage, read_write> $T: array<f32>;

fn $T_store(row: u32, col: u32, value: f32) {
#if $T_accumulates
  $T[$T_index(row, col)] += value;
#else
  $T[$T_index(row, col)] = value;
#end
}

fn $T_store2(row: u32, col: u32, stored: vec2f) {
  $T_store(row, col, stored.x);
  $T_store(row, col + 1, stored.y);
}

// Stores the columns below `end`.
fn $T_store4(row: u32, col: u32, end: u32, stored: vec4f) {
#for i in 4
  if col + $i < end { $T_store(row, col + $i, stored[$i]); }
#end
}
#end
