//! An encoder on one device: inputs are packed end to end into batches, which a few plans run.

use std::rc::Rc;

use futures::future::{LocalBoxFuture, try_join};
use js_sys::Uint8Array;

use super::head::HeadSpec;
use super::network::{BATCH_INPUTS, BATCH_TOKENS, EncoderNetwork, rows_for};
use crate::backend::{Pace, PacedRun, Planner};
use crate::base::Result;
use crate::base::pause::Pause;
use crate::models::encoder::EncoderConfig;
use crate::ops::Pooling;
use crate::runtime::Runtime;
use crate::serve::Session;
use crate::source::{Progress, TensorIndex};
use crate::weights::{Quantize, WeightLoader};

pub struct Input {
    pub ids: Vec<u32>,
    /// Of each token in a pair of texts. It is empty for one text.
    pub types: Vec<u32>,
}

/// Makes a request's input of this index, which is mostly tokenizing.
pub type ReadInput<'a> = &'a dyn Fn(usize) -> LocalBoxFuture<'a, Result<Input>>;

/// How far a request has come, which is all that a new device needs to go on with it.
#[derive(Default)]
pub struct Job {
    inputs: Vec<Input>,
    pub vectors: Vec<Vec<f32>>,
}

impl Job {
    pub fn tokens(&self) -> usize {
        self.inputs.iter().map(|input| input.ids.len()).sum()
    }

    /// Reads inputs as far as it takes to know where the batch from `start` ends. A longer input is alone in its own.
    async fn end_of_batch(&mut self, start: usize, count: usize, read: ReadInput<'_>) -> Result<usize> {
        let (most, mut tokens, mut pause) = (count.min(start + BATCH_INPUTS as usize), 0, Pause::start());
        for index in start..most {
            if index == self.inputs.len() {
                self.inputs.push(read(index).await?);
                pause.if_due().await;
            }
            tokens += self.inputs[index].ids.len();
            if tokens > BATCH_TOKENS as usize {
                return Ok(index.max(start + 1));
            }
        }
        Ok(most)
    }
}

/// All that it takes to put an encoder on a device, once or again.
pub struct EmbeddingSpec {
    pub config: EncoderConfig,
    pub poolings: Vec<Pooling>,
    pub head: HeadSpec,
    pub tensors: TensorIndex,
    /// No input has more tokens.
    pub max_length: u32,
    pub quantize: Option<Quantize>,
}

pub struct EmbeddingSession {
    config: EncoderConfig,
    network: EncoderNetwork,
    planner: Planner<()>,
    pace: Pace,
}

impl Session for EmbeddingSession {
    type Spec = EmbeddingSpec;

    async fn load(runtime: &Runtime, spec: &Rc<EmbeddingSpec>, progress: &Progress) -> Result<Self> {
        let EmbeddingSpec { config, poolings, head, tensors, max_length, quantize } = &**spec;
        let mut weights = WeightLoader::new(runtime, tensors)?.quantizing(*quantize);
        let network = EncoderNetwork::declare(runtime, config, (poolings, head), &mut weights, *max_length)?;
        let session = Self { config: config.clone(), network, planner: Planner::new(runtime)?, pace: Pace::default() };
        session.network.allocate(config, &session.planner.executor()).await?;
        let warm = session.planner.warm(|program| session.network.record(rows_for(1), program));
        try_join(weights.load(progress), warm).await?;
        Ok(session)
    }
}

impl EmbeddingSession {
    /// Makes a vector of each of `count` inputs, going on from what `job` has. Tokenizing takes about as long as a
    /// fast GPU does, so one batch is read while the one before it runs.
    pub async fn run(&self, count: usize, read: ReadInput<'_>, job: &mut Job) -> Result<()> {
        let mut run = self.planner.executor().begin(&self.pace);
        let (mut start, mut earlier) = (job.vectors.len(), None);
        while job.vectors.len() < count {
            let end = job.end_of_batch(start, count, read).await?;
            let started = match &job.inputs[start..end] {
                [] => run.finish().await.map(|()| None)?,
                batch => Some(self.start(batch, &mut run).await?),
            };
            start = end;
            let Some(reading) = std::mem::replace(&mut earlier, started) else { continue };
            let values: Vec<f32> = bytemuck::pod_collect_to_vec(&reading.await?.to_vec());
            job.vectors.extend(values.chunks(self.network.vectors.shape()[1] as usize).map(Vec::from));
        }
        Ok(())
    }

    /// Submits a batch, and the read of its vectors.
    async fn start(
        &self,
        batch: &[Input],
        run: &mut PacedRun,
    ) -> Result<impl Future<Output = Result<Uint8Array>> + use<>> {
        let (config, network) = (&self.config, &self.network);
        let (mut tokens, mut positions, mut types, mut ranges) = (vec![], vec![], vec![], [vec![], vec![]]);
        // The places that no input takes pool the first token.
        let mut spans = vec![[0, 1]; BATCH_INPUTS as usize];
        for (Input { ids, types: own_types }, span) in batch.iter().zip(&mut spans) {
            let rows = tokens.len() as u32..(tokens.len() + ids.len()) as u32;
            *span = [rows.start, rows.end];
            tokens.extend_from_slice(ids);
            positions.extend(config.positions_of(ids));
            types.extend_from_slice(own_types);
            types.resize(tokens.len(), 0);
            for (ranges, is_windowed) in ranges.iter_mut().zip([false, true]) {
                ranges.extend(config.ranges_of(rows.clone(), is_windowed));
            }
        }
        let (count, rows) = (tokens.len() as u32, self.planner.executor().plan_rows(tokens.len(), rows_for));
        let plan = self.planner.plan((), &[rows], |program| network.record(rows, program)).await?;
        for (mut ranges, tensor) in ranges.into_iter().zip(&network.ranges) {
            // Rows of padding keep the tokens of some earlier batch, and see themselves alone.
            ranges.extend((count..rows).map(|row| [row, row + 1]));
            tensor.write(0, &ranges)?;
        }
        network.tokens.write(0, &tokens)?;
        network.positions.write(0, &positions)?;
        network.token_types.write(0, &types)?;
        network.spans.write(0, &spans)?;
        run.submit(&plan).await?;
        network.vectors.read(4 * batch.len() as u64 * u64::from(network.vectors.shape()[1]))
    }
}
