// What every matmul does with a finished pair of sums: the bias, then the activation, the gate and the scales, or else
// the rotation and the write to the KV cache.

#include row_pairs
#if BIAS
#include vector bias
#end

#if TO_HEADS
#include heads
#else
#include activation
#include output result
#if SCALED
#include vector scales
#end

fn store_output(row: u32, col: u32, value: f32) {
#if SCALED
  result_store(row, col, value * scales_at(row * params.scales_step + col));
#else
  result_store(row, col, value);
#end
}
#end

fn finish_pair(row: u32, pair: u32, products: vec2f) {
  if row >= params.rows || pair >= pair_count() { return; }
  var sums = products;
#if BIAS
  let cols = row * params.bias_step + params.first + select(pair_rows(pair), pair + vec2u(0, params.outputs), GATED);
  sums += vec2f(bias_at(cols.x), bias_at(cols.y));
#end
#if TO_HEADS
  store_head_pair(row, params.first / 2 + pair, sums, 1);
#elif GATED
  store_output(row, params.first + pair, activate(sums.x) * sums.y);
#else
  store_output(row, params.first + 2 * pair, activate(sums.x));
  if 2 * pair + 1 < params.weight_rows { store_output(row, params.first + 2 * pair + 1, activate(sums.y)); }
#end
}
