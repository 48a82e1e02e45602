//! The sizes of a vision tower, and where its patches lie.

use serde_json::json;

use crate::base::Result;
use crate::base::fields::Fields;
use crate::media::Size;
use crate::nn::Rope;
use crate::ops::{Activation, HeadShape};

const MAX_SIDE: u32 = 1024;
const MAX_PATCH: u32 = 64;
const MAX_MERGE: u32 = 8;
const MAX_POSITIONS_ACROSS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TowerFamily {
    /// SmolVLM's, which takes square tiles of one size.
    Siglip,
    /// Qwen3.5's, which takes a whole picture of any shape.
    Qwen,
}

#[derive(Clone)]
pub struct TowerConfig {
    pub family: TowerFamily,
    /// Of the picture that the table of positions was learnt for, in pixels.
    pub side: u32,
    pub patch: u32,
    /// A token is made of a square of patches with this side.
    pub merge: u32,
    /// How many frames of a video the patch embedding takes. A picture is repeated in each.
    pub frames: u32,
    /// The decoder's.
    pub output_size: u32,
    pub(super) heads: HeadShape,
    pub(super) intermediate_size: u32,
    pub(super) layers: u32,
    pub(super) activation: Activation,
    pub(super) eps: f32,
    /// For the half of a head that turns with a patch's row. The other half turns alike with its column.
    pub(super) rope: Option<Rope>,
}

impl TowerConfig {
    /// `model` is the whole `config.json`.
    pub fn read(family: TowerFamily, model: &Fields, output_size: u32) -> Result<Self> {
        let section = model.section("vision_config")?.ok_or_else(|| model.invalid("vision_config", "an object"))?;
        let is_qwen = family == TowerFamily::Qwen;
        let json = section.with_defaults(json!({
            "hidden_size": 1152, "intermediate_size": if is_qwen { 4304 } else { 3072 },
            "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6, "patch_size": if is_qwen { 16 } else { 32 },
            "num_hidden_layers": 12, "num_attention_heads": 16, "image_size": 224,
            "depth": 27, "num_heads": 16, "num_position_embeddings": 2304, "spatial_merge_size": 2,
            "temporal_patch_size": 2,
        }));
        let config = section.beside(&json);
        let [heads, layers] =
            if is_qwen { ["num_heads", "depth"] } else { ["num_attention_heads", "num_hidden_layers"] };
        let tower = Self {
            family,
            side: 0,
            patch: config.size_to("patch_size", MAX_PATCH)?,
            merge: 0,
            frames: 1,
            output_size,
            heads: config.plain_heads(heads, config.size("hidden_size")?)?,
            intermediate_size: config.size("intermediate_size")?,
            layers: config.layer_count(layers)?,
            activation: config.activation("hidden_act")?,
            eps: config.epsilon("layer_norm_eps")?,
            rope: None,
        };
        if is_qwen { tower.with_qwen_grid(&config) } else { tower.with_siglip_grid(model, &config) }
    }

    fn with_siglip_grid(self, model: &Fields, config: &Fields) -> Result<Self> {
        let (side, merge) =
            (config.size_to("image_size", MAX_SIDE)?, model.optional_size("scale_factor")?.unwrap_or(2));
        let across = side / self.patch;
        if !(1..=MAX_POSITIONS_ACROSS).contains(&across) {
            return Err(config.unsupported("patch_size", &format!("1 to {MAX_POSITIONS_ACROSS} patches across")));
        }
        if !across.is_multiple_of(merge) {
            return Err(model.invalid("scale_factor", &format!("a divisor of the {across} patches across")));
        }
        Ok(Self { side, merge, ..self })
    }

    fn with_qwen_grid(self, config: &Fields) -> Result<Self> {
        if config.get("deepstack_visual_indexes").is_some_and(|layers| *layers != json!([])) {
            return Err(config.unsupported("deepstack_visual_indexes", "an empty list"));
        }
        if !self.heads.head_dim.is_multiple_of(4) {
            return Err(config.invalid("num_heads", "heads whose size is a multiple of 4"));
        }
        let theta = config.section_or_empty("rope_parameters")?.positive("rope_theta")?.unwrap_or(1e4);
        Ok(Self {
            side: config.size_to("num_position_embeddings", MAX_POSITIONS_ACROSS.pow(2))?.isqrt() * self.patch,
            merge: config.size_to("spatial_merge_size", MAX_MERGE)?,
            frames: config.size_to("temporal_patch_size", 2)?,
            rope: Some(Rope::in_f32(theta as f32, self.heads.head_dim / 2)),
            ..self
        })
    }

    pub fn positions_across(&self) -> u32 {
        self.side / self.patch
    }

    /// The numbers in a patch.
    pub fn patch_width(&self) -> u32 {
        3 * self.frames * self.patch.pow(2)
    }

    /// The column and the row of the patch at `index` in a `grid`. They run a token's square after another: attention
    /// does not see the order, and the merge becomes a reshape.
    pub fn place(&self, grid: Size, index: u32) -> [u32; 2] {
        let (merge, across) = (self.merge, grid.width / self.merge);
        let (token, within) = (index / merge.pow(2), index % merge.pow(2));
        [token % across * merge + within % merge, token / across * merge + within / merge]
    }

    /// The table of positions is stretched over the grid, corner to corner. This gives one of the four entries around a
    /// patch, and its share.
    pub fn neighbour(&self, grid: Size, index: u32, corner: u32) -> (u32, f32) {
        let (last, [column, row]) = (self.positions_across() - 1, self.place(grid, index));
        let along = |at: u32, extent: u32, step: u32| {
            let exact = (at * last) as f32 / (extent - 1).max(1) as f32;
            let entry = exact as u32 + step;
            (entry.min(last), 1.0 - (exact - entry as f32).abs())
        };
        let ((x, across), (y, down)) = (along(column, grid.width, corner % 2), along(row, grid.height, corner / 2));
        (y * (last + 1) + x, across * down)
    }

    /// The numbers in a row of [`angles`](Self::angles).
    pub fn angles_width(&self) -> u32 {
        self.heads.head_dim
    }

    /// A row for each patch, or none in a tower that does not rotate.
    pub fn angles(&self, grid: Size) -> Vec<f32> {
        let Some(rope) = &self.rope else { return Vec::new() };
        let (table, width): (Vec<_>, _) = (rope.table(0..grid.width.max(grid.height).into()).collect(), rope.width());
        let mut angles = Vec::new();
        for index in 0..grid.area() {
            for at in self.place(grid, index).into_iter().rev() {
                angles.extend_from_slice(&table[(at * width) as usize..][..width as usize]);
            }
        }
        angles
    }
}
