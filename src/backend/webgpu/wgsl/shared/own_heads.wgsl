// What `split_heads.wgsl` does, within `attention_decode.wgsl`, whose `queries` are then the joint projection of the one
// row. Every workgroup that reads the row's key and value stores them first, and all store the same bits.

#include head_pairs
#include head_norm queries
#include rotation

fn prepare_heads(first_head: u32, reads_own_key: bool, thread: u32) {
  let heads = BUNDLE + select(0u, 2u, KEYS && reads_own_key && !row_at(0).is_padding);
  for (var task = thread; task < heads * QUADS; task += THREADS) {
    let h = task / QUADS;
    let head = select(HEADS + (h - BUNDLE) * KV_HEADS + first_head / GROUP, first_head + h, h < BUNDLE);
    let pair = 2 * (head * QUADS + task % QUADS);
#for i in 2
    let pair$i = rotated_pair(0, pair + $i, pair_with_gains(0, pair + $i));
#end
    let quad = vec4f(pair0, pair1) * head_scale(0, head);
    if h < BUNDLE { query_quads[task] = quad * params.scale; }
#if KEYS
    let col = first_head / GROUP * HEAD_DIM + task % QUADS * 4;
    let bounded = clamp(quad, vec4f(-65504), vec4f(65504));
    let words = vec2u(pack2x16float(bounded.xy), pack2x16float(bounded.zw));
    if h == BUNDLE { keys[keys_index(stored_row(0), col)] = words; }
    if h == BUNDLE + 1 { values[values_index(stored_row(0), col)] = words; }
#end
  }
}
