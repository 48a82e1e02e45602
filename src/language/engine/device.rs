//! Runs the scheduler's rows on a device.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::future::try_join_all;
use wasm_bindgen_futures::spawn_local;

use super::Sampling;
use super::angles::Angles;
use super::network::{Network, Pass};
use super::scheduler::{MAX_UNREAD_STEPS, PREFILL_CHUNK, StateGroup, StepPart, Stepper};
use super::session::LanguageSpec;
use crate::backend::{Executor, Pace, PacedRun, Plan, Planner, ReadbackRing};
use crate::base::js_host::warn;
use crate::base::{Code, Result};
use crate::object::Ref;
use crate::ops::Row;
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;
use crate::vision::FIRST_PICTURE_ID;
use crate::weights::WeightLoader;

const WARM_UP_TOKENS: usize = 128;
/// The multiplications of a chunk on the CPU, which are a second or two of one core's. After an abort, the next request
/// has to wait for the end of one.
const CPU_CHUNK_WORK: u64 = 36_000_000_000;
/// With fewer tokens, the time would go into reading the weights.
const MIN_CPU_CHUNK: u32 = 64;

/// A network with its plans, and the submissions that are on their way.
pub struct DeviceStepper {
    runtime: Runtime,
    executor: Executor,
    spec: Rc<LanguageSpec>,
    network: Network,
    /// Holds one page of one layer's state while it is copied.
    staging: Tensor,
    planner: Planner<Pass>,
    /// For each size of step that has been asked for, whether its shaders are compiled.
    compiled: BTreeMap<u32, Rc<Cell<bool>>>,
    ring: ReadbackRing,
    pace: Pace,
    /// The prefills since the last report.
    prefills: Option<PacedRun>,
}

impl DeviceStepper {
    /// Declares the weights in `weights`, which the caller loads.
    pub async fn new(runtime: &Runtime, spec: &Rc<LanguageSpec>, weights: &mut WeightLoader) -> Result<Self> {
        let network = Network::declare(runtime, &spec.config, weights, spec.context_length, spec.parallel)?;
        weights.check_adapters()?;
        let planner = Planner::new(runtime)?;
        planner.calibrate(|program| network.record(Pass::Body { rows: 1 }, program)).await?;
        let executor = planner.executor();
        let staging = runtime.deferred(&[(network.largest_page_bytes() / 4) as u32], DType::U32)?;
        executor.allocate(&[(&staging, "a page of state")]).await?;
        network.allocate(&executor).await?;
        Ok(Self {
            ring: ReadbackRing::new(&executor, &network.sampler.report, MAX_UNREAD_STEPS).await?,
            runtime: runtime.clone(),
            executor,
            spec: spec.clone(),
            network,
            staging,
            planner,
            compiled: BTreeMap::new(),
            pace: Pace::default(),
            prefills: None,
        })
    }

    pub fn groups(&self) -> Vec<StateGroup> {
        self.network.pools.iter().map(|pool| pool.describe(self.executor.max_tensor_bytes())).collect()
    }

    /// The most tokens of a prefill, for a model of that many `parameters`.
    pub fn chunk_tokens(&self, parameters: u64) -> u32 {
        let fitting = if self.executor.is_cpu() { CPU_CHUNK_WORK / parameters.max(1) } else { u64::MAX };
        (fitting.min(PREFILL_CHUNK.into()) as u32 / MIN_CPU_CHUNK).max(1) * MIN_CPU_CHUNK
    }

    pub async fn compile_first_passes(&self) -> Result<()> {
        let prefills = [1, PREFILL_CHUNK.min(self.spec.context_length)].map(Pass::prefill);
        self.start_compiling([step_passes(1, false), prefills].concat()).await?.await
    }

