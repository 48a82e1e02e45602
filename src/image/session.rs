//! An image model on one device: the stages of an image, and which networks stay in memory between them.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::{ready, try_join};
use js_sys::Uint8Array;

use super::denoiser::{Denoiser, TokenLayout, read_floats, upload};
use super::job::ImageJob;
use super::latents::Patching;
use super::preview::{PROBE, Previewer};
use super::prompt::PromptTokens;
use super::rehearsal::rehearse;
use super::spec::ImageSpec;
use crate::backend::{Executor, Pace, Planner};
use crate::base::{Code, Result};
use crate::error;
use crate::media::Rgb;
use crate::models::flux2::{TextEncoder, TextEncoderInput, Transformer};
use crate::models::vae::Vae;
use crate::object::Lru;
use crate::ops::{Picture, Program, View};
use crate::runtime::{Runtime, Tensor};
use crate::serve::Session;
use crate::source::{Progress, Source};
use crate::tensor::DType;

const KEPT_PROMPTS: usize = 4;
/// The scratch memory of an image with more tokens is not kept for the next.
const MAX_KEPT_TOKENS: u32 = 4096;

/// What can be given up when memory runs out, in the order in which it is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holding {
    Denoiser,
    TextEncoder,
    Transformer,
    Embeddings,
}

pub struct ImageSession {
    runtime: Runtime,
    executor: Executor,
    spec: Rc<ImageSpec>,
    pace: Pace,
    vae: Vae,
    patching: Patching,
    text_encoder: Option<TextEncoder>,
    transformer: Option<Transformer>,
    /// The transformer with the last image's LoRAs, if it had any.
    adapted: Option<(Vec<(Source, f32)>, Transformer)>,
    previewer: Option<Previewer>,
    embeddings: Lru<PromptTokens, Tensor>,
    /// That of the last image.
    denoiser: Option<Denoiser>,
}

impl Session for ImageSession {
    type Spec = ImageSpec;

    /// Loads the VAE. The other networks are loaded when they are needed.
    async fn load(runtime: &Runtime, spec: &Rc<ImageSpec>, progress: &Progress) -> Result<Self> {
        let [of_vae, ..] = spec.share_progress(progress)?;
        let record = |program: &mut Program| {
            // A size that this device cannot make is for the request that asks for it to refuse.
            _ = rehearse(runtime, spec, program);
            Ok(())
        };
        let planner = Planner::<()>::new(runtime)?;
        planner.calibrate(record).await?;
        planner.compile_in_background(record).await;
        let vae = spec.load_vae(runtime, &of_vae).await?;
        Ok(Self {
            runtime: runtime.clone(),
            executor: Executor::of(runtime)?,
            spec: spec.clone(),
            pace: Pace::default(),
            patching: Patching::new(&read_floats(&vae.statistics)?.await?, spec.vae.latent_eps),
            vae,
            text_encoder: None,
            transformer: None,
            adapted: None,
            previewer: None,
            embeddings: Lru::new(KEPT_PROMPTS),
            denoiser: None,
        })
    }

    /// Loads both large networks. If only one fits, the text encoder stays, which the first image needs first.
    async fn preload(&mut self, progress: &Progress) -> Result<()> {
        let [_, of_transformer, of_text] = &self.spec.share_progress(progress)?;
        self.load_transformer(of_transformer).await?;
        self.with_room(Some(Holding::TextEncoder), async |session| session.load_text_encoder(of_text).await).await
    }
}

