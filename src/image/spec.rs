//! The configs and headers of a diffusers folder.

use futures::try_join;
use serde_json::Value;

use super::request::ImageRules;
use super::schedule::Schedule;
use crate::base::fields::Fields;
use crate::base::{Result, json};
use crate::ensure;
use crate::models::decoder::DecoderConfig;
use crate::models::flux2::{TextEncoder, Transformer, TransformerConfig};
use crate::models::vae::{Vae, VaeConfig};
use crate::runtime::Runtime;
use crate::serve::{ModelInfo, ModelKind};
use crate::source::{Checkpoint, Part, Progress, TensorIndex};
use crate::weights::{Quantize, WeightLoader, budget};

const PIPELINE: &str = "Flux2KleinPipeline";
const WEIGHTS: &str = "diffusion_pytorch_model";

/// All that it takes to put an image model's networks on a device, once or again.
pub struct ImageSpec {
    pub(super) rules: ImageRules,
    pub(super) schedule: Schedule,
    pub(super) text: DecoderConfig,
    pub(super) transformer: TransformerConfig,
    pub(super) vae: VaeConfig,
    /// For the text encoder and the transformer.
    quantize: Option<Quantize>,
    text_tensors: TensorIndex,
    transformer_tensors: TensorIndex,
    vae_tensors: TensorIndex,
}

impl ImageSpec {
    pub async fn read(checkpoint: &Checkpoint, quantize: Option<Quantize>) -> Result<Self> {
        let distilled =
            read_config(checkpoint, ModelKind::PIPELINE_INDEX, |index| match index.string("_class_name")? {
                Some(PIPELINE) => Ok(index.flag("is_distilled")?.unwrap_or(false)),
                _ => Err(index.unsupported("_class_name", PIPELINE)),
            })
            .await?;
        let (schedule, text, transformer, vae) = try_join!(
            read_config(checkpoint, "scheduler/scheduler_config.json", Schedule::read),
            read_config(checkpoint, "text_encoder/config.json", DecoderConfig::read),
            read_config(checkpoint, "transformer/config.json", TransformerConfig::read),
            read_config(checkpoint, "vae/config.json", VaeConfig::read),
        )?;
        TextEncoder::check(&text, transformer.text_width)?;
        let (expected, found) = (4 * vae.latent_channels, transformer.channels);
        ensure!(
            found == expected,
            InvalidModel,
            "transformer/config.json: expected in_channels to be the {expected} of the VAE's patches, found {found}"
        );
        let ((text_tensors, _), (transformer_tensors, _), (vae_tensors, _)) = try_join!(
            checkpoint.tensors(Part { folder: "text_encoder", stem: "model" }),
            checkpoint.tensors(Part { folder: "transformer", stem: WEIGHTS }),
            checkpoint.tensors(Part { folder: "vae", stem: WEIGHTS }),
        )?;
        let rules = ImageRules { distilled, token_side: 2 * vae.scale() };
        Ok(Self { rules, schedule, text, transformer, vae, quantize, text_tensors, transformer_tensors, vae_tensors })
    }

    pub fn describe(&self, cached: bool) -> Result<ModelInfo> {
        Ok(ModelInfo::new(PIPELINE, &self.measure()?, cached))
    }

    /// What the VAE, the transformer and the text encoder each take.
    pub(super) fn measure(&self) -> Result<[WeightLoader; 3]> {
        Ok([
            budget::measure(&self.vae_tensors, None, &|weights| self.vae(weights).map(drop))?,
            budget::measure(&self.transformer_tensors, self.quantize, &|weights| self.transformer(weights).map(drop))?,
            budget::measure(&self.text_tensors, self.quantize, &|weights| self.text_encoder(weights).map(drop))?,
        ])
    }

    /// For the VAE, the transformer and the text encoder, which load in that order: reports that make one count.
    pub(super) fn share_progress(&self, progress: &Progress) -> Result<[Progress; 3]> {
        let [vae, transformer, text] = self.measure()?.map(|weights| weights.download_bytes());
        Ok([0, vae, vae + transformer].map(|before| {
            let progress = progress.clone();
            Progress::new(move |phase, loaded, _| progress.report(phase, before + loaded, vae + transformer + text))
        }))
    }

    /// Refuses a budget that cannot hold each large network in turn beside the VAE.
    pub(super) fn check_budget(&self, runtime: &Runtime) -> Result<()> {
        let ([vae, ..], quantize) = (self.measure()?.map(|weights| weights.gpu_bytes()), self.quantize);
        budget::check(runtime, &self.transformer_tensors, quantize, vae, &|weights| {
            self.transformer(weights).map(drop)
        })?;
        budget::check(runtime, &self.text_tensors, quantize, vae, &|weights| self.text_encoder(weights).map(drop))
    }

    pub(super) async fn load_text_encoder(&self, runtime: &Runtime, progress: &Progress) -> Result<TextEncoder> {
        let weights = WeightLoader::new(runtime, &self.text_tensors)?.quantizing(self.quantize);
        load(weights, |weights| self.text_encoder(weights), progress).await
    }

    pub(super) async fn load_transformer(&self, runtime: &Runtime, progress: &Progress) -> Result<Transformer> {
        let weights = WeightLoader::new(runtime, &self.transformer_tensors)?.quantizing(self.quantize);
        load(weights, |weights| self.transformer(weights), progress).await
    }

    pub(super) async fn load_vae(&self, runtime: &Runtime, progress: &Progress) -> Result<Vae> {
        load(WeightLoader::new(runtime, &self.vae_tensors)?, |weights| self.vae(weights), progress).await
    }

    fn text_encoder(&self, weights: &mut WeightLoader) -> Result<TextEncoder> {
        TextEncoder::new(&self.text, weights).map_err(|error| error.context("text_encoder"))
    }

    fn transformer(&self, weights: &mut WeightLoader) -> Result<Transformer> {
        Transformer::new(&self.transformer, weights).map_err(|error| error.context("transformer"))
    }

    fn vae(&self, weights: &mut WeightLoader) -> Result<Vae> {
        Vae::new(&self.vae, weights).map_err(|error| error.context("vae"))
    }
}

async fn load<T>(
    mut weights: WeightLoader,
    declare: impl FnOnce(&mut WeightLoader) -> Result<T>,
    progress: &Progress,
) -> Result<T> {
    let network = declare(&mut weights)?;
    weights.load(progress).await.map(|()| network)
}

async fn read_config<T>(checkpoint: &Checkpoint, path: &str, read: impl Fn(&Fields) -> Result<T>) -> Result<T> {
    read(&Fields::of_file(path, &json::parse::<Value>(path, &checkpoint.read(path).await?)?))
}