    /// Plans the first step. On a GPU it also runs a short prompt of padding, which changes no state: a driver does
    /// much of its work at a pipeline's or a buffer's first use, and the [`Pace`] has yet to learn the device's speed.
    pub async fn warm_up(&mut self) -> Result<()> {
        self.network.angles.allocate(&self.executor, &self.spec.config).await?;
        for pass in step_passes(1, false) {
            self.plan(pass).await?;
        }
        if self.executor.is_software() {
            return Ok(());
        }
        let padding = [Row { flags: Row::PADDING, ..Row::default() }; WARM_UP_TOKENS];
        match self.prefill(&padding[..WARM_UP_TOKENS.min(self.spec.context_length as usize)]).await {
            Err(error) if error.code == Code::OutOfMemory => return Ok(()),
            outcome => outcome?,
        }
        self.step(&padding[..1], StepPart::Both).await?;
        self.next_report().await.map(drop)
    }

    async fn start_compiling(&self, passes: Vec<Pass>) -> Result<impl Future<Output = Result<()>> + use<>> {
        let mut compiling = Vec::new();
        for pass in passes {
            compiling.push(self.planner.start_compiling(|program| self.network.record(pass, program)).await?);
        }
        Ok(async { try_join_all(compiling).await.map(drop) })
    }

    async fn plan(&self, pass: Pass) -> Result<Ref<Plan>> {
        self.planner.plan(pass, &[pass.rows()], |program| self.network.record(pass, program)).await
    }

    async fn reserve_angles(&mut self, rows: &[Row]) -> Result<()> {
        let needed = rows.iter().map(|row| row.angles.max(row.position) + 1).max().unwrap_or(0);
        if needed > self.network.angles.rows() {
            self.planner.clear();
            self.network.angles = Angles::declare(&self.runtime, &self.spec.config, needed, self.spec.context_length)?;
            self.network.angles.allocate(&self.executor, &self.spec.config).await?;
        }
        Ok(())
    }

    /// Writes the row table of a prefill, with the embeddings and the angles of the pictures' tokens in it.
    fn set_rows_with_pictures(&self, rows: &[Row], pass: Pass, tensor: &Tensor) -> Result<()> {
        let (mut rows, mut values, mut places) = (Row::padded(rows, pass.rows()), Vec::new(), Vec::new());
        for row in &rows {
            places.push(self.spec.gallery.add_row(row.token, &mut values)?);
        }
        self.network.angles.place_in_grids(&self.spec.config, &mut rows, &places)?;
        self.network.set_rows(&rows, pass)?;
        tensor.write(0, &values)
    }

    async fn finish_prefills(&mut self) -> Result<()> {
        match self.prefills.take() {
            Some(mut run) => run.finish().await,
            None => Ok(()),
        }
    }
}

fn step_passes(rows: u32, adjusted: bool) -> [Pass; 2] {
    [Pass::Body { rows }, Pass::Head { rows, adjusted }]
}

impl Stepper for DeviceStepper {
    fn spare_bytes(&self) -> u64 {
        self.runtime.ledger().available()
    }

    async fn resize(&mut self, group: usize, pages: u32, kept: u32) -> Result<()> {
        self.planner.clear();
        self.network.pools[group].resize(&self.runtime, &self.executor, pages, kept).await
    }

    fn copy_page(&mut self, group: usize, from: u32, to: u32) -> Result<()> {
        let mut commands = self.executor.commands()?;
        self.network.pools[group].copy_page(&mut commands, &self.staging, from, to)?;
        self.ring.submit_without_report(commands);
        Ok(())
    }

    fn set_pages(&mut self, group: usize, slot: u32, first: u32, pages: &[u32]) -> Result<()> {
        self.network.set_pages(group, slot, first, pages)
    }

    async fn set_sampling(&mut self, slot: u32, sampling: &Sampling, prompt: &[u32], reply: &[u32]) -> Result<()> {
        if sampling.is_adjusted() {
            self.network.sampler.allocate_adjustments(&self.executor).await?;
        }
        self.network.sampler.set(slot, sampling, prompt, reply)
    }

    async fn set_mask(&mut self, row: u32, mask: &[u32]) -> Result<()> {
        self.network.sampler.allocate_adjustments(&self.executor).await?;
        self.network.sampler.set_mask(row, mask)
    }

