use holdfast::backend::webgpu::kernels::{Adjustments, Cursor, Program, Sampler, SamplerSettings, View};
use holdfast::gpu::Capabilities;
use holdfast::runtime::Tensor;
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::Bench;

const GREEDY: SamplerSettings = SamplerSettings {
    temperature: 0.0,
    top_k: 0,
    top_p: 1.0,
    reach: 32.0,
    seed: [11, 0],
    reports: 0,
    repetition_penalty: 1.0,
    presence_penalty: 0.0,
    frequency_penalty: 0.0,
    masked: 0,
};

#[derive(Clone, Copy)]
struct Case<'a> {
    logits: &'a [f64],
    settings: SamplerSettings,
    mask: &'a [u32],
    adjustments: Option<&'a Adjustments>,
}

impl<'a> Case<'a> {
    fn new(logits: &'a [f64], settings: SamplerSettings) -> Self {
        Self { logits, settings, mask: &[], adjustments: None }
    }

    /// The reports of `steps` steps on the same logits, which NaNs follow.
    async fn run(self, bench: &Bench, form: Capabilities, steps: usize) -> Vec<Vec<(usize, f64)>> {
        let words = [bytemuck::cast_slice(&[self.settings]), self.mask, &[0]].concat();
        let settings = bench.tensor(&[words.len() as u32], DType::U32, words.into_iter().map(f64::from));
        let vocab = self.logits.len() as u32;
        let logits = bench.tensor(&[vocab + 4], DType::F32, self.logits.iter().copied().chain([f64::NAN; 4]));
        let logits = View::of(&logits).unwrap().slice_cols(0, vocab).unwrap();
        let reports: Vec<Tensor> = (0..steps).map(|_| bench.tensor(&[44], DType::U32, [77.0; 44])).collect();
        let cursor = Cursor::new(&bench.runtime, 1).unwrap();
        cursor.write(5, &[0], 0).unwrap();
        let record = |program: &mut Program| {
            let sampler = |report| Sampler { settings: &settings, adjustments: self.adjustments, report };
            reports.iter().try_for_each(|report| program.sample(&logits, sampler(report), &cursor))
        };
        bench.run(form, record).await;

        let mut found: Vec<Vec<(usize, f64)>> = Vec::new();
        for bytes in futures::future::join_all(reports.iter().map(Bench::bytes)).await {
            let words: Vec<[u32; 2]> = bytemuck::pod_collect_to_vec(&bytes);
            let (written, rest) = words.split_at(self.settings.reports.max(1) as usize);
            assert!(rest.iter().all(|pair| *pair == [77, 77]), "the report's guards were touched");
            found.push(written.iter().map(|&[token, bits]| (token as usize, f32::from_bits(bits).into())).collect());
        }
        let state: Vec<u32> = bytemuck::pod_collect_to_vec(&Bench::bytes(cursor.tensor()).await);
        assert_eq!(state, [5 + steps as u32, 1, steps as u32, (found[steps - 1][0].0 as u32).min(vocab - 1)]);
        found
    }

    async fn tokens(self, bench: &Bench, form: Capabilities, steps: usize) -> Vec<usize> {
        self.run(bench, form, steps).await.iter().map(|report| report[0].0).collect()
    }
}

/// Token ids, likeliest first, and the lowest first among equals.
fn ranked(logits: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    order
}

/// What transformers' temperature, top-k, top-p and min-p leave.
fn distribution(logits: &[f64], settings: SamplerSettings) -> Vec<f64> {
    let mut order = ranked(logits);
    let best = logits[order[0]];
    let weight = |token: &usize| ((logits[*token] - best) / f64::from(settings.temperature)).exp();
    order.truncate(if settings.top_k == 0 { usize::MAX } else { settings.top_k as usize });
    let mut missing = f64::from(settings.top_p) * order.iter().map(weight).sum::<f64>();
    order.retain(|token| {
        let wanted = missing > 0.0;
        missing -= weight(token);
        wanted && weight(token) >= f64::from(-settings.reach).exp()
    });
    let total: f64 = order.iter().map(weight).sum();
    (0..logits.len()).map(|token| if order.contains(&token) { weight(&token) / total } else { 0.0 }).collect()
}

