//! Chooses the next token on the device, so that the decode loop need not wait for the host.

use bytemuck::{Pod, Zeroable};

use super::Op;
use super::cursor::Cursor;
use super::interpreter::Interpreter;
use super::program::Program;
use super::softmax::softmax;
use super::view::View;
use crate::base::Result;
use crate::ensure;
use crate::runtime::Tensor;

/// The chosen token and 20 alternatives, each a u32 and the bits of its log probability.
pub const REPORT_WORDS: u32 = 2 * 21;
/// Tokens are compared as f32, which holds them exactly below this.
const MAX_TOKENS: u32 = (1 << 24) - 1;

/// How a token is chosen. In order: bias, penalties, mask, temperature, top-k, top-p, min-p, draw.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SamplerSettings {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: u32,
    pub top_p: f32,
    /// How far below the best a score may be, after the temperature: `-ln(min_p)`.
    pub reach: f32,
    pub seed: [u32; 2],
    /// 0 for no log probabilities, and else one more than the number of alternatives.
    pub reports: u32,
    pub repetition_penalty: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// Whether the mask applies. It is read only with [`Adjustments`].
    pub masked: u32,
}

/// What only requests with a bias, a penalty or a mask read. Each has an element for every token.
#[derive(Clone)]
pub struct Adjustments {
    /// In f32.
    pub bias: Tensor,
    /// In u32: twice the token's count in the reply, plus one if the prompt has it.
    pub history: Tensor,
}

#[derive(Clone)]
pub struct Sampler {
    /// The words of [`SamplerSettings`], then the mask: a bit for every token.
    pub settings: Tensor,
    pub adjustments: Option<Adjustments>,
    /// [`REPORT_WORDS`] long. It holds an id past the vocabulary if no token could be chosen.
    pub report: Tensor,
}

pub struct SampleOp {
    pub logits: View,
    pub sampler: Sampler,
    pub cursor: Cursor,
}

impl Program {
    /// Chooses a token from `logits [1, vocab]`, and moves the cursor on to it.
    pub fn sample(&mut self, logits: &View, sampler: Sampler, cursor: &Cursor) -> Result<()> {
        logits.expect_f32("sample", "logits", [1, logits.cols().min(MAX_TOKENS)])?;
        ensure!(logits.offset() == 0, ShapeMismatch, "sample: the logits do not start their memory");
        self.push(Op::Sample(SampleOp { logits: logits.clone(), sampler, cursor: cursor.clone() }));
        Ok(())
    }
}

impl SampleOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        let (logits, [position, count, step]) = (host.read_row(&self.logits, 0), self.cursor.header(host));
        let words = host.load(&self.sampler.settings, SamplerSettings::WORDS as usize + logits.len().div_ceil(32));
        let words: Vec<u32> = words.into_iter().map(|word| word as u32).collect();
        let (settings, mask) = words.split_at(SamplerSettings::WORDS as usize);
        let settings: SamplerSettings = bytemuck::pod_read_unaligned(bytemuck::cast_slice(settings));

        let scores = match &self.sampler.adjustments {
            Some(adjustments) => adjustments.reference(host, &logits, &settings, mask),
            None => logits.clone(),
        };
        let best = Some(ranked(&scores)[0]).filter(|&token| scores[token].is_finite());
        let token = if settings.temperature > 0.0 { best.map(|_| settings.draw(&scores, step as u32)) } else { best };

        let shares = softmax(&logits);
        let alternatives = ranked(&logits).into_iter().map(Some).chain(std::iter::repeat(None));
        for (rank, token) in
            std::iter::once(token).chain(alternatives).take(settings.reports.max(1) as usize).enumerate()
        {
            let entry = token.map_or([MAX_TOKENS, 0], |token| [token as u32, (shares[token].ln() as f32).to_bits()]);
            host.store(&self.sampler.report, 2 * rank, &entry.map(f64::from));
        }
        let token = token.unwrap_or(logits.len() - 1);
        host.store(self.cursor.tensor(), 0, &[position + count, 1, step + 1, token].map(|word| word as f64));
        if let Some(Adjustments { history, .. }) = &self.sampler.adjustments {
            host.store(history, token, &[host.load(history, logits.len())[token] + 2.0]);
        }
    }
}

impl Adjustments {
    /// The scores after the bias, the penalties and the mask, which leaves minus infinity.
    fn reference(&self, host: &Interpreter, logits: &[f64], settings: &SamplerSettings, mask: &[u32]) -> Vec<f64> {
        let [bias, history] = [&self.bias, &self.history].map(|tensor| host.load(tensor, logits.len()));
        let [repetition, presence, frequency] =
            [settings.repetition_penalty, settings.presence_penalty, settings.frequency_penalty].map(f64::from);
        let score = |token: usize| {
            if settings.masked != 0 && (mask[token / 32] >> (token % 32)) & 1 == 0 {
                return f64::NEG_INFINITY;
            }
            let (mut score, count) = (logits[token] + bias[token], (history[token] / 2.0).floor());
            if history[token] > 0.0 {
                score = if score < 0.0 { score * repetition } else { score / repetition };
            }
            score - count * frequency - count.min(1.0) * presence
        };
        (0..logits.len()).map(score).collect()
    }
}

impl SamplerSettings {
    pub const WORDS: u32 = size_of::<Self>() as u32 / 4;

    /// The probability of each token after transformers' temperature, top-k, top-p and min-p.
    pub fn distribution(&self, scores: &[f64]) -> Vec<f64> {
        let mut kept = ranked(scores);
        let best = scores[kept[0]];
        let weight = |token: &usize| ((scores[*token] - best) / f64::from(self.temperature)).exp();
        kept.truncate(if self.top_k == 0 { usize::MAX } else { self.top_k as usize });
        let mut missing = f64::from(self.top_p) * kept.iter().map(weight).sum::<f64>();
        kept.retain(|token| {
            let wanted = missing > 0.0;
            missing -= weight(token);
            wanted && weight(token) >= f64::from(-self.reach).exp()
        });
        let (total, mut shares) = (kept.iter().map(weight).sum::<f64>(), vec![0.0; scores.len()]);
        kept.iter().for_each(|token| shares[*token] = weight(token) / total);
        shares
    }

    /// A race of exponential clocks whose rates are the probabilities. Each clock's randomness is a hash of the seed,
    /// the step and its token, so every back end draws the same token.
    fn draw(&self, scores: &[f64], step: u32) -> usize {
        let mix = |bits: u32| {
            let bits = (bits ^ (bits >> 16)).wrapping_mul(0x7feb_352d);
            let bits = (bits ^ (bits >> 15)).wrapping_mul(0x846c_a68b);
            bits ^ (bits >> 16)
        };
        let [low, high] = self.seed;
        let keys = [1, 2]
            .map(|lane| mix(mix(mix(low.wrapping_add(lane)) ^ high).wrapping_add(step.wrapping_mul(0x9e37_79b9))));
        let speed = |(share, token): (f64, u32)| {
            let uniform = (f64::from(mix(mix(token ^ keys[0]).wrapping_add(keys[1]))) + 0.5) / 2_f64.powi(32);
            share / -(-uniform).ln_1p()
        };
        ranked(&self.distribution(scores).into_iter().zip(0..).map(speed).collect::<Vec<_>>())[0]
    }
}

/// Token ids, highest score first, and the lowest id first among equals.
fn ranked(scores: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}
