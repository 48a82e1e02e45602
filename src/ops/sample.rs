//! Chooses each row's next token on the device, so that the decode loop need not wait for the host.

use holdfast_cpu_protocol::{MAX_TOKENS, clock_bits, clock_keys};

use super::interpreter::Interpreter;
use super::program::Program;
use super::row_table::RowTable;
use super::softmax::softmax;
use super::view::View;
use super::{Op, REPORT_WORDS, Row, SamplerSettings};
use crate::base::Result;
use crate::ensure;
use crate::runtime::Tensor;

/// What only requests with a bias, a penalty or a mask read.
#[derive(Clone)]
pub struct Adjustments {
    /// In f32, for each slot and token, and padded to a multiple of four.
    pub bias: Tensor,
    /// Likewise, in u32: twice the token's count in the reply, plus one if the prompt has it. A row whose own token
    /// is part of the reply counts it here before it samples.
    pub history: Tensor,
    /// In u32, with a bit for each row of the program and each token.
    pub masks: Tensor,
}

#[derive(Clone)]
pub struct Sampler {
    /// The [`SamplerSettings`] of each slot.
    pub settings: Tensor,
    pub adjustments: Option<Adjustments>,
    /// [`REPORT_WORDS`] for each row. It holds an id past the vocabulary if no token could be chosen.
    pub report: Tensor,
}

pub struct SampleOp {
    pub logits: View,
    pub sampler: Sampler,
    pub rows: RowTable,
}

impl Program {
    /// Room for logits, whose rows start at multiples of four.
    pub fn logits_scratch(&mut self, rows: u32, vocab: u32) -> Result<View> {
        self.scratch(rows, vocab.next_multiple_of(4))?.slice_cols(0, vocab)
    }

    /// Chooses a token from each row of `logits [rows, vocab]`, and leaves each slot's last in the table's feed.
    pub fn sample(&mut self, logits: &View, sampler: Sampler, rows: &RowTable) -> Result<()> {
        logits.expect_f32("sample", "logits", [logits.rows(), logits.cols().min(MAX_TOKENS)])?;
        let is_aligned = logits.offset() == 0 && logits.stride() == logits.cols().next_multiple_of(4);
        ensure!(is_aligned, ShapeMismatch, "sample: the rows of the logits are not packed in fours");
        rows.check("sample", logits.rows())?;
        self.push(Op::Sample(SampleOp { logits: logits.clone(), sampler, rows: rows.clone() }));
        Ok(())
    }
}

impl SampleOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        for (index, row) in self.rows.read(host).into_iter().enumerate().filter(|(_, row)| !row.is_padding()) {
            let logits = host.read_row(&self.logits, index);
            let words = slot_words(host, &self.sampler.settings, row.slot, SamplerSettings::WORDS as usize);
            let settings: SamplerSettings = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words));
            let token = self.choose(host, (index as u32, row), &settings, &logits);

            let shares = softmax(&logits);
            let alternatives = ranked(&logits).into_iter().map(Some).chain(std::iter::repeat(None));
            let reported = std::iter::once(token).chain(alternatives).take(settings.reports.max(1) as usize);
            for (rank, token) in reported.enumerate() {
                let entry = |token: usize| [token as u32, (shares[token].ln() as f32).to_bits()];
                let at = index * REPORT_WORDS as usize + 2 * rank;
                host.store(&self.sampler.report, at, &token.map_or([MAX_TOKENS, 0], entry).map(f64::from));
            }
            host.store(&self.rows.feed, row.slot as usize, &[token.unwrap_or(logits.len() - 1) as f64]);
        }
    }

    fn choose(
        &self,
        host: &mut Interpreter,
        (index, row): (u32, Row),
        settings: &SamplerSettings,
        logits: &[f64],
    ) -> Option<usize> {
        let choose = |scores: &[f64]| {
            let best = Some(ranked(scores)[0]).filter(|&token| scores[token].is_finite());
            if settings.temperature > 0.0 { best.map(|_| draw(settings, scores, row.step)) } else { best }
        };
        let Some(adjustments) = &self.sampler.adjustments else { return choose(logits) };
        let scores =
            if settings.adjusted == 0 { logits.into() } else { adjustments.apply(host, row, settings, logits) };
        let mask = slot_words(host, &adjustments.masks, index, logits.len().div_ceil(32));
        let allows = |token: &usize| row.flags & Row::MASKED == 0 || (mask[token / 32] >> (token % 32)) & 1 == 1;
        let masked = |(token, &score)| if allows(&token) { score } else { f64::NEG_INFINITY };
        choose(&scores).filter(allows).or_else(|| choose(&scores.iter().enumerate().map(masked).collect::<Vec<_>>()))
    }
}

