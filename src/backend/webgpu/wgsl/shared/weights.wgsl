// The one way in which kernels read a weight matrix of COLS columns: eight columns of a row at a time.

// The weights are `scale * value + offset`. Columns from COLS on are zero.
struct Octet {
  low: vec4f,
  high: vec4f,
  scale: f32,
  offset: f32,
}

fn widen(word: u32) -> vec2f {
#if F16
  return unpack2x16float(word);
#else
  return bitcast<vec2f>(vec2u(word << 16, word & 0xffff0000));
#end
}

#if PACKED
#include packed
#elif WHOLE_OCTETS
var<storage, read> weights: array<vec4u>;

fn load_octet(row: u32, col: u32) -> Octet {
  let at = row * (COLS / 8) + col / 8;
#if F32
  return Octet(bitcast<vec4f>(weights[2 * at]), bitcast<vec4f>(weights[2 * at + 1]), 1, 0);
#else
  let words = weights[at];
  return Octet(vec4f(widen(words.x), widen(words.y)), vec4f(widen(words.z), widen(words.w)), 1, 0);
#end
}
#else
var<storage, read> weights: array<u32>;

fn load_quad(row: u32, col: u32) -> vec4f {
  var values = vec4f();
  for (var i = 0u; i < 4 && col + i < COLS; i++) {
    let at = row * COLS + col + i;
#if F32
    values[i] = bitcast<f32>(weights[at]);
#else
    values[i] = widen(weights[at / 2])[at % 2];
#end
  }
  return values;
}

fn load_octet(row: u32, col: u32) -> Octet {
  return Octet(load_quad(row, col), load_quad(row, col + 4), 1, 0);
}
#end

// The weights themselves, as two columns of four.
fn expand(octet: Octet) -> mat2x4f {
#if OFFSETS
  return mat2x4f(octet.low * octet.scale + octet.offset, octet.high * octet.scale + octet.offset);
#else
  return mat2x4f(octet.low * octet.scale, octet.high * octet.scale);
#end
}

// `sum` plus the product of the weights with eight inputs.
fn add_product(sum: f32, octet: Octet, low: vec4f, high: vec4f) -> f32 {
  var product = octet.low.x * low.x;
#for i in 3
  product = fma(octet.low[$i + 1], low[$i + 1], product);
#end
#for i in 4
  product = fma(octet.high[$i], high[$i], product);
#end
#if OFFSETS
  return fma(product, octet.scale, fma(dot(low + high, vec4f(1)), octet.offset, sum));
#else
  return fma(product, octet.scale, sum);
#end
}
