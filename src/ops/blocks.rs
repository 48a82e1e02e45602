//! Divides large operands, so that each piece fits a binding and no launch runs for long.

use std::ops::Range;

use super::program::Program;

/// The multiplications of one launch: a few milliseconds of a large GPU, a tenth of a second of a laptop's.
const MAX_WORK: u64 = 100_000_000_000;
/// Larger pieces run no faster, and leave more memory unused when their buffers are reused.
const MAX_BYTES: u64 = 256 << 20;
/// The rows of a matmul's tile.
const TILE_ROWS: u32 = 128;

impl Program {
    /// Divides `items` evenly into the fewest ranges, when each item takes `floats` and `work` multiplications.
    pub fn blocks(&self, items: u32, floats: u64, work: u64) -> Vec<Range<u32>> {
        let bytes = self.scratch.max_tensor_bytes.min(MAX_BYTES);
        let most = (bytes / 4 / floats.max(1)).min(MAX_WORK / work.max(1));
        divide(items, most.clamp(1, u32::MAX.into()) as u32)
    }
}

fn divide(items: u32, most: u32) -> Vec<Range<u32>> {
    if items <= most {
        return std::iter::once(0..items).collect();
    }
    let align = if most >= TILE_ROWS { TILE_ROWS } else { 1 };
    let step = items.div_ceil(items.div_ceil(most - most % align)).next_multiple_of(align);
    (0..items).step_by(step as usize).map(|start| start..items.min(start.saturating_add(step))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_fit_and_cover_every_item() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let (items, most) = (random.u32(1..5000), random.u32(1..700));
            let blocks = divide(items, most);
            assert!(blocks.iter().all(|block| (1..=most as usize).contains(&block.len())), "{items} by {most}");
            assert!(blocks.into_iter().flatten().eq(0..items));
        }
    }
}
