//! Which kernel multiplies by a weight matrix, and with what geometry.

use super::Lowered;
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::gpu::Capabilities;
use crate::ops::{Matrix, MatrixPart, Memory, View, WeightFormat};

/// Workgroups that keep a large GPU busy. A matmul with fewer tiles is split along its inputs.
const BUSY_WORKGROUPS: u32 = 512;
/// The fewest input columns that are worth a split of their own.
const MIN_SPAN: u32 = 128;
/// Up to this many rows, reading the weights takes longer than multiplying by them.
pub(super) const FEW_ROWS: u32 = 96;
/// The outputs of a tile, and the threads that make it.
const TILE_COLS: u32 = 128;
pub(super) const TILE_THREADS: u32 = 128;
/// The input columns that a tile stages at once, where workgroup memory allows. Otherwise it is half.
const DEPTH: u32 = 32;
/// The weights from which a software adapter gets its faster, longer shaders.
const SMALL_WEIGHTS: u32 = 1 << 16;

/// The matmul of `x` with one part of a weight.
pub(super) struct Matmul<'a> {
    pub x: &'a View,
    pub weight: &'a Matrix,
    pub part: &'a MatrixPart,
    /// The part after it, if the one launch takes both.
    pub second: Option<&'a MatrixPart>,
    /// The operands of `epilogue.wgsl`.
    pub epilogue: Launch,
}

/// Sums that wait for `matmul_merge.wgsl`: `splits` matrices of `shape`.
pub(super) struct Partials {
    pub memory: Memory,
    pub splits: u32,
    pub shape: [u32; 2],
}

impl Partials {
    pub fn bind(&self, launch: Launch) -> Launch {
        let [rows, cols] = self.shape;
        launch.bind("partials", self.memory.clone()).param("split_stride", rows * cols).param("row_stride", cols)
    }
}

impl Matmul<'_> {
    pub fn size(&self) -> [u32; 3] {
        [self.x.rows(), self.part.rows + self.second.map_or(0, |part| part.rows), self.weight.cols]
    }

    pub fn reads_whole_octets(&self) -> bool {
        self.weight.cols.is_multiple_of(8)
    }

    /// A launch that reads the weights and runs the epilogue.
    pub fn without_inputs(&self) -> Launch {
        self.epilogue.clone().weights(self.weight, self.part).costing(self.size())
    }

    fn launch(&self) -> Launch {
        self.without_inputs().input("x", self.x, self.reads_whole_octets())
    }

    pub fn merge(&self, partials: &Partials, divisors: Option<Memory>) -> Launch {
        (partials.bind(self.epilogue.clone().running(kernel!("matmul_merge"))))
            .optional("DIVIDED", divisors, |launch, divisors| launch.bind("divisors", divisors))
            .param("splits", partials.splits)
            .threads(self.x.rows() * self.part.rows.div_ceil(2))
    }
}

impl Lowered {
    /// One launch whose threads read whole rows of `x`, and so can apply the `gain` and `eps` of an RMS norm.
    pub(super) fn row_by_row(&mut self, matmul: &Matmul, norm: Option<(&View, f32)>) {
        let launch = matmul.launch().fused_norm(norm, matmul.reads_whole_octets());
        self.push(if self.capabilities.software { direct(launch, matmul) } else { self.matvec(launch, matmul) });
    }

    fn matvec(&self, launch: Launch, matmul: &Matmul) -> Launch {
        let [rows, _, cols] = matmul.size();
        // Packed rows have whole blocks, and an octet of them is too short a load to keep memory busy.
        let (octets, lanes) = match matmul.part.format {
            WeightFormat::Packed(_) => (2, self.packed_lanes(matmul)),
            _ => (1, (cols / 32).clamp(64, 256).next_power_of_two()),
        };
        let launch = launch.running(kernel!("matvec")).constant("OCTETS", octets).flag("ONE_ROW", rows == 1);
        self.in_teams(launch, matmul, lanes, 1)
    }

    /// The threads that share four packed rows. Fewer spend less on adding up their sums, but need more rows to fill a
    /// GPU. A subgroup is never left partly empty.
    pub(super) fn packed_lanes(&self, matmul: &Matmul) -> u32 {
        let [_, outputs, cols] = matmul.size();
        let lanes = match (outputs, cols) {
            (8192.., _) => 32,
            (..=4096, 4096..) => 128,
            _ => 64,
        };
        lanes.max(self.capabilities.subgroups.map_or(64, |(_, most)| most))
    }

