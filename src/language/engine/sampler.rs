//! The tensors that the sampling kernel reads and writes.

use super::{Sampled, Sampling};
use crate::backend::webgpu::kernels::{Adjustments, REPORT_BYTES, Sampler, SamplerSettings};
use crate::base::Result;
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;
use crate::{bail, ensure};

const SETTINGS_BYTES: u32 = size_of::<SamplerSettings>() as u32;
/// Below this a temperature is greedy in effect, and dividing by it could overflow.
const MIN_TEMPERATURE: f32 = 1e-6;
/// The kernel draws nothing this far below the best scaled score.
const FULL_REACH: f32 = 32.0;

pub(super) struct SamplerState {
    vocab_size: u32,
    settings: Tensor,
    adjustments: Adjustments,
    pub report: Tensor,
}

impl SamplerState {
    pub fn new(runtime: &Runtime, vocab_size: u32) -> Result<Self> {
        let words = |count: u32| runtime.zeros(&[count], DType::U32, "the sampler");
        Ok(Self {
            vocab_size,
            settings: words(SETTINGS_BYTES / 4 + vocab_size.div_ceil(32))?,
            adjustments: Adjustments { bias: words(vocab_size)?, history: words(vocab_size)? },
            report: words(REPORT_BYTES as u32 / 4)?,
        })
    }

    /// Fails if memory was lacking for the tensors that no plan of a load binds.
    pub async fn verify(&self) -> Result<()> {
        self.adjustments.bias.buffer()?.verify().await?;
        self.adjustments.history.buffer()?.verify().await
    }

    pub fn operands(&self, adjusted: bool) -> Sampler<'_> {
        Sampler { settings: &self.settings, adjustments: adjusted.then_some(&self.adjustments), report: &self.report }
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
        self.settings.buffer()?.write(0, bytemuck::bytes_of(&settings))?;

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
        self.settings.buffer()?.write(SETTINGS_BYTES.into(), bytemuck::cast_slice(&mask))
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
        tensor.buffer()?.write(0, bytemuck::cast_slice(&words))
    }
}
