// The f32 vector `$T`, read one element at a time.

var<storage, read> $T: array<f32>;

fn $T_at(index: u32) -> f32 {
  return $T[params.$T_offset + index];
}
