// What the attention kernels share: their operands, and which keys a query sees. Scores are kept in units of log 2,
// which `params.scale` includes.

#include input queries
#include input keys
#include input values
#include key_range

const HIDDEN = -1e30f;
const GROUP = HEADS / KV_HEADS;

#for T in queries keys values
fn $T_quad(row: u32, head: u32, dim: u32) -> vec4f {
  return $T_load(row, head * HEAD_DIM + dim, (head + 1) * HEAD_DIM);
}
#end
