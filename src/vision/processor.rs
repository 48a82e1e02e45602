//! What a model's processor in transformers does to a picture: it resizes it, cuts it up, and spells it in the prompt.

use std::ops::Range;

use serde_json::Value;

use super::sizing::{InTiles, Whole};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::media::{Bitmap, Filter, Rgb, Size, WHITE};
use crate::models::vit::{TowerConfig, TowerFamily};

/// Around each of SmolVLM's tiles.
pub(super) const BOUNDARY: &str = "<fake_token_around_image>";
/// CLIP's, which Qwen's processor has unless its file gives others.
const CLIP_COLOURS: [[f64; 3]; 2] = [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]];

pub(super) struct Processor {
    pub tower: TowerConfig,
    sizing: Sizing,
    /// What each channel's byte is multiplied by, and what is then added.
    channels: [[f32; 2]; 3],
}

enum Sizing {
    InTiles(InTiles),
    Whole(Whole),
}

/// How one picture is cut up.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// Of its tiles, which is 1 x 1 if there is only the whole.
    grid: Size,
    /// Of each tile.
    pixels: Size,
    pub patches: Size,
    pub tokens: Size,
}

pub(super) struct Tiles {
    pub tiling: Tiling,
    grid: Rgb,
    whole: Option<Rgb>,
}

impl Tiling {
    fn is_split(self) -> bool {
        self.grid.area() > 1
    }

    pub fn tiles(self) -> u32 {
        self.grid.area() + u32::from(self.is_split())
    }
}

impl Processor {
    pub fn new(tower: TowerConfig, settings: &Fields) -> Result<Self> {
        // Each filter with Pillow's number for it.
        let (sizing, (filter, name), colours) = match tower.family {
            TowerFamily::Siglip => {
                (Sizing::InTiles(InTiles::read(settings, tower.side)?), (1, "1, which is Lanczos"), [[0.5; 3]; 2])
            }
            TowerFamily::Qwen => (
                Sizing::Whole(Whole::read(settings, tower.patch, tower.merge)?),
                (3, "3, which is bicubic"),
                CLIP_COLOURS,
            ),
        };
        if settings.get("resample").is_some_and(|found| *found != filter) {
            return Err(settings.unsupported("resample", name));
        }
        for key in ["do_resize", "do_rescale", "do_normalize"] {
            if settings.flag(key)? == Some(false) {
                return Err(settings.unsupported(key, "true"));
            }
        }
        let three =
            |key, usual: [f64; 3]| Result::Ok(settings.list(key, 3, "numbers", Value::as_f64)?.unwrap_or(usual.into()));
        let (mean, deviation) = (three("image_mean", colours[0])?, three("image_std", colours[1])?);
        if deviation.contains(&0.0) {
            return Err(settings.invalid("image_std", "numbers other than 0"));
        }
        let unit = settings.positive("rescale_factor")?.unwrap_or(1.0 / 255.0);
        let channels = [0, 1, 2].map(|at| [unit / deviation[at], -mean[at] / deviation[at]].map(|value| value as f32));
        Ok(Self { tower, sizing, channels })
    }

    pub fn tiling(&self, size: Size) -> Result<Tiling> {
        let TowerConfig { side, patch, merge, .. } = self.tower;
        let (grid, pixels) = match &self.sizing {
            Sizing::InTiles(tiles) => (tiles.grid(size), Size { width: side, height: side }),
            Sizing::Whole(whole) => {
                (Size { width: 1, height: 1 }, whole.tokens(size)?.map(|tokens| tokens * patch * merge))
            }
        };
        let patches = pixels.map(|pixels| pixels / patch);
        Ok(Tiling { grid, pixels, patches, tokens: patches.map(|patches| patches / merge) })
    }

    /// What a prompt has before the tokens of `tile`, or after all if that is one past the last.
    pub fn text_before(&self, tiling: Tiling, tile: u32) -> String {
        let (row, column) = (tile / tiling.grid.width, tile % tiling.grid.width);
        match tiling.tiles() - tile {
            _ if matches!(self.sizing, Sizing::Whole(_)) => String::new(),
            0 => BOUNDARY.into(),
            1 => format!("{}{BOUNDARY}<global-img>", if tiling.is_split() { "\n\n" } else { "" }),
            _ => format!(
                "{}{BOUNDARY}<row_{}_col_{}>",
                if row > 0 && column == 0 { "\n" } else { "" },
                row + 1,
                column + 1
            ),
        }
    }

    /// Each step rounds to bytes, so they are not joined into one.
    pub async fn cut(&self, bitmap: &Bitmap) -> Result<Tiles> {
        let tiling = self.tiling(bitmap.size)?;
        let size =
            Size { width: tiling.grid.width * tiling.pixels.width, height: tiling.grid.height * tiling.pixels.height };
        let (first, filter) = match &self.sizing {
            Sizing::InTiles(tiles) => (tiles.first_size(bitmap.size), Filter::Lanczos),
            Sizing::Whole(_) => (size, Filter::Bicubic),
        };
        let grid = bitmap.filtered(filter, WHITE, first, first).await?.resized(size).await?;
        let whole = if tiling.is_split() { Some(grid.resampled(tiling.pixels).await?) } else { None };
        Ok(Tiles { tiling, grid, whole })
    }

    /// The tower's input for some patches of one tile.
    pub fn patches(&self, Tiles { tiling, grid, whole }: &Tiles, tile: u32, indices: Range<u32>) -> Vec<f32> {
        let (patch, frames, tiles) = (self.tower.patch, self.tower.frames, tiling.grid);
        let (picture, tile) = whole.as_ref().filter(|_| tile == tiles.area()).map_or((grid, tile), |whole| (whole, 0));
        let mut values = Vec::new();
        for [column, row] in indices.map(|index| self.tower.place(tiling.patches, index)) {
            let top = tile / tiles.width * tiling.pixels.height + row * patch;
            let left = tile % tiles.width * tiling.pixels.width + column * patch;
            for y in top..top + patch {
                let pixels = &picture.pixels[(y * picture.size.width + left) as usize..][..patch as usize];
                for (&byte, [scale, shift]) in pixels.as_flattened().iter().zip(self.channels.iter().cycle()) {
                    (0..frames).for_each(|_| values.push(f32::from(byte) * scale + shift));
                }
            }
        }
        values
    }
}
