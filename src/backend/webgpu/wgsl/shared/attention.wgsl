// What the attention kernels share: their operands, and which keys a query sees. Scores are kept in units of log 2,
// which `params.scale` includes.

#include input queries
#if KEYS
// The kernel also writes these, which are aligned and in f16.
#for T in keys values
var<storage, read_write> $T: array<vec2u>;

fn $T_index(row: u32, col: u32) -> u32 {
  return params.$T_offset / 4 + row * (params.$T_stride / 4) + col / 4;
}

fn $T_load(row: u32, col: u32, end: u32) -> vec4f {
  let stored = $T[$T_index(row, col)];
  return vec4f(unpack2x16float(stored.x), unpack2x16float(stored.y));
}
#end
#else
#include input keys
#include input values
#end
#include key_range

const HIDDEN = -1e30f;
const GROUP = HEADS / KV_HEADS;

#if MASKED
#if BOOLEAN_MASK
#include elements mask
#else
#include vector mask
#end

// What the mask adds to a score. Rows and keys past the last repeat it.
fn masking(row: u32, head: u32, key: u32) -> f32 {
  let at = dot(
    vec3u(head, min(row, params.rows - 1), min(key, params.key_rows - 1)),
    vec3u(params.mask_head_step, params.mask_row_step, params.mask_key_step),
  );
#if BOOLEAN_MASK
  return select(0, 2 * HIDDEN, mask_bits(at) == 0);
#else
  return max(mask_at(at), HIDDEN) * 1.442695041;
#end
}
#end

#for T in queries keys values
fn $T_quad(row: u32, head: u32, dim: u32) -> vec4f {
  return $T_load(row, head * HEAD_DIM + dim, (head + 1) * HEAD_DIM);
}
#end