    /// For `#include team_sums`, with a grid that gives each team four outputs.
    pub(super) fn in_teams(&self, launch: Launch, matmul: &Matmul, lanes: u32, teams: u32) -> Launch {
        let [rows, outputs, _] = matmul.size();
        let (rows, threads) = (rows.next_power_of_two(), lanes * teams);
        let Capabilities { subgroups, workgroup_bytes, .. } = self.capabilities;
        let shares_fit = |least: u32| 16 * (rows + 2) * threads / least.max(1) <= workgroup_bytes;
        (launch.reducing(threads, self.capabilities))
            .constant("LANES", lanes)
            .constant("ROWS", rows)
            .constant("SQUARE_QUADS", rows.div_ceil(4))
            .flag("ONE_BARRIER", subgroups.is_some_and(|(least, _)| least <= lanes && shares_fit(least)))
            .flat_grid(outputs.div_ceil(4 * teams))
    }

    /// Tiles of the result through workgroup memory.
    pub(super) fn tiled(&mut self, matmul: &Matmul, split_as: u32) -> Result<()> {
        let tile_rows = tile_height(matmul.x.rows());
        let roomy = 4 * DEPTH * (tile_rows + TILE_COLS) <= self.capabilities.workgroup_bytes;
        let depth = if roomy { DEPTH } else { DEPTH / 2 };
        let launch = (matmul.launch().running(kernel!("matmul")))
            .constant("QUADS_DEEP", depth / 4)
            // Unrolling pays only for the deep tile, and compiles slowly.
            .flag("ROLLED", !roomy)
            .constant("UNROLLED", if roomy { depth / 4 } else { 1 })
            .constant("X_LOADS", tile_rows * depth / 4 / TILE_THREADS)
            .constant("W_LOADS", TILE_COLS * depth / 8 / TILE_THREADS);
        self.in_tiles(launch, matmul, split_as)
    }

    /// Gives a tiled kernel its grid. When the tiles are too few to fill a GPU, the input columns are split among
    /// workgroups too, and a second launch adds the splits up and runs the epilogue. Only the splits decide how the
    /// sums round, and they are those that suit a matmul of `split_as` rows.
    pub(super) fn in_tiles(&mut self, launch: Launch, matmul: &Matmul, split_as: u32) -> Result<()> {
        let [rows, outputs, cols] = matmul.size();
        let launch = launch.constant("ROWS", tile_height(rows) / 8);
        let tiles = [rows.div_ceil(tile_height(rows)), outputs.div_ceil(TILE_COLS)];
        let shape = [rows, outputs.next_multiple_of(2)];
        let span =
            self.span([split_as.div_ceil(tile_height(split_as)), tiles[1]], [split_as.max(rows), shape[1]], cols);
        let splits = cols.div_ceil(span);
        let launch = launch.flag("SPLIT", splits > 1).param("span", span).grid([tiles[0], tiles[1], splits]);
        if splits == 1 {
            self.push(launch);
            return Ok(());
        }
        let partials = self.partials(splits, shape)?;
        self.push(partials.bind(launch));
        self.push(matmul.merge(&partials, None));
        Ok(())
    }

    /// How many of the `cols` input columns each split covers, for a grid of `tiles` whose sums have `shape`.
    pub(super) fn span(&self, tiles: [u32; 2], shape: [u32; 2], cols: u32) -> u32 {
        let bindable = self.capabilities.max_binding_bytes / (4 * u64::from(shape[0]) * u64::from(shape[1]));
        let wanted = BUSY_WORKGROUPS.div_ceil(tiles[0].saturating_mul(tiles[1])).min(bindable as u32);
        cols.div_ceil(wanted.clamp(1, cols.div_ceil(MIN_SPAN))).next_multiple_of(DEPTH)
    }

    pub(super) fn partials(&mut self, splits: u32, shape: [u32; 2]) -> Result<Partials> {
        Ok(Partials { memory: self.temporary([splits * shape[0], shape[1]])?.memory().clone(), splits, shape })
    }
}

pub(super) fn tile_height(rows: u32) -> u32 {
    if rows <= FEW_ROWS { 32 } else { 64 }
}

fn direct(launch: Launch, matmul: &Matmul) -> Launch {
    let [rows, outputs, cols] = matmul.size();
    // Small weights take less time to multiply by than a shader takes to compile, so they get one that is short.
    let (rows_each, quads) = match rows {
        _ if outputs.saturating_mul(cols) < SMALL_WEIGHTS => (2, 1),
        1 => (1, 2),
        _ => (4, 2),
    };
    (launch.running(kernel!("matmul_direct")))
        .constant("ROWS", rows_each)
        .constant("QUADS", quads)
        .threads(rows.div_ceil(rows_each) * outputs.div_ceil(4 * quads))
}
