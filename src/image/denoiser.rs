//! The tensors and plans with which images of one shape are made.

use js_sys::Uint8Array;

use super::Size;
use super::spec::ImageSpec;
use crate::backend::{PacedRun, Plan, Planner};
use crate::base::Result;
use crate::models::flux2::{Pass, TokenPosition, Transformer};
use crate::models::vae::Vae;
use crate::object::Ref;
use crate::ops::{Output, Pairwise, Picture, Program, View};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

/// The distance between pictures along the first axis of a [`TokenPosition`].
const PICTURE_SPACING: u32 = 10;

/// The tokens of a request.
#[derive(Clone, PartialEq, Eq)]
pub struct TokenLayout {
    pub text: u32,
    pub output: Size,
    pub references: Vec<Size>,
}

impl TokenLayout {
    fn places(&self) -> Vec<TokenPosition> {
        let pictures = std::iter::once(&self.output).chain(&self.references).zip(0..).flat_map(|(grid, index)| {
            (0..grid.area()).map(move |token| [PICTURE_SPACING * index, token / grid.width, token % grid.width, 0])
        });
        (0..self.text).map(|position| [0, 0, 0, position]).chain(pictures).collect()
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Stage {
    Pass,
    Decode,
}

pub struct Denoiser {
    pub layout: TokenLayout,
    planner: Planner<Stage>,
    time: Tensor,
    prompt: Tensor,
    angles: Tensor,
    /// The sample as the step found it, then the references.
    tokens: Tensor,
    velocity: Tensor,
    /// How far a pass moves the sample along its velocity, repeated for each channel.
    distance: Tensor,
    sample: Tensor,
    latents: Tensor,
    rgba: Tensor,
}

impl Denoiser {
    pub fn new(runtime: &Runtime, spec: &ImageSpec, layout: TokenLayout) -> Result<Self> {
        let (config, places, output) = (&spec.transformer, layout.places(), layout.output.area());
        let (total, channels) = (places.len() as u32, config.channels);
        let floats = |rows, cols, purpose| runtime.zeros(&[rows, cols], DType::F32, purpose);
        Ok(Self {
            planner: Planner::new(runtime)?,
            time: floats(1, config.time_width, "the noise level")?,
            prompt: floats(layout.text, config.text_width, "the prompt")?,
            angles: upload(runtime, total, DType::F32, &config.angles(&places), "the rotations")?,
            tokens: floats(total - layout.text, channels, "the latent tokens")?,
            velocity: floats(output, channels, "the velocity")?,
            distance: floats(1, channels, "the step size")?,
            sample: floats(output, channels, "the sample")?,
            latents: floats(4 * output, channels / 4, "the latents")?,
            rgba: runtime.zeros(&[output * spec.rules.token_side.pow(2)], DType::U32, "the pixels")?,
            layout,
        })
    }

    /// Sets the sample and the references, and gives the plan that [`pass`](Self::pass) takes.
    pub async fn begin(&self, transformer: &Transformer, sample: &[f32], references: &[f32]) -> Result<Ref<Plan>> {
        let record = |program: &mut Program| {
            let pass = Pass {
                time: View::of(&self.time)?,
                prompt: View::of(&self.prompt)?,
                latents: View::of(&self.tokens)?,
                angles: View::of(&self.angles)?,
                velocity: View::of(&self.velocity)?,
            };
            transformer.forward(program, &pass)?;
            let (distance, sample) = (View::of(&self.distance)?, View::of(&self.sample)?);
            program.pairwise(Pairwise::Multiply, &pass.velocity, &distance, Output::Onto(&sample)).map(drop)
        };
        let plan = self.planner.plan(Stage::Pass, record).await?;
        self.sample.write(0, sample)?;
        self.tokens.write(self.sample.byte_length(), references)?;
        Ok(plan)
    }

    /// Makes the passes that follow see the sample as it is now.
    pub fn begin_step(&self, time_features: &[f32]) -> Result<()> {
        self.time.write(0, time_features)?;
        self.copy(&self.sample, &self.tokens)
    }

    /// Moves the sample by `distance` times the velocity that the transformer gives it under `prompt`.
    pub async fn pass(&self, run: &mut PacedRun<'_>, plan: &Plan, prompt: &Tensor, distance: f32) -> Result<()> {
        self.distance.write(0, &vec![distance; self.distance.element_count() as usize])?;
        self.copy(prompt, &self.prompt)?;
        run.submit(plan).await
    }

    /// The sample after the passes that are submitted at the time of this call.
    pub fn read_sample(&self) -> Result<impl Future<Output = Result<Vec<f32>>> + use<>> {
        read_floats(&self.sample)
    }

    /// The RGBA bytes of `latents`.
    pub async fn decode(&self, run: &mut PacedRun<'_>, vae: &Vae, latents: &[f32]) -> Result<Uint8Array> {
        let record = |program: &mut Program| {
            let latents = Picture::new(2 * self.layout.output.width, vec![View::of(&self.latents)?])?;
            vae.decode(program, latents, &View::of(&self.rgba)?)
        };
        let plan = self.planner.plan(Stage::Decode, record).await?;
        self.latents.write(0, latents)?;
        run.submit(&plan).await?;
        let pixels = self.rgba.read(self.rgba.byte_length())?;
        run.finish().await?;
        pixels.await
    }

    fn copy(&self, from: &Tensor, to: &Tensor) -> Result<()> {
        let mut commands = self.planner.executor().commands()?;
        commands.copy(from, to)?;
        // The sample is read after every step, which reports a failure.
        commands.submit([&self.sample])
    }
}

/// A matrix of `rows` that holds `values`.
pub fn upload(
    runtime: &Runtime,
    rows: u32,
    dtype: DType,
    values: &[impl bytemuck::Pod],
    purpose: &str,
) -> Result<Tensor> {
    let tensor = runtime.zeros(&[rows, values.len() as u32 / rows], dtype, purpose)?;
    tensor.write(0, values).map(|()| tensor)
}

/// The contents of `tensor` after the work that is submitted at the time of this call.
pub fn read_floats(tensor: &Tensor) -> Result<impl Future<Output = Result<Vec<f32>>> + use<>> {
    let bytes = tensor.read(tensor.byte_length())?;
    Ok(async { Ok(bytemuck::pod_collect_to_vec(&bytes.await?.to_vec())) })
}
