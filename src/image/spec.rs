//! The configs and headers of a diffusers folder, and of the parts that take the place of its own.

use futures::try_join;
use serde_json::Value;

use super::request::ImageRules;
use super::schedule::Schedule;
use crate::base::fields::Fields;
use crate::base::{Result, json};
use crate::ensure;
use crate::models::decoder::{DecoderConfig, read_gguf};
use crate::models::flux2::{TextEncoder, Transformer, TransformerConfig};
use crate::models::vae::{Vae, VaeConfig};
use crate::runtime::Runtime;
use crate::serve::{LoadSettings, ModelInfo, ModelKind};
use crate::source::{Checkpoint, Part, Progress, Scope, Source, SourceOptions, TensorIndex, Wanted};
use crate::weights::{Adapter, Quantize, WeightLoader, budget};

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
    /// The option or the folder that the text encoder comes from.
    text_label: &'static str,
    lora_options: SourceOptions,
    text_tensors: TensorIndex,
    transformer_tensors: TensorIndex,
    vae_tensors: TensorIndex,
}

impl ImageSpec {
    pub async fn read(checkpoint: &Checkpoint, settings: &LoadSettings) -> Result<Self> {
        let distilled =
            read_config(checkpoint, ModelKind::PIPELINE_INDEX, |index| match index.string("_class_name")? {
                Some(PIPELINE) => Ok(index.flag("is_distilled")?.unwrap_or(false)),
                _ => Err(index.unsupported("_class_name", PIPELINE)),
            })
            .await?;
        let (schedule, text, transformer, mut vae) = try_join!(
            read_config(checkpoint, "scheduler/scheduler_config.json", Schedule::read),
            read_config(checkpoint, "text_encoder/config.json", DecoderConfig::read),
            read_config(checkpoint, "transformer/config.json", TransformerConfig::read),
            read_config(checkpoint, "vae/config.json", VaeConfig::read),
        )?;
        let (expected, found) = (4 * vae.latent_channels, transformer.channels);
        ensure!(
            found == expected,
            InvalidModel,
            "transformer/config.json: expected in_channels to be the {expected} of the VAE's patches, found {found}"
        );
        let parts = &settings.companions;
        let ((text, text_tensors), transformer_tensors, vae_tensors) = try_join!(
            read_text_encoder(checkpoint, parts.get("textEncoder"), text, transformer.text_width),
            read_transformer(checkpoint, parts.get("transformer"), &transformer),
            read_vae(checkpoint, parts.get("vae"), &mut vae),
        )?;
        Ok(Self {
            rules: ImageRules { distilled, token_side: 2 * vae.scale() },
            schedule,
            text,
            transformer,
            vae,
            quantize: settings.quantize,
            text_label: if parts.get("textEncoder").is_some() { "textEncoder" } else { "text_encoder" },
            lora_options: SourceOptions {
                revision: None,
                update: false,
                scope: Scope::Tensors,
                ..settings.source_options.clone()
            },
            text_tensors,
            transformer_tensors,
            vae_tensors,
        })
    }

