// Where a tiled matmul puts a pair of sums. With SPLIT, each z of the grid covers `params.span` columns of the
// inputs, and `matmul_merge.wgsl` adds the splits up and runs the epilogue.

#if SPLIT
// Not the epilogue: its six bindings beside these three would pass the eight that every device allows.
#include row_pairs
var<storage, read_write> partials: array<vec2f>;
#else
#include epilogue
#end

fn deliver(split: u32, row: u32, pair: u32, sums: vec2f) {
#if SPLIT
  if row < params.rows && pair < pair_count() {
    partials[(split * params.split_stride + row * params.row_stride) / 2 + pair] = sums;
  }
#else
  finish_pair(row, pair, sums);
#end
}
