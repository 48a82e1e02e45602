//! The tensors that the sampling kernel reads and writes.

use super::{Sampled, Sampling};
use crate::backend::Executor;
use crate::base::Result;
use crate::ops::{Adjustments, MAX_STEP_ROWS, REPORT_WORDS, Sampler, SamplerSettings};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;
use crate::{bail, ensure};

/// Below this a temperature is greedy in effect, and dividing by it could overflow.
const MIN_TEMPERATURE: f32 = 1e-6;
/// The kernel draws nothing this far below the best scaled score.
const FULL_REACH: f32 = 32.0;

pub struct SamplerState {
    vocab_size: u32,
    settings: Tensor,
    /// They take megabytes, so they get their memory from the first request that needs them.
    adjustments: Adjustments,
    has_adjustments: bool,
    /// Whether each slot has a bias or a penalty.
    is_adjusted: Vec<bool>,
    pub report: Tensor,
}

impl SamplerState {
    pub fn declare(runtime: &Runtime, vocab_size: u32, slots: u32) -> Result<Self> {
        Ok(Self {
            vocab_size,
            settings: runtime.deferred(&[slots, SamplerSettings::WORDS], DType::U32)?,
            adjustments: declare_adjustments(runtime, vocab_size, slots)?,
            has_adjustments: false,
            is_adjusted: vec![false; slots as usize],
            report: runtime.deferred(&[MAX_STEP_ROWS, REPORT_WORDS], DType::U32)?,
        })
    }

    pub async fn allocate(&self, executor: &Executor) -> Result<()> {
        executor.allocate(&[(&self.settings, "the sampler"), (&self.report, "the sampler")]).await
    }

    pub async fn allocate_adjustments(&mut self, executor: &Executor) -> Result<()> {
        if !self.has_adjustments {
            let Adjustments { bias, history, masks } = &self.adjustments;
            executor.allocate(&[bias, history, masks].map(|tensor| (tensor, "the sampler's penalties"))).await?;
            self.has_adjustments = true;
        }
        Ok(())
    }

    pub fn release_adjustments(&mut self, runtime: &Runtime) -> Result<()> {
        self.has_adjustments = false;
        self.adjustments = declare_adjustments(runtime, self.vocab_size, self.is_adjusted.len() as u32)?;
        Ok(())
    }

    pub fn operands(&self, adjusted: bool) -> Sampler {
        let adjustments = adjusted.then(|| self.adjustments.clone());
        Sampler { settings: self.settings.clone(), adjustments, report: self.report.clone() }
    }

    pub fn is_adjusted(&self, slot: u32) -> bool {
        self.is_adjusted[slot as usize]
    }

    /// Prepares a slot for a reply that has come as far as `reply`.
    pub fn set(&mut self, slot: u32, sampling: &Sampling, prompt: &[u32], reply: &[u32]) -> Result<()> {
        let &Sampling { temperature, top_k, top_p, repetition_penalty, presence_penalty, frequency_penalty, .. } =
            sampling;
        let settings = SamplerSettings {
            temperature: if temperature < MIN_TEMPERATURE || top_k == 1 { 0.0 } else { temperature.min(1e6) },
            top_k: if top_k < self.vocab_size { top_k } else { 0 },
            top_p,
            reach: (-sampling.min_p.ln()).clamp(0.0, FULL_REACH),
            seed: [sampling.seed as u32, (sampling.seed >> 32) as u32],
            reports: sampling.logprobs.map_or(0, |alternatives| alternatives + 1),
            repetition_penalty,
            presence_penalty,
            frequency_penalty,
            adjusted: sampling.is_adjusted().into(),
        };
        write_row(&self.settings, slot, bytemuck::cast_slice(&[settings]))?;
        self.is_adjusted[slot as usize] = sampling.is_adjusted();
        if !sampling.is_adjusted() {
            return Ok(());
        }
        let bias = sampling.logit_bias.iter().map(|&(token, bias)| (token, bias.to_bits()));
        write_row(&self.adjustments.bias, slot, &self.spread(bias, |_, bias| bias))?;
        let marks = prompt.iter().map(|&token| (token, 1)).chain(reply.iter().map(|&token| (token, 2)));
        let history = self.spread(marks, |word, mark| if mark == 1 { word | 1 } else { word + mark });
        write_row(&self.adjustments.history, slot, &history)
    }

    pub fn set_mask(&self, row: u32, mask: &[u32]) -> Result<()> {
        let mut words = mask.to_vec();
        words.resize(self.vocab_size.div_ceil(32) as usize, 0);
        write_row(&self.adjustments.masks, row, &words)
    }

    /// A word for each token, into which its `items` are merged.
    fn spread(&self, items: impl Iterator<Item = (u32, u32)>, merge: fn(u32, u32) -> u32) -> Vec<u32> {
        let mut words = vec![0; self.vocab_size as usize];
        for (token, item) in items {
            if let Some(word) = words.get_mut(token as usize) {
                *word = merge(*word, item);
            }
        }
        words
    }
}

fn declare_adjustments(runtime: &Runtime, vocab_size: u32, slots: u32) -> Result<Adjustments> {
    Ok(Adjustments {
        bias: runtime.deferred(&[slots, vocab_size.next_multiple_of(4)], DType::F32)?,
        history: runtime.deferred(&[slots, vocab_size.next_multiple_of(4)], DType::U32)?,
        masks: runtime.deferred(&[MAX_STEP_ROWS, vocab_size.div_ceil(32)], DType::U32)?,
    })
}

fn write_row(tensor: &Tensor, row: u32, words: &[u32]) -> Result<()> {
    tensor.write(4 * u64::from(row) * u64::from(tensor.shape()[1]), words)
}

impl Sampled {
    /// Reads what the kernel reported for one row.
    pub(super) fn read(report: &[u32], sampling: &Sampling, vocab_size: u32) -> Result<Self> {
        let mut choices = report.as_chunks().0.iter().map(|&[token, bits]| (token, f32::from_bits(bits).min(0.0)));
        let Some((token, logprob)) = choices.next() else { bail!(Internal, "the sampler's report is empty") };
        ensure!(
            token < vocab_size,
            InvalidModel,
            "expected a token to choose, found no allowed logit that is a number: the weights may be damaged"
        );
        let Some(alternatives) = sampling.logprobs else { return Ok(Self { token, ..Self::default() }) };
        let top = choices.take(alternatives as usize).filter(|&(token, _)| token < vocab_size).collect();
        Ok(Self { token, logprob, top })
    }
}