fn slot_row(host: &Interpreter, tensor: &Tensor, slot: u32, width: usize) -> Vec<f64> {
    host.load(tensor, (slot as usize + 1) * width).split_off(slot as usize * width)
}

fn slot_words(host: &Interpreter, tensor: &Tensor, slot: u32, width: usize) -> Vec<u32> {
    slot_row(host, tensor, slot, width).into_iter().map(|word| word as u32).collect()
}

impl Adjustments {
    /// Counts the row's token, and returns the scores after the bias and the penalties.
    fn apply(&self, host: &mut Interpreter, row: Row, settings: &SamplerSettings, logits: &[f64]) -> Vec<f64> {
        let width = logits.len().next_multiple_of(4);
        let [bias, mut history] = [&self.bias, &self.history].map(|tensor| slot_row(host, tensor, row.slot, width));
        if row.step > 0 {
            history[row.token as usize] += 2.0;
            host.store(&self.history, row.slot as usize * width, &history);
        }
        let [repetition, presence, frequency] =
            [settings.repetition_penalty, settings.presence_penalty, settings.frequency_penalty].map(f64::from);
        let score = |token: usize| {
            let (mut score, count) = (logits[token] + bias[token], (history[token] / 2.0).floor());
            if history[token] > 0.0 {
                score = if score < 0.0 { score * repetition } else { score / repetition };
            }
            score - count * frequency - count.min(1.0) * presence
        };
        (0..logits.len()).map(score).collect()
    }
}

/// The probability of each token after transformers' temperature, top-k, top-p and min-p.
pub fn token_distribution(settings: &SamplerSettings, scores: &[f64]) -> Vec<f64> {
    let mut kept = ranked(scores);
    let best = scores[kept[0]];
    let weight = |token: &usize| ((scores[*token] - best) / f64::from(settings.temperature)).exp();
    kept.truncate(if settings.top_k == 0 { usize::MAX } else { settings.top_k as usize });
    let mut missing = f64::from(settings.top_p) * kept.iter().map(weight).sum::<f64>();
    kept.retain(|token| {
        let wanted = missing > 0.0;
        missing -= weight(token);
        wanted && weight(token) >= f64::from(-settings.reach).exp()
    });
    let (total, mut shares) = (kept.iter().map(weight).sum::<f64>(), vec![0.0; scores.len()]);
    kept.iter().for_each(|token| shares[*token] = weight(token) / total);
    shares
}

/// A race of exponential clocks whose rates are the probabilities. Each clock's randomness is a hash of the seed,
/// the step and its token, so every back end draws the same token.
fn draw(settings: &SamplerSettings, scores: &[f64], step: u32) -> usize {
    let keys = clock_keys(settings.seed, step);
    let speed = |(share, token): (f64, u32)| {
        let uniform = (f64::from(clock_bits(keys, token)) + 0.5) / 2_f64.powi(32);
        share / -(-uniform).ln_1p()
    };
    ranked(&token_distribution(settings, scores).into_iter().zip(0..).map(speed).collect::<Vec<_>>())[0]
}

/// Token ids, highest score first, and the lowest id first among equals.
fn ranked(scores: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}
