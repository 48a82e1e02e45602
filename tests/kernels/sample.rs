use holdfast::ops::{Adjustments, Program, REPORT_WORDS, Row, RowTable, Sampler, SamplerSettings, token_distribution};
use holdfast::runtime::Tensor;
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Tier};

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
    adjusted: 0,
};

#[derive(Clone, Copy)]
struct Case<'a> {
    logits: &'a [f64],
    settings: SamplerSettings,
    mask: &'a [u32],
    /// The bias and the history.
    adjustments: Option<[&'a [f64]; 2]>,
}

impl<'a> Case<'a> {
    fn new(logits: &'a [f64], settings: SamplerSettings) -> Self {
        Self { logits, settings, mask: &[], adjustments: None }
    }

    /// The reports of `steps` steps on the same logits, which NaNs follow: on a tier, or else on the interpreter.
    async fn run(self, bench: &mut Bench, tier: Option<Tier>, steps: usize) -> Vec<Vec<(usize, f64)>> {
        let floats = |words: &[u32]| words.iter().copied().map(f64::from).collect::<Vec<_>>();
        let masks = bench.tensor(&[self.mask.len() as u32 + 1], DType::U32, &floats(&[self.mask, &[0]].concat()));
        // The sequence is in the second slot.
        let mut in_slot = |dtype, width: u32, values: &[f64]| {
            let mut both = [&vec![0.0; width as usize], values].concat();
            both.resize(2 * width as usize, 0.0);
            bench.tensor(&[2, width], dtype, &both)
        };
        let vocab = self.logits.len() as u32;
        let width = vocab.next_multiple_of(4);
        let settings = in_slot(DType::U32, SamplerSettings::WORDS, &floats(bytemuck::cast_slice(&[self.settings])));
        let adjustments = self.adjustments.map(|[bias, history]| Adjustments {
            bias: in_slot(DType::F32, width, bias),
            history: in_slot(DType::U32, width, history),
            masks: masks.clone(),
        });
        let mut padded = self.logits.to_vec();
        padded.resize(width as usize, f64::NAN);
        let logits = bench.dense(&vec![padded], DType::F32).slice_cols(0, vocab).unwrap();
        let reports: Vec<Tensor> = (0..steps).map(|_| bench.tensor(&[44], DType::U32, &[77.0; 44])).collect();
        let flags = if self.mask.is_empty() { 0 } else { Row::MASKED };
        let rows = (0..steps as u32).map(|step| Row { slot: 1, token: Row::FED, step, flags, ..Row::default() });
        let table = bench.pages(&rows.collect::<Vec<_>>(), &[vec![0]], &[9, 0]).rows;
        let record = |program: &mut Program| {
            reports.iter().zip(0..).try_for_each(|(report, step)| {
                let sampler =
                    Sampler { settings: settings.clone(), adjustments: adjustments.clone(), report: report.clone() };
                program.sample(&logits, sampler, &RowTable { view: table.view.slice_rows(step, 1)?, ..table.clone() })
            })
        };
        let results = reports.iter().chain([&table.feed]);
        let mut results = if let Some(tier) = tier {
            bench.run(tier, record).await;
            futures::future::join_all(results.map(Bench::read)).await
        } else {
            bench.interpret(record);
            results.map(|tensor| bench.host.load(tensor, 44)).collect()
        };

        let state = results.pop().unwrap();
        let parse = |words: Vec<f64>| -> Vec<_> {
            let (written, rest) = words.split_at(2 * self.settings.reports.max(1) as usize);
            assert!(rest.iter().all(|word| *word == 77.0), "the report's guards were touched");
            written.chunks(2).map(|entry| (entry[0] as usize, f32::from_bits(entry[1] as u32).into())).collect()
        };
        let found: Vec<_> = results.into_iter().map(parse).collect();
        let last = found[steps - 1][0].0.min(vocab as usize - 1);
        assert_eq!(state[..2], [9.0, last as f64]);
        found
    }

    async fn tokens(self, bench: &mut Bench, tier: Option<Tier>, steps: usize) -> Vec<usize> {
        self.run(bench, tier, steps).await.iter().map(|report| report[0].0).collect()
    }
}

/// Every tier, and `None` for the interpreter.
fn runners(bench: &Bench) -> Vec<Option<Tier>> {
    bench.tiers().into_iter().map(Some).chain([None]).collect()
}

/// Token ids, likeliest first, and the lowest first among equals.
fn ranked(logits: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    order
}

