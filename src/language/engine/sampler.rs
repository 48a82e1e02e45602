//! The tensors that the sampling kernel reads and writes.

use super::{Sampled, Sampling};
use crate::backend::Executor;
use crate::base::Result;
use crate::ops::{Adjustments, REPORT_WORDS, Sampler, SamplerSettings};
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
    adjustments: Adjustments,
    pub report: Tensor,
}

impl SamplerState {
    pub fn declare(runtime: &Runtime, vocab_size: u32) -> Result<Self> {
        let words = |count: u32| runtime.deferred(&[count], DType::U32);
        Ok(Self {
            vocab_size,
            settings: words(SamplerSettings::WORDS + vocab_size.div_ceil(32))?,
            adjustments: Adjustments {
                bias: runtime.deferred(&[vocab_size], DType::F32)?,
                history: words(vocab_size)?,
            },
            report: words(REPORT_WORDS)?,
        })
    }

    pub async fn allocate(&self, executor: &Executor) -> Result<()> {
        let Self { settings, adjustments: Adjustments { bias, history }, report, .. } = self;
        executor.allocate(&[settings, bias, history, report].map(|tensor| (tensor, "the sampler"))).await
    }

    pub fn operands(&self, adjusted: bool) -> Sampler {
        let adjustments = adjusted.then(|| self.adjustments.clone());
        Sampler { settings: self.settings.clone(), adjustments, report: self.report.clone() }
    }

    /// Prepares for a reply that has come as far as `reply`. Returns whether the kernel needs the adjustments.
    pub fn begin(&self, sampling: &Sampling, masked: bool, prompt: &[u32], reply: &[u32]) -> Result<bool> {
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
            masked: masked.into(),
        };
        self.settings.write(0, &[settings])?;

        let penalised = repetition_penalty != 1.0 || presence_penalty != 0.0 || frequency_penalty != 0.0;
        if !penalised && !masked && sampling.logit_bias.is_empty() {
            return Ok(false);
        }
        let bias = sampling.logit_bias.iter().map(|&(token, bias)| (token, bias.to_bits()));
        self.fill(&self.adjustments.bias, bias, |_, bias| bias)?;
        let marks = prompt.iter().map(|&token| (token, 1)).chain(reply.iter().map(|&token| (token, 2)));
        self.fill(&self.adjustments.history, marks, |word, mark| if mark == 1 { word | 1 } else { word + mark })?;
        Ok(true)
    }

    pub fn set_mask(&self, mut mask: Vec<u32>) -> Result<()> {
        mask.resize(self.vocab_size.div_ceil(32) as usize, 0);
        self.settings.write(size_of::<SamplerSettings>() as u64, &mask)
    }

    /// Reads what the kernel wrote to `report`.
    pub fn parse(&self, report: &[u8], sampling: &Sampling) -> Result<Sampled> {
        let words: Vec<[u32; 2]> = bytemuck::pod_collect_to_vec(report);
        let mut choices = words.into_iter().map(|[token, bits]| (token, f32::from_bits(bits).min(0.0)));
        let Some((token, logprob)) = choices.next() else { bail!(Internal, "the sampler's report is empty") };
        ensure!(
            token < self.vocab_size,
            InvalidModel,
            "expected a token to choose, found no allowed logit that is a number: the weights may be damaged"
        );
        let Some(alternatives) = sampling.logprobs else { return Ok(Sampled { token, ..Sampled::default() }) };
        let top = choices.take(alternatives as usize).filter(|&(token, _)| token < self.vocab_size).collect();
        Ok(Sampled { token, logprob, top })
    }

    fn fill(&self, tensor: &Tensor, items: impl Iterator<Item = (u32, u32)>, merge: fn(u32, u32) -> u32) -> Result<()> {
        let mut words = vec![0; self.vocab_size as usize];
        for (token, item) in items {
            if let Some(word) = words.get_mut(token as usize) {
                *word = merge(*word, item);
            }
        }
        tensor.write(0, &words)
    }
}
