// Writes rows of a packed matrix, a block of 32 weights a thread, in the layout that `packing.rs` describes.

var<storage, read> source: array<u32>;
// Atomic, since two blocks share a word of scales.
var<storage, read_write> weights: array<atomic<u32>>;

struct Block {
  // The unsigned integer of each weight, a byte each.
  quads: array<u32, 8>,
  scales: u32,
  group: u32,
}

#if PACKED
#include gguf_blocks
#else
#include quantize
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let index = flat_index(group) * THREADS + thread;
  if index >= params.rows * params.blocks { return; }
  let start = (params.first_row + index / params.blocks) * params.row_words;
  let place = index % params.blocks;
  let block = read_block(index);

#if BYTES
#for i in 8
  atomicStore(&weights[start + 8 * place + $i], block.quads[$i]);
#end
#else
#for i in 4
  let low$i = block.quads[2 * $i];
  let high$i = block.quads[2 * $i + 1];
  atomicStore(&weights[start + 4 * place + $i], (low$i & 0x0f0f0f0f) | ((high$i & 0x0f0f0f0f) << 4));
#if HIGH_BITS
  let tops$i = ((low$i >> 4) & 0x0f0f0f0f) | (high$i & 0xf0f0f0f0);
#end
#end
#end
#if HIGH_BITS
  let tops_at = start + params.high_at + (BITS - 4) * place;
  if BITS == 5 {
    atomicStore(&weights[tops_at], tops0 | (tops1 << 1) | (tops2 << 2) | (tops3 << 3));
  } else {
    atomicStore(&weights[tops_at], tops0 | (tops1 << 2));
    atomicStore(&weights[tops_at + 1], tops2 | (tops3 << 2));
  }
#end
  atomicOr(&weights[start + params.scales_at + place / 2], block.scales << (place % 2 * 16));
  if (OFFSETS || HALVES) && place % 8 == 0 {
    atomicStore(&weights[start + params.groups_at + place / 8], block.group);
  }
}
