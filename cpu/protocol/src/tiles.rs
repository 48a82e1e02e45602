//! How the kernels cut a linear layer into tiles. The main module needs that to say how much memory a model will take.

/// The most rounded inputs of a tile, and a tile's outputs with that many inputs.
pub const TILE: usize = 64;
/// A tile has more inputs of floats, to share the work of widening the weights. They make whole groups of four
/// and of five.
pub const FLOAT_INPUTS: usize = 260;
/// The floats of widened weights that stay in a core's own cache.
const PANEL_FLOATS: usize = 32 << 10;

/// How many rows of a weight are widened at once.
pub fn panel_rows(cols: usize) -> usize {
    (PANEL_FLOATS / cols.max(1)).clamp(4, TILE) & !3
}

/// The values that are rounded to 16-bit integers together, and their bytes with their step.
pub const SHORTS_BLOCK: usize = 64;
pub const SHORTS_BYTES: usize = 4 + 2 * SHORTS_BLOCK;
/// The rows of weights that lie side by side once they are so rounded.
pub const SHORTS_ROWS: usize = 8;

/// The words of a row that is so rounded.
pub fn shorts_words(cols: usize) -> usize {
    cols.div_ceil(SHORTS_BLOCK) * SHORTS_BYTES / 4
}

/// How many rows of a weight are so rounded at once.
pub fn shorts_panel_rows(cols: usize) -> usize {
    panel_rows(shorts_words(cols)).next_multiple_of(SHORTS_ROWS)
}

/// The outputs of a tile, in a layer with that many inputs.
pub fn tile_outputs(inputs: usize) -> usize {
    (TILE * TILE / inputs.max(1)).clamp(TILE, 16 * TILE) & !15
}

/// The floats in a row of a tile's sums, with room for the packed rows that reach past both ends.
pub fn sums_stride(inputs: usize) -> usize {
    tile_outputs(inputs) + 8
}
