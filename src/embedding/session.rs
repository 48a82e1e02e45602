//! An encoder on one device: inputs are packed end to end into batches, which a few plans run.

use futures::future::try_join;
use js_sys::{Float32Array, Uint8Array};

use crate::backend::webgpu::kernels::{Program, View};
use crate::backend::webgpu::{Pace, PacedRun, Planner};
use crate::base::Result;
use crate::gpu::Device;
use crate::models::encoder::{Encoder, EncoderConfig, EncoderInput};
use crate::runtime::{Runtime, Tensor};
use crate::source::{Progress, TensorIndex};
use crate::tensor::DType;
use crate::weights::{Quantize, WeightLoader};

/// The most tokens in a batch of several inputs.
const BATCH_TOKENS: u32 = 2048;
const MIN_ROWS: u32 = 16;

/// Makes an embedding of one input's states, `[tokens, hidden]`.
pub type Pool<'a> = &'a dyn Fn(&[f32]) -> Vec<f32>;

/// All that it takes to put an encoder on a device, once or again.
pub struct EmbeddingSpec {
    pub config: EncoderConfig,
    pub tensors: TensorIndex,
    /// No input has more tokens.
    pub max_length: u32,
    pub quantize: Option<Quantize>,
}

pub struct EmbeddingSession {
    config: EncoderConfig,
    encoder: Encoder,
    tokens: Tensor,
    positions: Tensor,
    /// All zero: each input is a first sentence.
    token_types: Tensor,
    ranges: Tensor,
    states: Tensor,
    /// By the number of rows.
    planner: Planner<u32>,
    pace: Pace,
}

impl EmbeddingSession {
    pub async fn load(runtime: &Runtime, spec: &EmbeddingSpec, progress: &Progress) -> Result<Self> {
        let EmbeddingSpec { config, tensors, max_length, quantize } = spec;
        let mut weights = WeightLoader::new(runtime, tensors)?.quantizing(*quantize);
        let encoder = Encoder::new(config, &mut weights)?;
        let rows = rows_for(BATCH_TOKENS.max(*max_length));
        let ids = |shape: &[u32]| runtime.zeros(shape, DType::U32, "a batch of tokens");
        let session = Self {
            config: config.clone(),
            encoder,
            tokens: ids(&[rows])?,
            positions: ids(&[rows])?,
            token_types: ids(&[rows])?,
            ranges: ids(&[rows, 2])?,
            states: runtime.zeros(&[rows, config.hidden_size], DType::F32, "a batch of hidden states")?,
            planner: Planner::new(runtime)?,
            pace: Pace::default(),
        };
        let warm = session.planner.warm(|program| session.record(MIN_ROWS, program));
        try_join(weights.load(progress), warm).await?;
        session.states.verify().await?;
        Ok(session)
    }

    pub fn device(&self) -> &Device {
        self.planner.device()
    }

    /// Adds the embedding of each input to `embeddings`. One batch is pooled while the GPU runs the next.
    pub async fn run(&self, inputs: &[Vec<u32>], pool: Pool<'_>, embeddings: &mut Vec<Vec<f32>>) -> Result<()> {
        let mut run = self.pace.begin(self.device());
        let mut earlier = None;
        for batch in batches(inputs).map(Some).chain([None]) {
            let started = match batch {
                Some(batch) => Some((batch, self.start(batch, &mut run).await?)),
                None => run.finish().await.map(|()| None)?,
            };
            let Some((batch, reading)) = std::mem::replace(&mut earlier, started) else { continue };
            let bytes: Uint8Array = reading.await?;
            let states =
                Float32Array::new_with_byte_offset_and_length(&bytes.buffer(), bytes.byte_offset(), bytes.length() / 4);
            let mut start = 0;
            for input in batch {
                let end = start + input.len() as u32 * self.config.hidden_size;
                embeddings.push(pool(&states.subarray(start, end).to_vec()));
                start = end;
            }
        }
        Ok(())
    }

    /// Submits a batch, and the read of its states.
    async fn start(
        &self,
        batch: &[Vec<u32>],
        run: &mut PacedRun<'_>,
    ) -> Result<impl Future<Output = Result<Uint8Array>> + use<>> {
        let tokens = batch.concat();
        let (count, rows) = (tokens.len() as u32, rows_for(tokens.len() as u32));
        let plan = self.planner.plan(rows, |program| self.record(rows, program)).await?;
        let positions: Vec<u32> = batch.iter().flat_map(|input| self.config.positions_of(input)).collect();
        let mut ranges: Vec<[u32; 2]> = Vec::new();
        for input in batch {
            let (start, end) = (ranges.len(), ranges.len() + input.len());
            ranges.resize(end, [start as u32, end as u32]);
        }
        // Rows of padding keep the tokens of some earlier batch, and see themselves alone.
        ranges.extend((count..rows).map(|row| [row, row + 1]));
        for (tensor, words) in
            [(&self.tokens, &tokens[..]), (&self.positions, &positions), (&self.ranges, ranges.as_flattened())]
        {
            tensor.buffer()?.write(0, bytemuck::cast_slice(words))?;
        }
        run.submit(&plan).await?;
        Ok(self.states.buffer()?.read(0, 4 * u64::from(count) * u64::from(self.config.hidden_size)))
    }

    fn record(&self, rows: u32, program: &mut Program) -> Result<()> {
        // Else a text's embedding would depend on the size of its batch.
        program.keep_f32();
        let ids = |tensor| View::of(tensor)?.slice_cols(0, rows);
        let input = EncoderInput {
            tokens: ids(&self.tokens)?,
            positions: ids(&self.positions)?,
            token_types: ids(&self.token_types)?,
            ranges: View::of(&self.ranges)?.slice_rows(0, rows)?,
        };
        self.encoder.forward(program, &input, &View::of(&self.states)?.slice_rows(0, rows)?)
    }
}

/// Runs of inputs that fit a batch together. A longer input is alone in its own.
fn batches(mut inputs: &[Vec<u32>]) -> impl Iterator<Item = &[Vec<u32>]> {
    std::iter::from_fn(move || {
        let mut tokens = 0;
        let fitting = inputs.iter().take_while(|input| {
            tokens += input.len();
            tokens <= BATCH_TOKENS as usize
        });
        let count = fitting.count().max(1);
        inputs.split_off(..count)
    })
}

/// The rows of the plan that runs `tokens`. Twelve sizes serve every batch of several inputs.
fn rows_for(tokens: u32) -> u32 {
    if tokens <= 256 { tokens.max(MIN_ROWS).next_power_of_two() } else { tokens.next_multiple_of(256) }
}
