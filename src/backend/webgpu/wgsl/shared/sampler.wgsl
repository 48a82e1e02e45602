// What the sampler's kernels share. Each row of logits, bias or history has QUADS vectors.

#include row_table

struct Settings {
  temperature: f32,
  top_k: u32,
  top_p: f32,
  // How far below the best a scaled score may be: -ln(min_p).
  reach: f32,
  seed_low: u32,
  seed_high: u32,
  // 0 for no log probabilities, else one more than the number of alternatives.
  reports: u32,
  repetition_penalty: f32,
  presence_penalty: f32,
  frequency_penalty: f32,
  adjusted: u32,
}

const QUADS = (VOCAB + 3) / 4;

var<storage, read> logits: array<vec4f>;
// For each slot.
var<storage, read> all_settings: array<Settings>;

fn tokens_of(quad: u32) -> vec4u {
  return quad * 4 + vec4u(0, 1, 2, 3);
}
