//! A vision tower on one device, which runs a tile at a time.

use std::rc::Rc;

use futures::future::try_join;

use super::files::TowerFiles;
use super::gallery::SeenPicture;
use super::processor::{Processor, Tiles};
use crate::backend::{Pace, Planner};
use crate::base::Result;
use crate::base::pause::Pause;
use crate::media::Size;
use crate::models::vit::{NEIGHBOURS, Tower, TowerConfig, TowerInput};
use crate::ops::{Precision, Program, View};
use crate::runtime::{Runtime, Tensor};
use crate::serve::Session;
use crate::source::Progress;
use crate::tensor::DType;
use crate::weights::WeightLoader;

/// Patches go to the device this many at a time, since wasm memory never shrinks.
const WRITTEN_AT_ONCE: u32 = 256;

/// The operands of the tower for one grid of patches. They are laid out without a device.
pub struct TowerTensors {
    patches: Tensor,
    entries: Tensor,
    shares: Tensor,
    angles: Tensor,
    tokens: Tensor,
}

impl TowerTensors {
    pub fn declare(runtime: &Runtime, config: &TowerConfig, grid: Size) -> Result<Self> {
        let (patches, floats) = (grid.area(), |rows, cols| runtime.deferred(&[rows, cols], DType::F32));
        Ok(Self {
            patches: floats(patches, config.patch_width())?,
            entries: runtime.deferred(&[NEIGHBOURS, patches], DType::U32)?,
            shares: floats(NEIGHBOURS, patches)?,
            angles: floats(patches, config.angles_width())?,
            tokens: floats(patches / config.merge.pow(2), config.output_size)?,
        })
    }

    pub fn record(&self, tower: &Tower, program: &mut Program) -> Result<()> {
        let input = TowerInput {
            patches: View::of(&self.patches)?,
            entries: View::of(&self.entries)?,
            shares: View::of(&self.shares)?,
            angles: View::of(&self.angles)?,
            tokens: View::of(&self.tokens)?,
        };
        program.set_precision(Precision::F32);
        tower.forward(program, &input)
    }

    fn write_positions(&self, config: &TowerConfig, grid: Size) -> Result<()> {
        let (mut entries, mut shares) = (Vec::new(), Vec::new());
        for at in 0..NEIGHBOURS * grid.area() {
            let (entry, share) = config.neighbour(grid, at % grid.area(), at / grid.area());
            entries.push(entry);
            shares.push(share);
        }
        self.entries.write(0, &entries)?;
        self.shares.write(0, &shares)?;
        self.angles.write(0, &config.angles(grid))
    }
}

pub(super) struct TowerSession {
    runtime: Runtime,
    tower: Tower,
    pace: Pace,
}

impl Session for TowerSession {
    type Spec = TowerFiles;

    async fn load(runtime: &Runtime, files: &Rc<TowerFiles>, progress: &Progress) -> Result<Self> {
        let (Processor { tower: config, .. }, tensors) = files.read().await?;
        let mut weights = WeightLoader::new(runtime, tensors)?;
        let (tower, across) =
            (Tower::new(config, &mut weights)?, config.positions_across().next_multiple_of(config.merge));
        let (usual, planner) = (Size { width: across, height: across }, Planner::<()>::new(runtime)?);
        let record = |program: &mut Program| TowerTensors::declare(runtime, config, usual)?.record(&tower, program);
        try_join(weights.load(progress), planner.warm(record)).await?;
        Ok(Self { runtime: runtime.clone(), tower, pace: Pace::default() })
    }
}

impl TowerSession {
    /// Gives `picture` the rows of the tiles that it lacks. The working memory is freed at the end.
    pub async fn run(&self, processor: &Processor, tiles: &Tiles, picture: &SeenPicture) -> Result<()> {
        let (config, tiling) = (&processor.tower, tiles.tiling);
        let (planner, own) =
            (Planner::new(&self.runtime)?, TowerTensors::declare(&self.runtime, config, tiling.patches)?);
        let all = [&own.patches, &own.entries, &own.shares, &own.angles, &own.tokens];
        planner.executor().allocate(&all.map(|tensor| (tensor, "a tile of a picture"))).await?;
        own.write_positions(config, tiling.patches)?;
        let plan = planner.plan((), &[], |program| own.record(&self.tower, program)).await?;
        let (count, mut pause) = (tiling.patches.area(), Pause::start());
        for tile in picture.rows() / tiling.tokens.area()..tiling.tiles() {
            for first in (0..count).step_by(WRITTEN_AT_ONCE as usize) {
                let values = processor.patches(tiles, tile, first..count.min(first + WRITTEN_AT_ONCE));
                own.patches.write(4 * u64::from(first) * u64::from(config.patch_width()), &values)?;
                pause.if_due().await;
            }
            let mut run = planner.executor().begin(&self.pace);
            run.submit(&plan).await?;
            let reading = own.tokens.read(own.tokens.byte_length())?;
            run.finish().await?;
            picture.extend(&reading.await?);
        }
        Ok(())
    }
}
