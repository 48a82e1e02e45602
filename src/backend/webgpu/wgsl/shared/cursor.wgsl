// Where a sequence stands. It lives on the GPU, so one plan serves every position.
struct Cursor {
  // The position of the first row.
  position: u32,
  // How many rows hold tokens; a plan's other rows are padding.
  count: u32,
  // How many tokens of the reply have been sampled.
  step: u32,
  tokens: array<u32>,
}