#[wasm_bindgen_test]
async fn greedy_takes_the_first_best_and_reports_log_probabilities() {
    for mut bench in Bench::each().await {
        for vocab in [1, 3, 65, 1025] {
            let logits: Vec<f64> = bench.random_rows(1, vocab)[0].iter().map(|logit| 8.0 * logit).collect();
            let normaliser = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
            let order = ranked(&logits);
            let expected: Vec<usize> = order[..1].iter().chain(order.iter().take(20)).copied().collect();
            for tier in runners(&bench) {
                let report = Case::new(&logits, SamplerSettings { reports: 21, ..GREEDY })
                    .run(&mut bench, tier, 1)
                    .await
                    .remove(0);
                let (real, beyond) = report.split_at(expected.len());
                let close = real.iter().zip(&expected).all(|(&(token, logprob), &wanted)| {
                    token == wanted && (logprob - (logits[wanted] - normaliser)).abs() < 1e-4
                });
                if !close || beyond.iter().any(|&(token, _)| token < vocab as usize) {
                    bench.fail(format!("{tier:?}, {vocab} tokens: expected {expected:?}, found {report:?}"));
                }
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn draws_follow_the_truncated_distribution() {
    const DRAWS: usize = 300;
    for mut bench in Bench::each().await {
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
        let subgroups = Some(bench.some_tiers(2..3)[0]);
        for (index, settings) in cases.into_iter().enumerate() {
            let tokens = Case::new(&logits, settings).tokens(&mut bench, subgroups, DRAWS).await;
            for (token, share) in token_distribution(&settings, &logits).into_iter().enumerate() {
                let (count, mean) =
                    (tokens.iter().filter(|&&drawn| drawn == token).count() as f64, share * DRAWS as f64);
                let allowed = if share == 0.0 { 0.0 } else { 1.0 + 4.0 * (mean * (1.0 - share)).sqrt() };
                if (count - mean).abs() > allowed {
                    bench.fail(format!("case {index}: expected token {token} about {mean} times, found {count}"));
                }
            }
            for tier in runners(&bench) {
                assert_eq!(Case::new(&logits, settings).tokens(&mut bench, tier, 20).await, tokens[..20], "{tier:?}");
            }
        }
        let mut seeded =
            async |seed| Case::new(&logits, SamplerSettings { seed, ..warm }).tokens(&mut bench, subgroups, 20).await;
        let (first, low, high) = (seeded([1, 0]).await, seeded([2, 0]).await, seeded([1, 1]).await);
        assert!(first != low && first != high);
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn bias_penalties_and_mask_steer_the_choice() {
    for mut bench in Bench::each().await {
        let mut logits = vec![-9.0; 65];
        (logits[1], logits[33], logits[40], logits[64]) = (4.0, 3.0, 9.0, 0.5);
        let mut bias = vec![0.0; 65];
        bias[64] = 2.0;
        let settings = SamplerSettings {
            repetition_penalty: 2.0,
            presence_penalty: 0.25,
            frequency_penalty: 0.625,
            adjusted: 1,
            ..GREEDY
        };
        for tier in runners(&bench) {
            let history: Vec<f64> = (0..65).map(|token| f64::from(token == 1)).collect();
            let case = Case {
                mask: &[!0, !(1 << 8), !0],
                adjustments: Some([&bias, &history]),
                ..Case::new(&logits, settings)
            };
            // Scores of tokens 1, 33 and 64: (2, 3, 2.5), (2, 0.625, 2.5), (2, 0.625, 0.375), (1.125, ..), (0.5, ..).
            assert_eq!(case.tokens(&mut bench, tier, 5).await, [33, 64, 1, 1, 33]);
            assert!(Case { mask: &[0; 3], ..case }.tokens(&mut bench, tier, 1).await[0] >= 65, "nothing is allowed");
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn each_row_of_a_step_has_the_settings_and_the_history_of_its_own_sequence() {
    for mut bench in Bench::each().await {
        let penalised = SamplerSettings { frequency_penalty: 1.5, adjusted: 1, ..GREEDY };
        let words: Vec<f64> =
            bytemuck::cast_slice::<_, u32>(&[GREEDY, penalised, GREEDY]).iter().map(|&w| w.into()).collect();
        let row = |slot, token, flags| Row { slot, token, step: 1, flags, ..Row::default() };
        let rows = [row(1, 2, 0), row(1, 2, 0), row(1, 0, 0), row(0, 2, 0), row(2, 2, Row::MASKED)];
        for tier in bench.tiers() {
            let logits = bench.dense(&vec![vec![2.0, 1.0, 4.0, 0.0]; 8], DType::F32);
            // The slots without penalties hold what an earlier sequence left.
            let history =
                bench.tensor(&[3, 4], DType::U32, &[[0.0, 0.0, 8.0, 0.0], [0.0; 4], [0.0, 8.0, 0.0, 0.0]].concat());
            let bias =
                bench.tensor(&[3, 4], DType::F32, &[[9.0, 0.0, 0.0, 0.0], [0.0; 4], [0.0, 0.0, 0.0, 9.0]].concat());
            let masks = bench.tensor(&[5], DType::U32, &[1.0, 1.0, 1.0, 1.0, 10.0]);
            let report = bench.tensor(&[8, REPORT_WORDS], DType::U32, &[77.0; 8 * REPORT_WORDS as usize]);
            let sampler = Sampler {
                settings: bench.tensor(&[words.len() as u32], DType::U32, &words),
                adjustments: Some(Adjustments { bias, history, masks }),
                report: report.clone(),
            };
            let table = bench.pages(&Row::padded(&rows, 8), &[vec![0]], &[3; 3]).rows;
            bench.run(tier, |program| program.sample(&logits, sampler, &table)).await;
            let tokens: Vec<_> = Bench::read(&report).await.into_iter().step_by(REPORT_WORDS as usize).collect();
            // The second slot's scores for tokens 0 to 2 are (2, 1, 2.5), then (2, 1, 1), then (0.5, 1, 1).
            assert_eq!(tokens, [2.0, 0.0, 1.0, 2.0, 1.0, 77.0, 77.0, 77.0], "{}", tier.0);
            assert_eq!(Bench::read(&table.feed).await, [2.0, 1.0, 1.0], "{}", tier.0);
        }
        bench.finish();
    }
}
