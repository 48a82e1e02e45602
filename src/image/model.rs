//! Answers requests for images, one at a time and in order.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use js_sys::{Float32Array, Uint8Array};
use serde_json::Value;

use super::denoiser::TokenLayout;
use super::latents::channels_last;
use super::prompt::PromptReader;
use super::reference::Reference;
use super::request::ImageRequest;
use super::schedule::noise;
use super::session::{DenoiseProgress, ImageJob, ImageSession};
use super::spec::ImageSpec;
use crate::base::{Result, Signal};
use crate::media::{Bitmap, Size};
use crate::serve::{Host, Lease, LoadSettings, ModelInfo, ModelKind, Resident, Task};
use crate::source::{Checkpoint, Progress};
use crate::weights::Quantize;
use crate::{ensure, error};

/// The latents also live in wasm memory. The published model has 2^21 at 2048 pixels a side.
const MAX_LATENTS: u64 = 1 << 26;

/// A request as it arrives.
pub struct ImageCall {
    /// The fields that JSON can hold.
    pub body: Value,
    /// Each is decoded when it is awaited, so that only one photo is in memory at a time.
    pub references: Vec<LocalBoxFuture<'static, Result<Bitmap>>>,
    pub latents: Option<Float32Array>,
    /// For a request that names no seed.
    pub random_seed: u32,
    /// Takes the index of a step that is done, and the number of steps. Its error ends the request.
    pub on_step: Box<dyn Fn(u32, u32) -> Result<()>>,
}

pub struct Image {
    pub size: Size,
    pub rgba: Uint8Array,
    pub seed: u64,
}

pub struct ImageModel {
    spec: Rc<ImageSpec>,
    prompts: Rc<PromptReader>,
    host: Host<Resident<ImageSession>>,
}

impl ImageModel {
    pub async fn load(checkpoint: &Checkpoint, runtime: Lease, settings: &LoadSettings) -> Result<Self> {
        let spec = Rc::new(ImageSpec::read(checkpoint, settings.quantize).await?);
        spec.check_budget(&runtime)?;
        let prompts = Rc::new(PromptReader::read(checkpoint, spec.text.vocab_size).await?);
        let engine = Resident::load(runtime, spec.clone(), &settings.progress).await?;
        Ok(Self { spec, prompts, host: Host::new(ModelKind::Image, engine) })
    }

    /// Reads all that [`load`](Self::load) does, and keeps none of it.
    pub async fn download(checkpoint: &Checkpoint, progress: &Progress) -> Result<()> {
        let spec = ImageSpec::read(checkpoint, None).await?;
        PromptReader::read(checkpoint, spec.text.vocab_size).await?;
        for (weights, progress) in spec.measure()?.into_iter().zip(spec.share_progress(progress)?) {
            weights.download(&progress).await?;
        }
        Ok(())
    }

    /// Reads the configs and the headers alone.
    pub async fn inspect(checkpoint: &Checkpoint, quantize: Option<Quantize>) -> Result<ModelInfo> {
        ImageSpec::read(checkpoint, quantize).await?.describe(checkpoint.is_cached())
    }

    /// Checks a request and gives it a place in line.
    pub fn submit(&self, call: ImageCall, abort: &Signal) -> Result<Task<Image>> {
        self.host.submit(abort, |mut ticket| {
            let request = ImageRequest::read(&call.body, self.spec.rules, call.random_seed)?;
            let (spec, prompts) = (self.spec.clone(), self.prompts.clone());
            Ok(Box::pin(async move {
                let mut job = prepare(&spec, &prompts, &request, call).await?;
                let steps_done = |job: &ImageJob| job.state.borrow().steps_done;
                let rgba =
                    ticket.turn().await.run(&mut job, steps_done, async |session, job| session.run(job).await).await?;
                Ok(Image { size: job.layout.output.map(|side| side * spec.rules.token_side), rgba, seed: request.seed })
            }))
        })
    }
}

/// Does all that needs no GPU.
async fn prepare(spec: &ImageSpec, reader: &PromptReader, request: &ImageRequest, call: ImageCall) -> Result<ImageJob> {
    let rules = spec.rules;
    let mut references = Vec::new();
    for (index, bitmap) in call.references.into_iter().enumerate() {
        let reference = async { Reference::prepare(bitmap.await?, rules.token_side).await };
        references.push(reference.await.map_err(|error| error.context(format!("images[{index}]")))?);
    }
    let grid = |size: Size| size.map(|side| side / rules.token_side);
    let layout = TokenLayout {
        text: request.text_tokens,
        output: grid(request.size(references.first().map(|first| first.size), rules)),
        references: references.iter().map(|reference| grid(reference.size)).collect(),
    };

    let mut prompts = vec![(reader.tokens(&request.prompt, layout.text).await?, request.guidance.unwrap_or(1.0))];
    if let Some(guidance) = request.guidance {
        prompts.push((reader.tokens("", layout.text).await?, 1.0 - guidance));
    }
    let (channels, tokens) = (spec.transformer.channels, layout.output.area());
    ensure!(
        u64::from(channels) * u64::from(tokens) <= MAX_LATENTS,
        OutOfMemory,
        "expected at most {MAX_LATENTS} latent values, found {tokens} tokens of {channels}"
    );
    let planes = match &call.latents {
        Some(latents) => given_noise(latents, channels, layout.output)?,
        None => noise(request.seed, (channels * tokens) as usize),
    };
    let state = RefCell::new(DenoiseProgress { steps_done: 0, sample: channels_last(&planes, tokens as usize) });
    let sigmas = spec.schedule.sigmas(tokens, request.steps);
    Ok(ImageJob { layout, prompts, references, sigmas, state, on_step: call.on_step })
}

fn given_noise(latents: &Float32Array, channels: u32, grid: Size) -> Result<Vec<f32>> {
    let (Size { width, height }, expected, found) = (grid, channels * grid.area(), latents.length());
    ensure!(
        found == expected,
        ShapeMismatch,
        "latents: expected the {expected} numbers of [{channels}, {height}, {width}], found {found}"
    );
    let values = latents.to_vec();
    match values.iter().position(|value| !value.is_finite()) {
        Some(at) => Err(error!(InvalidArgument, "latents[{at}]: expected a finite number, found {}", values[at])),
        None => Ok(values),
    }
}
