// As `matvec.wgsl`, for packed weights and rounded inputs. A thread takes 16 columns of four weight rows at a time.
//
// With STAGED, each workgroup rounds the one input row for itself, which is quicker than a dispatch that does it once.
// It then has several teams, to share that work. Neither this nor ROWS changes the order of any sum.
//
// With MIXED, the rows from `params.first_rows` on are a second tensor of another packing, as V is in a Q4_K_M file.

#include reduce
#include weights
#include rounded
#include epilogue
#include team_sums

#if STAGED
#include round_block
var<workgroup> rounded: array<vec4u, 3 * BLOCKS>;
#else
var<storage, read> rounded: array<vec4u>;
#end

const PAIRS = 2 * BLOCKS;

struct LaneSums {
  sums: array<vec4f, ROWS>,
  squares: array<vec4f, SQUARE_QUADS>,
}

#include integer_sums
#if MIXED
#second packed integer_sums
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, invocation: Invocation) {
  let thread = enter(invocation);
#if ONE_BARRIER
  let place = subgroup_index * select(subgroup_width, MIN_WIDTH, FIXED_WIDTH) + subgroup_lane;
#else
  let place = thread;
#end
  let first_pair = 2 * flat_index(group) * (THREADS / LANES);
  let own_pair = first_pair + 2 * (place / LANES);
  let rows = vec4u(pair_rows(own_pair), pair_rows(own_pair + 1));
#if STAGED
  for (var block = thread; block < BLOCKS; block += THREADS) { round_block(0, block); }
  workgroupBarrier();
#end
  var own: LaneSums;
#if MIXED
  if rows.x < params.first_rows {
    own = lane_sums(rows, place % LANES);
  } else {
    own = second_lane_sums(rows - params.first_rows, place % LANES);
  }
#else
  own = lane_sums(rows, place % LANES);
#end
#for i in ROWS
  let sums$i = own.sums[$i];
#end
  let squares = own.squares;
#include deliver_rows
}
