//! Chooses each row's next token. A task takes the rows of one sequence in their order, since each adds to its history.

use core::arch::wasm32::*;
use std::cmp::Ordering;

use holdfast_cpu_protocol::{MAX_TOKENS, REPORT_WORDS, Row, Sample, SamplerSettings, clock_bits, clock_keys};

use crate::memory::{Address, Workspace};
use crate::plan::Plan;
use crate::view::{self, Rows};
use crate::{simd, tables};

/// A token with the bits of its score.
type Candidate = [u32; 2];

fn score(candidate: &Candidate) -> f32 {
    f32::from_bits(candidate[1])
}

/// Highest score first, and the lowest id first among equals.
fn by_rank(a: &Candidate, b: &Candidate) -> Ordering {
    score(b).total_cmp(&score(a)).then(a[0].cmp(&b[0]))
}

impl Plan {
    pub fn sample(&mut self, op: Sample) {
        let vocab = op.logits.cols as usize;
        self.stage(op.logits.rows as usize, &[vocab, vocab, 2 * vocab], move |first, workspace| {
            for index in tables::sequence_at(&op.rows, first).filter(|&at| !tables::row(&op.rows, at).is_padding()) {
                sample_row(&op, index, workspace.clone());
            }
        });
    }
}

fn sample_row(op: &Sample, index: usize, mut workspace: Workspace) {
    let (row, logits) = (tables::row(&op.rows, index), op.logits.floats(index));
    let settings: SamplerSettings =
        (Address::from(op.settings) + row.slot as usize * size_of::<SamplerSettings>()).load();
    let scores = workspace.take(logits.len());
    view::copy(logits, scores);
    if let Some([bias, history, _]) = op.adjustments.filter(|_| settings.adjusted != 0) {
        let own = |tensor| Address::from(tensor) + 4 * row.slot as usize * logits.len().next_multiple_of(4);
        let history = own(history).slice_mut::<u32>(logits.len());
        if let Some(count) = history.get_mut(tables::token(&op.rows, row) as usize).filter(|_| row.step > 0) {
            *count += 2;
        }
        adjust(scores, own(bias).slice(logits.len()), history, &settings);
    }
    let mut token = choose(scores, &settings, row.step, workspace.clone());
    if let Some([_, _, masks]) = op.adjustments.filter(|_| row.flags & Row::MASKED != 0) {
        let words = logits.len().div_ceil(32);
        let mask: &[u32] = (Address::from(masks) + 4 * index * words).slice(words);
        let allows = |token: usize| (mask[token / 32] >> (token % 32)) & 1 == 1;
        if !token.is_some_and(allows) {
            (0..scores.len()).filter(|&token| !allows(token)).for_each(|token| scores[token] = f32::NEG_INFINITY);
            token = choose(scores, &settings, row.step, workspace.clone());
        }
    }
    tables::feed(&op.rows, row.slot).store(token.unwrap_or(logits.len() - 1) as u32);
    let report = Address::from(op.report) + 4 * index * REPORT_WORDS as usize;
    match settings.reports {
        0 => report.store([token.map_or(MAX_TOKENS, |token| token as u32), 0]),
        count => write_report(report.slice_mut(count as usize), token, logits, workspace),
    }
}

fn adjust(scores: &mut [f32], bias: &[f32], history: &[u32], settings: &SamplerSettings) {
    scores.iter_mut().zip(bias).for_each(|(score, bias)| *score += bias);
    for (score, &seen) in scores.iter_mut().zip(history).filter(|(_, seen)| **seen > 0) {
        let (count, repetition) = (seen / 2, settings.repetition_penalty);
        *score = if *score < 0.0 { *score * repetition } else { *score / repetition };
        *score -= count as f32 * settings.frequency_penalty + count.min(1) as f32 * settings.presence_penalty;
    }
}