impl ImageSession {
    /// Takes `job` from where it stands to its RGBA bytes.
    pub async fn run(&mut self, job: &ImageJob) -> Result<Uint8Array> {
        /// Frees the working memory of a large image, however its job ends.
        struct Trim<'a>(&'a mut ImageSession);
        impl Drop for Trim<'_> {
            fn drop(&mut self) {
                self.0.denoiser.take_if(|denoiser| denoiser.layout.output.area() > MAX_KEPT_TOKENS);
            }
        }
        Trim(self).0.run_stages(job).await
    }

    async fn run_stages(&mut self, job: &ImageJob) -> Result<Uint8Array> {
        self.denoiser.take_if(|denoiser| denoiser.layout != job.layout);
        if self.adapted.as_ref().map_or(&[][..], |(loras, _)| loras) != job.loras {
            // The denoiser's plan has the weights that it was made with.
            (self.adapted, self.denoiser) = (None, None);
        }
        if !job.steps_left().is_empty() {
            let (mut prompts, mut references) = (Vec::new(), Vec::new());
            for (tokens, share) in &job.prompts {
                let embed = async |session: &mut Self| session.embed(tokens).await;
                prompts.push((self.with_room(Some(Holding::TextEncoder), embed).await?, *share));
            }
            for reference in &job.references {
                references.extend(self.with_room(None, async |session| session.encode(reference).await).await?);
            }
            if job.wants_previews && self.previewer.is_none() {
                self.previewer = Some(self.with_room(None, async |session| session.fit_previewer().await).await?);
            }
            let denoise = async |session: &mut Self| session.denoise(job, &prompts, &references).await;
            self.with_room(Some(Holding::Transformer), denoise).await?;
        }
        self.with_room(None, async |session| session.decode(job).await).await
    }

    /// Runs `work`. Each time that memory runs out, it gives up one more holding but `needed`, and tries again.
    async fn with_room<T>(&mut self, needed: Option<Holding>, work: impl AsyncFn(&mut Self) -> Result<T>) -> Result<T> {
        let all = [Holding::Denoiser, Holding::TextEncoder, Holding::Transformer, Holding::Embeddings];
        let mut spare = all.into_iter().filter(|&holding| Some(holding) != needed);
        loop {
            let error = match work(self).await {
                Err(error) if error.code == Code::OutOfMemory => error,
                Err(error) if error.code == Code::Internal => {
                    // A copy that the GPU refused would fail every later read of its sample.
                    self.denoiser = None;
                    return Err(error);
                }
                outcome => return outcome,
            };
            // Its plans refer to the transformer, and it may hold a buffer that failed.
            self.denoiser = None;
            match spare.next().ok_or(error)? {
                Holding::Denoiser => {}
                Holding::TextEncoder => self.text_encoder = None,
                Holding::Transformer => (self.transformer, self.adapted) = (None, None),
                Holding::Embeddings => self.embeddings.clear(),
            }
            // The device frees memory only when the work that used it is done.
            self.executor.idle().await?;
        }
    }

    async fn load_text_encoder(&mut self, progress: &Progress) -> Result<()> {
        if self.text_encoder.is_none() {
            self.text_encoder = Some(self.spec.load_text_encoder(&self.runtime, progress).await?);
        }
        Ok(())
    }

    async fn load_transformer(&mut self, progress: &Progress) -> Result<()> {
        if self.transformer.is_none() {
            self.transformer = Some(self.spec.load_transformer(&self.runtime, progress).await?);
        }
        Ok(())
    }

    async fn prepare_denoiser(&mut self, layout: &TokenLayout) -> Result<()> {
        if self.denoiser.is_none() {
            self.denoiser = Some(Denoiser::new(&self.runtime, &self.spec, layout.clone()).await?);
        }
        Ok(())
    }

    /// Runs a program to its end, and frees its scratch memory.
    async fn run_once(&self, record: impl FnOnce(&mut Program) -> Result<()>) -> Result<()> {
        let plan = Planner::new(&self.runtime)?.plan((), &[], record).await?;
        let mut run = self.executor.begin(&self.pace);
        run.submit(&plan).await?;
        run.finish().await
    }

    async fn embed(&mut self, tokens: &PromptTokens) -> Result<Tensor> {
        if let Some(embedding) = self.embeddings.get(tokens) {
            return Ok(embedding);
        }
        self.load_text_encoder(&Progress::default()).await?;
        let (runtime, encoder, length) = (&self.runtime, held(&self.text_encoder)?, tokens.ids.len() as u32);
        let embedding = runtime.zeros(&[length, self.spec.transformer.text_width], DType::F32, "an embedding")?;
        let prompt = TextEncoderInput {
            tokens: View::of(&upload(runtime, 1, DType::U32, &tokens.ids, "the prompt's tokens")?)?,
            ranges: View::of(&upload(runtime, length, DType::U32, &tokens.ranges(), "the prompt's mask")?)?,
            angles: View::of(&upload(runtime, length, DType::F32, &encoder.angles(length), "the prompt's rotations")?)?,
            embedding: View::of(&embedding)?,
        };
        self.run_once(|program| encoder.forward(program, &prompt)).await?;
        self.embeddings.insert(tokens.clone(), embedding.clone());
        Ok(embedding)
    }

    /// The tokens of a reference.
    async fn encode(&self, reference: &Rgb) -> Result<Vec<f32>> {
        let (size, ImageSpec { rules, vae, .. }) = (reference.size, &*self.spec);
        let grid = size.map(|side| side / rules.token_side);
        let colours = upload(&self.runtime, size.area(), DType::F32, &reference.colours(), "a reference image")?;
        let latents =
            self.runtime.zeros(&[4 * grid.area(), vae.latent_channels], DType::F32, "a reference's latents")?;
        let picture = Picture::new(size.width, vec![View::of(&colours)?])?;
        self.run_once(|program| self.vae.encode(program, picture, &View::of(&latents)?)).await?;
        Ok(self.patching.to_tokens(&read_floats(&latents)?.await?, grid))
    }

    async fn fit_previewer(&self) -> Result<Previewer> {
        let (probe, side) = (Previewer::probe(self.spec.transformer.channels), self.spec.rules.token_side);
        let latents = self.patching.to_latents(&probe, PROBE);
        let latents = upload(&self.runtime, 4 * PROBE.area(), DType::F32, &latents, "the previews' probe")?;
        let rgba = self.runtime.zeros(&[PROBE.area() * side * side], DType::U32, "the previews' probe")?;
        let picture = Picture::new(2 * PROBE.width, vec![View::of(&latents)?])?;
        self.run_once(|program| self.vae.decode(program, picture, &View::of(&rgba)?)).await?;
        Ok(Previewer::fit(&probe, &rgba.read(rgba.byte_length())?.await?.to_vec(), side))
    }

    /// The Euler steps. Without a mask, the sample of each is read while the next one runs, so the GPU never waits.
    async fn denoise(&mut self, job: &ImageJob, prompts: &[(Tensor, f32)], references: &[f32]) -> Result<()> {
        self.load_transformer(&Progress::default()).await?;
        if self.adapted.is_none() && !job.loras.is_empty() {
            let adapting = Box::pin(self.spec.adapt(&self.runtime, held(&self.transformer)?, &job.loras));
            self.adapted = Some((job.loras.clone(), self.executor.closed().race(adapting).await?));
        }
        self.prepare_denoiser(&job.layout).await?;
        let transformer = self.adapted.as_ref().map_or(held(&self.transformer)?, |(_, adapted)| adapted);
        let (denoiser, previewer) = (held(&self.denoiser)?, self.previewer.as_ref().filter(|_| job.wants_previews));
        let plan = denoiser.begin(transformer, references).await?;
        job.begin(references);
        denoiser.set_sample(&job.sample.borrow())?;
        let mut run = self.executor.begin(&self.pace);
        let mut finishing = ready(Ok(())).boxed_local();
        for step in job.steps_left() {
            let (sigma, next) = (job.sigmas[step], job.sigmas[step + 1]);
            let submit = async {
                denoiser.begin_step(&self.spec.transformer.time_features(sigma))?;
                for (prompt, share) in prompts {
                    denoiser.pass(&mut run, &plan, prompt, share * (next - sigma)).await?;
                }
                denoiser.read_sample()
            };
            let ((), sample) = try_join(finishing, submit).await?;
            finishing = async move { job.finish_step(step, sample.await?, references, previewer) }.boxed_local();
            if job.has_mask() {
                std::mem::replace(&mut finishing, ready(Ok(())).boxed_local()).await?;
                denoiser.set_sample(&job.sample.borrow())?;
            }
        }
        run.finish().await?;
        finishing.await
    }

    async fn decode(&mut self, job: &ImageJob) -> Result<Uint8Array> {
        self.prepare_denoiser(&job.layout).await?;
        let latents = self.patching.to_latents(&job.sample.borrow(), job.layout.output);
        held(&self.denoiser)?.decode(&mut self.executor.begin(&self.pace), &self.vae, &latents).await
    }
}

fn held<T>(holding: &Option<T>) -> Result<&T> {
    holding.as_ref().ok_or_else(|| error!(Internal, "a part of the image model was used while it was not loaded"))
}
