//! The matmul on subgroup matrices: both operands are packed to f16, multiplied, and merged through the epilogue.

use super::Lowered;
use super::matmul::{FEW_ROWS, Matmul};
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::gpu::{Capabilities, Shader};
use crate::ops::Memory;
use crate::tensor::DType;

const SIDE: u32 = 16;
/// Tiles of sums that a subgroup keeps, down and across. A workgroup has twice as many each way.
const TILES: [u32; 2] = [4, 2];

/// The one shader that needs the feature, which is experimental: a browser may offer it and yet refuse this.
pub fn subgroup_matrix_shader(capabilities: Capabilities) -> Result<Shader> {
    let launch = multiply(capabilities, 0, 0).param("split_stride", 0).param("row_stride", 0);
    Ok(launch.shader()?.0)
}

fn multiply(capabilities: Capabilities, steps: u32, span: u32) -> Launch {
    Launch::new(kernel!("matmul_subgroup"))
        .constant("DOWN", TILES[0])
        .constant("ACROSS", TILES[1])
        .constant("MAX_WIDTH", capabilities.subgroups.map_or(0, |(_, most)| most))
        .param("steps", steps)
        .param("span", span)
}

/// The matmul's rows, outputs and columns, each padded to whole workgroups or tiles.
fn padded(matmul: &Matmul) -> [u32; 3] {
    let [rows, outputs, cols] = matmul.size();
    [
        rows.next_multiple_of(2 * SIDE * TILES[0]),
        outputs.next_multiple_of(2 * SIDE * TILES[1]),
        cols.next_multiple_of(SIDE),
    ]
}

impl Lowered {
    pub(super) fn suits_subgroup_matrices(&self, matmul: &Matmul) -> bool {
        let [rows, outputs, cols] = padded(matmul).map(u64::from);
        let largest = (2 * cols * rows.max(outputs)).max(4 * rows * outputs);
        self.capabilities.subgroup_matrices
            && matmul.x.rows() > FEW_ROWS
            && largest <= self.capabilities.max_binding_bytes
    }

    pub(super) fn on_subgroup_matrices(&mut self, matmul: &Matmul) -> Result<()> {
        let Matmul { x, weight, part, .. } = matmul;
        let [rows, outputs, cols] = padded(matmul);
        let divisors = self.temporary([1, x.rows() + part.rows])?.memory().clone();
        let inputs = Launch::default().flag("WEIGHTS", false).constant("COLS", weight.cols).input(
            "x",
            x,
            matmul.reads_whole_octets(),
        );
        let x_tiles = self.pack_tiles(inputs, x.rows(), [rows, cols], (&divisors, 0))?;
        let weights = Launch::default().flag("WEIGHTS", true).weights(weight, part);
        let w_tiles = self.pack_tiles(weights, part.rows, [outputs, cols], (&divisors, x.rows()))?;

        let groups = [rows / (2 * SIDE * TILES[0]), outputs / (2 * SIDE * TILES[1])];
        let span = self.span(groups, [rows, outputs], cols);
        let partials = self.partials(cols.div_ceil(span), [rows, outputs])?;
        let launch = (partials.bind(multiply(self.capabilities, cols / SIDE, span / SIDE)))
            .bind("x_tiles", x_tiles)
            .bind("w_tiles", w_tiles)
            .costing(matmul.size())
            .grid([groups[0], groups[1], partials.splits]);
        self.push(launch);
        self.push(matmul.merge(&partials, Some(divisors)));
        Ok(())
    }

    /// Packs the `rows` that `operand` binds into new tiles of shape `padded`, and notes their divisors from `first`.
    fn pack_tiles(
        &mut self,
        operand: Launch,
        rows: u32,
        padded: [u32; 2],
        (divisors, first): (&Memory, u32),
    ) -> Result<Memory> {
        let tiles = self.scratch.matrix(DType::F16, padded)?.memory().clone();
        let launch = self
            .reducing(operand.running(kernel!("matmul_subgroup_pack")), padded[1] / 32)
            .constant("STEPS", padded[1] / SIDE)
            .bind("tiles", tiles.clone())
            .bind("divisors", divisors.clone())
            .param("rows", rows)
            .param("first_divisor", first)
            .flat_grid(rows);
        self.push(launch);
        Ok(tiles)
    }
}
