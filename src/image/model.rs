//! Answers requests for images, one at a time and in order, and outlives the loss of its device.

use std::cell::RefCell;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use js_sys::{Float32Array, Uint8Array};
use serde_json::Value;

use super::Size;
use super::denoiser::TokenLayout;
use super::latents::channels_last;
use super::prompt::PromptReader;
use super::reference::{Bitmap, Reference};
use super::request::ImageRequest;
use super::schedule::noise;
use super::session::{DenoiseProgress, ImageJob, ImageSession};
use super::spec::ImageSpec;
use crate::backend::Executor;
use crate::base::{Result, Signal};
use crate::runtime::{Retries, Runtime};
use crate::serve::{Lease, Queue};
use crate::source::{Checkpoint, Progress};
use crate::weights::Quantize;
use crate::{ensure, error};

/// The latents also live in wasm memory. The published model has 2^21 at 2048 pixels a side.
const MAX_LATENTS: u64 = 1 << 26;

const MAX_REFERENCES: usize = 4;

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

/// Dropping it ends every request with `disposed`, and frees the model.
pub struct ImageModel {
    spec: Rc<ImageSpec>,
    prompts: Rc<PromptReader>,
    queue: Rc<Queue<ImageEngine>>,
    disposed: Signal,
}

impl ImageModel {
    pub async fn load(
        checkpoint: &Checkpoint,
        runtime: Option<Runtime>,
        quantize: Option<Quantize>,
        progress: &Progress,
    ) -> Result<Self> {
        let runtime = Lease::new(runtime).await?;
        runtime.ready_device().await?;
        let spec = Rc::new(ImageSpec::read(checkpoint, quantize).await?);
        spec.check_budget(&runtime)?;
        let prompts = Rc::new(PromptReader::read(checkpoint, spec.text.vocab_size).await?);
        let mut engine = ImageEngine { spec: spec.clone(), session: None, runtime };
        let mut retries = Retries::default();
        while let Err(error) = engine.preload(progress).await {
            retries.after(&engine.runtime, error).await?;
        }
        Ok(Self { spec, prompts, queue: Queue::new(engine), disposed: Signal::default() })
    }

    /// Checks a request and gives it a place in line. The task must be polled or dropped, or those behind it wait.
    pub fn submit(&self, call: ImageCall) -> Result<impl Future<Output = Result<Image>> + use<>> {
        let request = ImageRequest::read(&call.body, self.spec.rules, call.random_seed)?;
        let count = call.references.len();
        ensure!(count <= MAX_REFERENCES, InvalidArgument, "images: expected at most {MAX_REFERENCES}, found {count}");
        let (spec, prompts, disposed) = (self.spec.clone(), self.prompts.clone(), self.disposed.clone());
        let mut ticket = self.queue.join();
        let work = async move {
            let job = prepare(&spec, &prompts, &request, call).await?;
            let rgba = ticket.turn().await.generate(&job).await?;
            Ok(Image { size: job.layout.output.map(|side| side * spec.rules.token_side), rgba, seed: request.seed })
        };
        Ok(async move { disposed.race(work).await })
    }
}

impl Drop for ImageModel {
    fn drop(&mut self) {
        self.disposed.fire(error!(Disposed, "the image model has already been disposed"));
        self.queue.close();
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

    let mut prompts = vec![(reader.tokens(&request.prompt, layout.text)?, request.guidance.unwrap_or(1.0))];
    if let Some(guidance) = request.guidance {
        prompts.push((reader.tokens("", layout.text)?, 1.0 - guidance));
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

struct ImageEngine {
    spec: Rc<ImageSpec>,
    /// Absent after a loss, until the next device has one.
    session: Option<ImageSession>,
    runtime: Lease,
}

impl ImageEngine {
    /// Loads the three networks, with one count of their bytes.
    async fn preload(&mut self, progress: &Progress) -> Result<()> {
        let [vae, transformer, text] = self.spec.measure()?.map(|weights| weights.download_bytes());
        let after = |before: u64| {
            let progress = progress.clone();
            Progress::new(move |phase, loaded, _| progress.report(phase, before + loaded, vae + transformer + text))
        };
        self.session(&after(0)).await?.preload(&after(vae), &after(vae + transformer)).await
    }

    async fn session(&mut self, progress: &Progress) -> Result<&mut ImageSession> {
        let executor = Executor::when_ready(&self.runtime).await?;
        let session = match self.session.take().filter(|session| session.executor() == executor) {
            Some(kept) => kept,
            None => ImageSession::new(&self.runtime, &self.spec, progress).await?,
        };
        Ok(self.session.insert(session))
    }

    async fn generate(&mut self, job: &ImageJob) -> Result<Uint8Array> {
        let mut retries = Retries::default();
        loop {
            let before = job.state.borrow().steps_done;
            let error = match async { self.session(&Progress::default()).await?.run(job).await }.await {
                Ok(rgba) => return Ok(rgba),
                Err(error) => error,
            };
            if job.state.borrow().steps_done > before {
                retries.progressed();
            }
            retries.after(&self.runtime, error).await?;
        }
    }
}