    pub fn describe(&self, cached: bool) -> Result<ModelInfo> {
        Ok(ModelInfo::new(ModelKind::Image, PIPELINE, &self.measure()?, cached))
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

    /// For the VAE, the transformer and the text encoder.
    pub(super) fn parts(&self) -> [(&TensorIndex, Option<Quantize>); 3] {
        [(&self.vae_tensors, None), (&self.transformer_tensors, self.quantize), (&self.text_tensors, self.quantize)]
    }

    /// For those [`parts`](Self::parts).
    pub(super) fn loaders(&self, runtime: &Runtime) -> Result<[WeightLoader; 3]> {
        let loader = |(tensors, quantize)| WeightLoader::new(runtime, tensors).map(|own| own.quantizing(quantize));
        let [vae, transformer, text] = self.parts().map(loader);
        Ok([vae?, transformer?, text?])
    }

    pub(super) async fn load_text_encoder(&self, runtime: &Runtime, progress: &Progress) -> Result<TextEncoder> {
        let [.., weights] = self.loaders(runtime)?;
        load(weights, |weights| self.text_encoder(weights), progress).await
    }

    pub(super) async fn load_transformer(&self, runtime: &Runtime, progress: &Progress) -> Result<Transformer> {
        let [_, weights, _] = self.loaders(runtime)?;
        load(weights, |weights| self.transformer(weights), progress).await
    }

    pub(super) async fn load_vae(&self, runtime: &Runtime, progress: &Progress) -> Result<Vae> {
        let [weights, ..] = self.loaders(runtime)?;
        load(weights, |weights| self.vae(weights), progress).await
    }

    /// `base` with these LoRAs, each with its scale. The two share their weights.
    pub(super) async fn adapt(
        &self,
        runtime: &Runtime,
        base: &Transformer,
        loras: &[(Source, f32)],
    ) -> Result<Transformer> {
        let label = |index| format!("loras[{index}]");
        let wanted = |(index, (source, _)): (usize, &(Source, f32))| Wanted {
            source: source.clone(),
            options: self.lora_options.clone(),
            label: label(index),
        };
        let build = async |opened: &[Checkpoint]| {
            let mut adapters = Vec::new();
            for (index, (checkpoint, &(_, scale))) in opened.iter().zip(loras).enumerate() {
                let translate = |stored: &TensorIndex| self.transformer.loras_of(stored);
                let adapter = Adapter::read_single(checkpoint, label(index), scale.into(), translate).await;
                adapters.push(adapter.map_err(|error| error.context(label(index)))?);
            }
            let mut weights = WeightLoader::new(runtime, &TensorIndex::default())?;
            weights.adapt(&adapters);
            load(weights, |weights| base.adapted(weights), &Progress::default()).await
        };
        Checkpoint::load_all(loras.iter().enumerate().map(wanted).collect(), build).await
    }

    pub(super) fn text_encoder(&self, weights: &mut WeightLoader) -> Result<TextEncoder> {
        TextEncoder::new(&self.text, weights).map_err(|error| error.context(self.text_label))
    }

    pub(super) fn transformer(&self, weights: &mut WeightLoader) -> Result<Transformer> {
        Transformer::new(&self.transformer, weights).map_err(|error| error.context("transformer"))
    }

    pub(super) fn vae(&self, weights: &mut WeightLoader) -> Result<Vae> {
        Vae::new(&self.vae, weights).map_err(|error| error.context("vae"))
    }
}

/// A GGUF file or a folder has a config of its own. A single safetensors file takes `config`, that of `base`.
async fn read_text_encoder(
    base: &Checkpoint,
    part: Option<&Checkpoint>,
    config: DecoderConfig,
    width: u32,
) -> Result<(DecoderConfig, TensorIndex)> {
    const FOLDER: &str = "text_encoder";
    let Some(part) = part else {
        TextEncoder::check(&config, width).map_err(|error| error.context(FOLDER))?;
        return Ok((config, base.tensors(Part { folder: FOLDER, stem: "model" }).await?.0));
    };
    let read = async {
        let (config, tensors) = match part.find_tensors(FOLDER).await? {
            (tensors, Some(gguf)) => read_gguf(&gguf, tensors).await?,
            (tensors, None) => (read_own_config(part, &tensors, DecoderConfig::read).await?.unwrap_or(config), tensors),
        };
        TextEncoder::check(&config, width).map(|()| (config, tensors))
    };
    read.await.map_err(|error| error.context("textEncoder"))
}

async fn read_transformer(
    base: &Checkpoint,
    part: Option<&Checkpoint>,
    config: &TransformerConfig,
) -> Result<TensorIndex> {
    const FOLDER: &str = "transformer";
    let Some(part) = part else {
        return config.weights_of(&base.tensors(Part { folder: FOLDER, stem: WEIGHTS }).await?.0, false);
    };
    let read = async { config.weights_of(&part.find_tensors(FOLDER).await?.0, true) };
    read.await.map_err(|error| error.context(FOLDER))
}

async fn read_vae(base: &Checkpoint, part: Option<&Checkpoint>, config: &mut VaeConfig) -> Result<TensorIndex> {
    const FOLDER: &str = "vae";
    let Some(part) = part else { return Ok(base.tensors(Part { folder: FOLDER, stem: WEIGHTS }).await?.0) };
    let read = async { config.adopt(&part.find_tensors(FOLDER).await?.0) };
    read.await.map_err(|error| error.context(FOLDER))
}

/// The config beside a folder's `tensors`, if there is one.
async fn read_own_config<T>(
    part: &Checkpoint,
    tensors: &TensorIndex,
    read: impl Fn(&Fields) -> Result<T>,
) -> Result<Option<T>> {
    let Some(name) = tensors.names().next().filter(|_| part.is_folder()) else { return Ok(None) };
    let weights = tensors.get(name)?.0.path();
    let path = format!("{}config.json", &weights[..weights.rfind('/').map_or(0, |slash| slash + 1)]);
    if part.file_optional(&path).await?.is_none() {
        return Ok(None);
    }
    read_config(part, &path, read).await.map(Some)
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
