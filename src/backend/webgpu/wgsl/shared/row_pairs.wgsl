// A matmul computes its outputs in pairs, from the two weight rows that `pair_rows` names: a gate and its up row, two
// rows that rotate together, or just two neighbours. `params.first` is the first output of this part of the matrix,
// which has `params.weight_rows` rows. This piece declares no binding.

fn pair_count() -> u32 {
  return (params.weight_rows + 1) / 2;
}

#if TO_HEADS
#include head_pairs

fn pair_rows(pair: u32) -> vec2u {
  return head_pair(params.first / 2 + min(pair, pair_count() - 1)) - params.first;
}
#else
fn pair_rows(pair: u32) -> vec2u {
  let last = params.weight_rows - 1;
  return min(select(2 * pair + vec2u(0, 1), pair + vec2u(0, pair_count()), GATED), vec2u(last));
}
#end