#[wasm_bindgen_test]
async fn greedy_takes_the_first_best_and_reports_log_probabilities() {
    let mut bench = Bench::new().await;
    for vocab in [1, 3, 65, 1025] {
        let logits: Vec<f64> = bench.random_rows(1, vocab)[0].iter().map(|logit| 8.0 * logit).collect();
        let normaliser = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        let order = ranked(&logits);
        let expected: Vec<usize> = order[..1].iter().chain(order.iter().take(20)).copied().collect();
        for (name, form) in bench.forms() {
            let report =
                Case::new(&logits, SamplerSettings { reports: 21, ..GREEDY }).run(&bench, form, 1).await.remove(0);
            let (real, beyond) = report.split_at(expected.len());
            let close = real.iter().zip(&expected).all(|(&(token, logprob), &wanted)| {
                token == wanted && (logprob - (logits[wanted] - normaliser)).abs() < 1e-4
            });
            if !close || beyond.iter().any(|&(token, _)| token < vocab as usize) {
                bench.fail(format!("{name}, {vocab} tokens: expected {expected:?}, found {report:?}"));
            }
        }
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn draws_follow_the_truncated_distribution() {
    const DRAWS: usize = 300;
    let mut bench = Bench::new().await;
    // Distinct logits in a scrambled order, two of them closer than one bin of the first histogram.
    let mut logits: Vec<f64> = (0..1025).map(|token| -f64::from((token * 389 + 700) % 1025) * 0.4).collect();
    let order = ranked(&logits);
    logits[order[3]] = logits[order[2]] - 0.001;
    let warm = SamplerSettings { temperature: 1.5, ..GREEDY };
    let cases = [
        SamplerSettings { temperature: 0.5, ..GREEDY },
        SamplerSettings { top_k: 3, ..warm },
        SamplerSettings { top_p: 0.7, ..warm },
        SamplerSettings { top_k: 6, top_p: 0.7, ..warm },
        SamplerSettings { reach: -0.3f32.ln(), ..warm },
        SamplerSettings { top_p: 0.0001, ..warm },
    ];
    let forms = bench.forms();
    for (index, settings) in cases.into_iter().enumerate() {
        let tokens = Case::new(&logits, settings).tokens(&bench, forms[2].1, DRAWS).await;
        for (token, share) in distribution(&logits, settings).into_iter().enumerate() {
            let (count, mean) = (tokens.iter().filter(|&&drawn| drawn == token).count() as f64, share * DRAWS as f64);
            let allowed = if share == 0.0 { 0.0 } else { 1.0 + 4.0 * (mean * (1.0 - share)).sqrt() };
            if (count - mean).abs() > allowed {
                bench.fail(format!("case {index}: expected token {token} about {mean} times, found {count}"));
            }
        }
        for (name, form) in &forms[..2] {
            assert_eq!(Case::new(&logits, settings).tokens(&bench, *form, 20).await, tokens[..20], "{name}");
        }
    }
    let seeded = |seed| Case::new(&logits, SamplerSettings { seed, ..warm }).tokens(&bench, forms[2].1, 20);
    let (first, low, high) = (seeded([1, 0]).await, seeded([2, 0]).await, seeded([1, 1]).await);
    assert!(first != low && first != high);
    bench.finish();
}

#[wasm_bindgen_test]
async fn bias_penalties_and_mask_steer_the_choice() {
    let bench = Bench::new().await;
    let mut logits = vec![-9.0; 65];
    (logits[1], logits[33], logits[40], logits[64]) = (4.0, 3.0, 9.0, 0.5);
    let mut bias = vec![0.0; 65];
    bias[64] = 2.0;
    let settings = SamplerSettings {
        repetition_penalty: 2.0,
        presence_penalty: 0.25,
        frequency_penalty: 0.625,
        masked: 1,
        ..GREEDY
    };
    for (_, form) in bench.forms() {
        let history = (0..65).map(|token| f64::from(token == 1));
        let adjustments = Adjustments {
            bias: bench.tensor(&[65], DType::F32, bias.clone()),
            history: bench.tensor(&[65], DType::U32, history),
        };
        let case = Case { mask: &[!0, !(1 << 8), !0], adjustments: Some(&adjustments), ..Case::new(&logits, settings) };
        // Scores of tokens 1, 33 and 64: (2, 3, 2.5), (2, 0.625, 2.5), (2, 0.625, 0.375), (1.125, ..), (0.5, ..).
        assert_eq!(case.tokens(&bench, form, 5).await, [33, 64, 1, 1, 33]);
        assert!(Case { mask: &[0; 3], ..case }.tokens(&bench, form, 1).await[0] >= 65, "nothing is allowed");
    }
    bench.finish();
}