/// Fills `weights` with `exp((score - best) / temperature)`.
fn weigh(scores: &[f32], best: f32, temperature: f32, weights: &mut [f32]) {
    view::copy(scores, weights);
    simd::map(weights, |scores| simd::exp(f32x4_div(f32x4_sub(scores, f32x4_splat(best)), f32x4_splat(temperature))));
}

/// The tokens that pass `keeps`, in their own order, or only the `most` best of them.
fn collect<'a>(
    scores: &[f32],
    keeps: impl Fn(usize) -> bool,
    most: usize,
    room: &'a mut [Candidate],
) -> &'a mut [Candidate] {
    let mut count = 0;
    for token in (0..scores.len()).filter(|&token| keeps(token)) {
        room[count] = [token as u32, scores[token].to_bits()];
        count += 1;
    }
    if most < count {
        room[..count].select_nth_unstable_by(most, by_rank);
    }
    &mut room[..count.min(most)]
}

fn choose(scores: &[f32], settings: &SamplerSettings, step: u32, mut workspace: Workspace) -> Option<usize> {
    let best = Some(simd::maximum(scores)).filter(|best| best.is_finite())?;
    if settings.temperature <= 0.0 {
        return scores.iter().position(|&score| score == best);
    }
    let weights = workspace.take(scores.len());
    weigh(scores, best, settings.temperature, weights);
    let most = if settings.top_k == 0 { usize::MAX } else { settings.top_k as usize };
    let mut kept = collect(scores, |token| weights[token] > 0.0, most, workspace.take(scores.len()));
    let weight = |candidate: &Candidate| weights[candidate[0] as usize];
    if settings.top_p < 1.0 {
        let mut missing = f64::from(settings.top_p) * kept.iter().map(|token| f64::from(weight(token))).sum::<f64>();
        // The nucleus is mostly a few tokens, so ever longer runs are ranked, and not all at once.
        let (mut ranked, mut count) = (0, 0);
        while count == 0 || (missing > 0.0 && count < kept.len()) {
            if count == ranked {
                ranked = (8 * ranked).max(64).min(kept.len());
                kept[count..].select_nth_unstable_by(ranked - count - 1, by_rank);
                kept[count..ranked].sort_unstable_by(by_rank);
            }
            (missing, count) = (missing - f64::from(weight(&kept[count])), count + 1);
        }
        kept = &mut kept[..count];
    }
    let (keys, least) = (clock_keys(settings.seed, step), (-settings.reach).exp());
    let mut winner = (0.0, None);
    for candidate in kept.iter().filter(|candidate| weight(candidate) >= least) {
        let (weight, uniform) =
            (f64::from(weight(candidate)), (f64::from(clock_bits(keys, candidate[0])) + 0.5) / 4_294_967_296.0);
        // A clock's time is at least its uniform number, which spares nearly every logarithm.
        if weight > winner.0 * uniform && weight > winner.0 * -(-uniform).ln_1p() {
            winner = (weight / -(-uniform).ln_1p(), Some(candidate[0] as usize));
        }
    }
    winner.1
}

/// The chosen token and the likeliest ones, each with its log probability.
fn write_report(report: &mut [[u32; 2]], token: Option<usize>, logits: &[f32], mut workspace: Workspace) {
    let (best, weights) = (simd::maximum(logits), workspace.take(logits.len()));
    weigh(logits, best, 1.0, weights);
    let normaliser = best + weights.chunks(256).map(simd::sum).sum::<f32>().ln();
    let likeliest = collect(logits, |_| true, report.len() - 1, workspace.take(logits.len()));
    likeliest.sort_unstable_by(by_rank);
    let tokens = [token].into_iter().chain(likeliest.iter().map(|candidate| Some(candidate[0] as usize)));
    for (entry, token) in report.iter_mut().zip(tokens.chain(std::iter::repeat(None))) {
        *entry = token.map_or([MAX_TOKENS, 0], |token| [token as u32, (logits[token] - normaliser).to_bits()]);
    }
}
