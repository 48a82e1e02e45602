//! Matmuls of packed weights with inputs that are rounded to 8 bits, where integer dot products are fast.

use super::Lowered;
use super::matmul::{Matmul, TILE_THREADS, tile_height};
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::gpu::Capabilities;
use crate::ops::{Memory, Packing, Scratch, View};

/// The words that `rounded.wgsl` gives a block.
const BLOCK_WORDS: u32 = 12;
/// The threads that share the rounding of one row.
const STAGED_THREADS: u32 = 256;
const PROBE_THREADS: u32 = 1 << 18;

/// The launch that `calibrate.rs` times.
pub fn lower_probe(capabilities: Capabilities, integer: bool, rounds: u32) -> Result<Lowered> {
    let mut lowered = Lowered { launches: Vec::new(), scratch: Scratch::new(4), capabilities };
    let sink = lowered.temporary([1, 1])?.memory().clone();
    let launch = Launch::new(kernel!("probe")).flag("INTEGER", integer).param("rounds", rounds);
    lowered.push(launch.bind("sink", sink).threads(PROBE_THREADS));
    Ok(lowered)
}

/// The inputs of one op, which are rounded when the first part of its weight needs that.
pub(super) struct Rounding<'a> {
    pub x: &'a View,
    /// The gain and the epsilon of an RMS norm that the matvec applies.
    pub norm: Option<(&'a View, f32)>,
    pub rounded: Option<Memory>,
}

impl Rounding<'_> {
    /// For `#include round_block`.
    fn operands(&self, launch: Launch) -> Launch {
        launch.input("x", self.x, true).fused_norm(self.norm, true)
    }
}

impl Lowered {
    fn rounded(&mut self, inputs: &mut Rounding) -> Result<Memory> {
        if let Some(rounded) = &inputs.rounded {
            return Ok(rounded.clone());
        }
        let [rows, cols] = inputs.x.shape();
        let rounded = self.temporary([rows, cols / Packing::BLOCK * BLOCK_WORDS])?.memory().clone();
        let launch = (inputs.operands(Launch::new(kernel!("round"))).constant("COLS", cols))
            .bind("rounded", rounded.clone())
            .param("rows", rows)
            .threads(rows * (cols / Packing::BLOCK));
        self.push(launch);
        Ok(inputs.rounded.insert(rounded).clone())
    }

    pub(super) fn integer_matvec(&mut self, matmul: &Matmul, inputs: &mut Rounding) -> Result<()> {
        let ([rows, _, cols], lanes) = (matmul.size(), self.packed_lanes(matmul));
        let Capabilities { subgroups, workgroup_bytes, .. } = self.capabilities;
        // The rounded row, and two vectors of sums for each subgroup.
        let bytes = |least: u32| 4 * BLOCK_WORDS * cols / Packing::BLOCK + 32 * STAGED_THREADS / least.max(1);
        let is_staged = rows == 1 && subgroups.is_some_and(|(least, _)| bytes(least) <= workgroup_bytes);
        let launch = matmul.without_inputs().running(kernel!("matvec_integer")).flag("STAGED", is_staged);
        let launch = launch.optional("MIXED", matmul.second, |launch, second| {
            (launch.second(Launch::default().weights(matmul.weight, second)))
                .tensor("second_weights", &second.tensor)
                .param("first_rows", matmul.part.rows)
        });
        let (launch, teams) = if is_staged {
            (inputs.operands(launch), STAGED_THREADS / lanes)
        } else {
            let launch = launch.bind("rounded", self.rounded(inputs)?);
            (launch.optional("NORM", inputs.norm, |launch, (_, eps)| launch.float("eps", eps)), 1)
        };
        self.push(self.in_teams(launch, matmul, lanes, teams));
        Ok(())
    }

    pub(super) fn integer_tiled(&mut self, matmul: &Matmul, inputs: &mut Rounding, split_as: u32) -> Result<()> {
        let tile_rows = tile_height(matmul.x.rows());
        let launch = (matmul.without_inputs().running(kernel!("matmul_integer")))
            .bind("rounded", self.rounded(inputs)?)
            .constant("X_LOADS", (3 * tile_rows).div_ceil(TILE_THREADS));
        self.in_tiles(launch, matmul, split_as)
    }
}
