// `sums` plus the products of `a` with each of four vectors, as sixteen fused operations.
fn add_dots(sums: vec4f, a: vec4f, b0: vec4f, b1: vec4f, b2: vec4f, b3: vec4f) -> vec4f {
  var result = sums;
#for k in 4
  result = fma(vec4f(a[$k]), vec4f(b0[$k], b1[$k], b2[$k], b3[$k]), result);
#end
  return result;
}

// A thread's place in a grid 16 wide. Four neighbours make a square, so each value read from workgroup memory is
// shared by two of them, which halves the cost of the read.
fn grid_place(thread: u32) -> vec2u {
  return vec2u((thread & 1) | ((thread >> 1) & 14), ((thread >> 1) & 1) | ((thread >> 5) << 1));
}
