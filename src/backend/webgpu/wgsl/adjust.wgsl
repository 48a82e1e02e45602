// Applies each row's bias and penalties. A thread takes four tokens through all rows in order, so a row sees the counts
// of the rows before it.

#include sampler

var<storage, read> feed: array<u32>;
var<storage, read> bias: array<vec4f>;
// For each token, twice its count in the reply, plus one if the prompt has it.
var<storage, read_write> history: array<vec4u>;
var<storage, read_write> scores: array<vec4f>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let quad = flat_index(group) * THREADS + thread;
  if quad >= QUADS { return; }
  for (var index = 0u; index < params.rows; index++) {
    let row = row_at(index);
    let settings = all_settings[row.slot];
    var found = logits[index * QUADS + quad];
    if settings.adjusted != 0 && !row.is_padding {
      let at = row.slot * QUADS + quad;
      let token = select(row.token, feed[row.slot], row.token == FED);
      let seen = history[at] + select(vec4u(), vec4u(2 * min(row.step, 1)), tokens_of(quad) == vec4u(token));
      history[at] = seen;
      let count = vec4f(seen >> vec4u(1));
      found += bias[at];
      let lowered = select(found / settings.repetition_penalty, found * settings.repetition_penalty, found < vec4f());
      found = select(found, lowered, seen != vec4u());
      found -= count * settings.frequency_penalty + min(count, vec4f(1)) * settings.presence_penalty;
    }
    scores[index * QUADS + quad] = found;
  }
}
