//! Tables of rotary position embeddings. They are built on the host, because WGSL's cosine and sine are too rough
//! past a few radians.

use std::ops::Range;

use crate::base::Result;
use crate::runtime::Tensor;

/// A table goes to the device this many numbers at a time, since wasm memory never shrinks.
const WRITTEN_AT_ONCE: usize = 1 << 18;

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Radians a position, for each pair of dimensions.
    pub frequencies: Vec<f64>,
    /// The factor of each cosine and sine.
    pub magnitude: f32,
    /// Whether frequencies and angles are rounded to f32. transformers does that, and at far positions the rounding
    /// is large enough to show in a model's results.
    in_f32: bool,
}

impl Rope {
    /// For `width` dimensions, with exact angles.
    pub fn new(theta: f64, width: u32) -> Self {
        let frequency = |pair: u32| theta.powf(-f64::from(2 * pair) / f64::from(width));
        Self { frequencies: (0..width / 2).map(frequency).collect(), magnitude: 1.0, in_f32: false }
    }

    /// For `width` dimensions, with the rounding of transformers.
    pub fn in_f32(theta: f32, width: u32) -> Self {
        let frequency = |pair: u32| f64::from(1.0 / theta.powf((2 * pair) as f32 / width as f32));
        Self { frequencies: (0..width / 2).map(frequency).collect(), magnitude: 1.0, in_f32: true }
    }

    /// How many dimensions of a head rotate.
    pub fn width(&self) -> u32 {
        2 * self.frequencies.len() as u32
    }

    /// `[positions, width]`: the cosine and the sine of each pair.
    pub fn table(&self, positions: Range<u64>) -> impl Iterator<Item = f32> {
        positions.flat_map(move |position| (0..self.width() / 2).flat_map(move |pair| self.turn(position, pair)))
    }

    /// The cosine and the sine of one pair.
    pub fn turn(&self, position: u64, pair: u32) -> [f32; 2] {
        let round = |value: f64| if self.in_f32 { f64::from(value as f32) } else { value };
        let angle = round(position as f64 * round(self.frequencies[pair as usize]));
        [angle.cos(), angle.sin()].map(|part| part as f32 * self.magnitude)
    }

    /// Writes the table to `tensor`, from its row `first_row`.
    pub fn write_table(&self, positions: Range<u64>, tensor: &Tensor, first_row: u32) -> Result<()> {
        let (mut table, mut offset) = (self.table(positions), 4 * u64::from(first_row) * u64::from(self.width()));
        loop {
            let numbers: Vec<f32> = table.by_ref().take(WRITTEN_AT_ONCE).collect();
            if numbers.is_empty() {
                return Ok(());
            }
            tensor.write(offset, &numbers)?;
            offset += 4 * numbers.len() as u64;
        }
    }
}
