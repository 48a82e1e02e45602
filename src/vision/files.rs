//! Where a tower's config, its processor's settings and its weights are. Nothing is read until the first picture.

use std::cell::OnceCell;

use serde_json::json;

use super::processor::Processor;
use crate::base::fields::Fields;
use crate::base::{Result, json};
use crate::models::vit::{TowerConfig, TowerFamily};
use crate::source::{Checkpoint, GgufHeader, TensorIndex};
use crate::{bail, ensure};

const CONFIG: &str = "config.json";
/// Newer checkpoints have the second file's fields in a section of the first.
const PROCESSOR_FILES: [&str; 2] = ["processor_config.json", "preprocessor_config.json"];
/// The published processors' settings, for a GGUF file that leaves them out: Qwen's fewest pixels, and how many of
/// SmolVLM's tiles make a picture's longer side.
const USUAL_MIN_PIXELS: u32 = 1 << 16;
const USUAL_TILES_ACROSS: u32 = 4;

pub(super) struct TowerFiles {
    family: TowerFamily,
    checkpoint: Checkpoint,
    /// Those of the decoder, among which safetensors have the tower's.
    tensors: TensorIndex,
    hidden_size: u32,
    read: OnceCell<(Processor, TensorIndex)>,
}

impl TowerFiles {
    pub fn new(family: TowerFamily, checkpoint: Checkpoint, tensors: TensorIndex, hidden_size: u32) -> Self {
        Self { family, checkpoint, tensors, hidden_size, read: OnceCell::new() }
    }

    /// A failure is tried again by the next call.
    pub async fn read(&self) -> Result<&(Processor, TensorIndex)> {
        if let Some(known) = self.read.get() {
            return Ok(known);
        }
        let found = match self.tensors.is_gguf() {
            true => {
                let (tensors, header) = Box::pin(self.checkpoint.projector()).await?;
                (self.of_projector(&header)?, tensors)
            }
            false => (Box::pin(self.of_json_files()).await?, self.tensors.clone()),
        };
        self.checkpoint.remember_files().await;
        Ok(self.read.get_or_init(|| found))
    }

    async fn of_json_files(&self) -> Result<Processor> {
        let config = self.checkpoint.read_json(CONFIG).await?;
        if config["vision_config"].is_null() {
            bail!(InvalidArgument, "this model cannot see, as its {CONFIG} has no vision_config");
        }
        let tower = TowerConfig::read(self.family, &Fields::of_file(CONFIG, &config), self.hidden_size)?;
        let mut file = PROCESSOR_FILES[0];
        let mut settings = self.checkpoint.read_json(file).await?["image_processor"].clone();
        if !settings.is_object() {
            file = PROCESSOR_FILES[1];
            settings = json::parse(file, &self.checkpoint.read(file).await?)?;
        }
        Processor::new(tower, &Fields::of_file(file, &settings))
    }

    /// Reads the metadata as the two files of transformers that it was made from.
    fn of_projector(&self, GgufHeader { path, metadata }: &GgufHeader) -> Result<Processor> {
        let file = Fields::of_file(path, metadata.scalars());
        let kind = if self.family == TowerFamily::Qwen { "qwen3vl_merger" } else { "idefics3" };
        if file.string("clip.projector_type")? != Some(kind) {
            return Err(file.unsupported("clip.projector_type", &format!("{kind} beside this model")));
        }
        let own = |key: &str| metadata.scalars()[format!("clip.vision.{key}")].clone();
        let size = |key: &str| file.size(&format!("clip.vision.{key}"));
        let (found, expected) = (size("projection_dim")?, self.hidden_size);
        ensure!(
            found == expected,
            InvalidModel,
            "{path}: expected tokens of the model's width {expected}, found {found}"
        );
        let (side, patch) = (size("image_size")?, size("patch_size")?);
        let (heads, layers) = (size("attention.head_count")?, size("block_count")?);
        let deepstack = metadata.values("clip.vision.is_deepstack_layers", layers as usize).unwrap_or_default();
        let config = json!({ "scale_factor": own("projector.scale_factor"), "vision_config": {
            "hidden_size": size("embedding_length")?, "intermediate_size": size("feed_forward_length")?,
            "patch_size": patch, "layer_norm_eps": own("attention.layer_norm_epsilon"),
            "num_hidden_layers": layers, "num_attention_heads": heads, "image_size": side,
            "depth": layers, "num_heads": heads, "num_position_embeddings": (side / patch).saturating_pow(2),
            "spatial_merge_size": own("spatial_merge_size"), "temporal_patch_size": 1,
            "deepstack_visual_indexes": deepstack.contains(&true.into()).then_some("some layers"),
        }});
        let three = |key: &str| metadata.values(&format!("clip.vision.{key}"), 3);
        let stated = |key: &str, usual: u32| own(key).as_u64().unwrap_or(usual.into());
        let settings = json!({
            "image_mean": three("image_mean"), "image_std": three("image_std"),
            "max_image_size": { "longest_edge": side },
            "size": { "longest_edge": stated("preproc_image_size", USUAL_TILES_ACROSS.saturating_mul(side)) },
            "min_pixels": stated("image_min_pixels", USUAL_MIN_PIXELS), "max_pixels": stated("image_max_pixels", u32::MAX),
        });
        let tower = TowerConfig::read(self.family, &Fields::of_file(path, &config), self.hidden_size)?;
        Processor::new(tower, &Fields::of_file(path, &settings))
    }
}
