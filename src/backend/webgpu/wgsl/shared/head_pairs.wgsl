// Which two columns of a joint query, key and value projection rotate together.

const QUERY_COLS = HEADS * HEAD_DIM;
const KEY_COLS = KV_HEADS * HEAD_DIM;

fn rotates(pair: u32) -> bool {
  return 2 * pair < QUERY_COLS + KEY_COLS && 2 * pair % HEAD_DIM < ROTARY_DIM;
}

// The two columns of the projection that make up a pair.
fn head_pair(pair: u32) -> vec2u {
  if ROTATE_HALVES && rotates(pair) {
    return 2 * pair - pair % (HEAD_DIM / 2) + vec2u(0, ROTARY_DIM / 2);
  }
  return 2 * pair + vec2u(0, 1);
}