    async fn prefill(&mut self, rows: &[Row]) -> Result<()> {
        self.reserve_angles(rows).await?;
        let has_pictures = rows.iter().any(|row| row.token >= FIRST_PICTURE_ID);
        if has_pictures && self.network.pictures.is_none() {
            let tensor = self.runtime.deferred(&[PREFILL_CHUNK, self.spec.config.hidden_size], DType::F32)?;
            self.executor.allocate(&[(&tensor, "the rows of pictures")]).await?;
            self.network.pictures = Some(tensor);
        }
        let size = self.executor.plan_rows(rows.len(), |count| Pass::prefill(count).rows());
        let pass = Pass::Prefill { rows: size, has_pictures };
        let plan = self.plan(pass).await?;
        match self.network.pictures.as_ref().filter(|_| has_pictures) {
            Some(tensor) => self.set_rows_with_pictures(rows, pass, tensor)?,
            None => self.network.set_rows(rows, pass)?,
        }
        if let Some(run) = &mut self.prefills {
            return run.submit(&plan).await;
        }
        // The GPU has nothing else to do just now, unless steps are on their way.
        let run = self.prefills.insert(self.executor.begin(&self.pace));
        futures::try_join!(self.ring.time_answer(), run.submit(&plan)).map(drop)
    }

    /// A size compiles in the background from the first time that it is wanted. Tokens are the same at any size.
    async fn ready_rows(&mut self, wanted: u32) -> Result<u32> {
        if self.executor.is_cpu() {
            return Ok(wanted);
        }
        let size = wanted.next_power_of_two();
        if size > 1 && !self.compiled.contains_key(&size) {
            let compiling = self.start_compiling(step_passes(size, false).into()).await?;
            let is_done = self.compiled.entry(size).or_default().clone();
            spawn_local(async move {
                match compiling.await {
                    Err(error) if error.code == Code::KernelCompile => {
                        warn(&format!("Holdfast goes on without steps of {size} rows: {}", error.message));
                    }
                    outcome => is_done.set(outcome.is_ok()),
                }
            });
        }
        let ready = self.compiled.range(..=size).filter(|(_, is_done)| is_done.get());
        Ok(ready.map(|(&size, _)| size).fold(1, u32::max).min(wanted))
    }

    async fn step(&mut self, rows: &[Row], part: StepPart) -> Result<()> {
        self.reserve_angles(rows).await?;
        let adjusted =
            rows.iter().any(|row| row.flags & Row::MASKED != 0 || self.network.sampler.is_adjusted(row.slot));
        let passes = step_passes(self.executor.plan_rows(rows.len(), u32::next_power_of_two), adjusted);
        let mut plans = Vec::new();
        for (pass, skipped_by) in passes.into_iter().zip([StepPart::Head, StepPart::Body]) {
            if part != skipped_by {
                plans.push(self.plan(pass).await?);
            }
        }
        self.network.set_rows(rows, passes[0])?;
        if part == StepPart::Body {
            return self.ring.run_ahead(&plans[0]);
        }
        let mut commands = self.executor.commands()?;
        plans.iter().for_each(|plan| commands.run(plan));
        self.ring.submit(commands)
    }

    fn wants_step(&self) -> bool {
        self.ring.has_room()
    }

    fn answers_slowly(&self) -> bool {
        self.ring.answers_slowly()
    }

    async fn next_report(&mut self) -> Result<Vec<u32>> {
        self.finish_prefills().await?;
        self.ring.next().await
    }

    async fn settle(&mut self) -> Result<()> {
        self.finish_prefills().await?;
        self.ring.settle().await
    }

    fn release(&mut self) -> Result<()> {
        self.prefills = None;
        self.ring.abandon();
        self.planner.clear();
        self.network.pools.iter_mut().for_each(|pool| pool.clear());
        (self.network.angles, self.network.pictures) = (Angles::default(), None);
        self.network.sampler.release_adjustments(&self.runtime)
    }
}
