//! The layout of a recurrent state is the kernel's own, so it is checked by what later rows make of it.

use holdfast::base::Result;
use holdfast::ops::{DeltaNet, DeltaShape, Output, Program, RecurrentState, Row, ShortConv, View};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Tier};

/// Runs of `(slot, first position, tokens)`, and the rows of the pass with its padding.
type Pass = (&'static [(u32, u32, u32)], u32);

/// Three sequences in chunks of several lengths, one shorter than any convolution, and then together in steps.
const PASSES: [Pass; 6] = [
    (&[(0, 0, 21)], 24),
    (&[(1, 0, 1)], 8),
    (&[(0, 21, 2)], 24),
    (&[(1, 1, 3), (0, 23, 1), (2, 0, 2)], 8),
    (&[(2, 2, 1), (0, 24, 6), (1, 4, 1)], 8),
    (&[(0, 30, 9)], 24),
];

/// A pool that holds no numbers yet, and `passes` over it.
fn states(bench: &mut Bench, floats: u32, passes: &[Pass]) -> Vec<RecurrentState> {
    let pool = bench.dense(&vec![vec![f64::NAN; floats as usize]; 4], DType::F32);
    let state = |&(runs, count): &Pass| {
        let run = |&(slot, first, tokens)| {
            (first..first + tokens).map(move |position| Row { slot, position, ..Row::default() })
        };
        let rows = Row::padded(&runs.iter().flat_map(run).collect::<Vec<_>>(), count);
        let pages = bench.pages(&rows, &[vec![3], vec![0], vec![2]], &[0; 3]);
        RecurrentState { pool: pool.clone(), pages, is_chunk: runs.len() == 1 }
    };
    passes.iter().map(state).collect()
}

/// Checks `op` on [`PASSES`], and that a token gets the same bits however its sequence is cut.
async fn check(
    bench: &mut Bench,
    tiers: &[Tier],
    [inputs, outputs, floats]: [u32; 3],
    op: impl Fn(&mut Program, &View, RecurrentState, Output) -> Result<View>,
) {
    let (case, rows) = (format!("{inputs} inputs"), PASSES.iter().map(|(_, rows)| rows).sum());
    let (x, result) = (bench.input(rows, inputs, DType::F32), bench.output(rows, outputs, DType::F32));
    let passes = states(bench, floats, &PASSES);
    let record = |program: &mut Program| {
        let mut first = 0;
        for state in &passes {
            let count = state.pages.rows.count();
            op(
                program,
                &x.slice_rows(first, count)?,
                state.clone(),
                Output::Into(&result.view.slice_rows(first, count)?),
            )?;
            first += count;
        }
        Ok(result.view.clone())
    };
    bench.check(&case, tiers, &[(&result, 1e-4)], record).await;

    const CUTS: [&[Pass]; 2] = [&[(&[(0, 0, 11)], 11)], &[(&[(0, 0, 5)], 5), (&[(0, 5, 5)], 5), (&[(0, 10, 1)], 1)]];
    for &tier in tiers {
        let mut last_rows = Vec::new();
        for cut in CUTS {
            let passes = states(bench, floats, cut);
            let record = |program: &mut Program| {
                let mut last = x.clone();
                for (state, (runs, count)) in passes.into_iter().zip(cut) {
                    last = op(program, &x.slice_rows(runs[0].1, *count)?, state, Output::New)?;
                }
                last.last_row()
            };
            last_rows.push(bench.first_row(tier, outputs, record).await);
        }
        assert_eq!(last_rows[0], last_rows[1], "{}: {case}", tier.0);
    }
}

#[wasm_bindgen_test]
async fn a_short_convolution_carries_its_inputs_from_pass_to_pass() {
    for mut bench in Bench::each().await {
        for (channels, count, has_bias) in [(131, 3, true), (5, 7, false), (3, 11, false)] {
            let (taps, bias) =
                (bench.input(channels, count, DType::F32), has_bias.then(|| bench.input(1, channels, DType::F32)));
            let (tiers, sizes) = (bench.some_tiers(1..2), [3 * channels, channels, channels * (count - 1)]);
            check(&mut bench, &tiers, sizes, |program, x, state, output| {
                program.short_conv(x, &ShortConv { taps: taps.clone(), bias: bias.clone(), state }, output)
            })
            .await;
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn a_delta_net_carries_its_matrices_from_pass_to_pass() {
    for mut bench in Bench::each().await {
        for (key_dim, value_dim, taps, is_tiled) in [(12, 19, 4, false), (20, 6, 2, true)] {
            let shape = DeltaShape { key_heads: 2, value_heads: 6, key_dim, value_dim, taps, is_tiled };
            let taps = bench.input(shape.conv_cols(), taps, DType::F32);
            let rates = bench.among_nans(&vec![vec![-0.015625, -0.125, -1.0, -8.0, -0.5, -0.25]], DType::F32);
            let step_bias = bench.among_nans(&vec![vec![0.0, 1.0, -6.0, -5.0, 30.0, -100.0]], DType::F32);
            let (gains, tiers) = (bench.input(1, value_dim, DType::F32), bench.some_tiers(1..3));
            let sizes = [shape.conv_cols() + shape.value_cols() + 12, shape.value_cols(), shape.state_floats()];
            check(&mut bench, &tiers, sizes, |program, x, state, output| {
                let [taps, rates, step_bias, gains] = [&taps, &rates, &step_bias, &gains].map(View::clone);
                program.delta_net(x, &DeltaNet { shape, taps, rates, step_bias, gains, eps: 1e-4, state }, output)
            })
            .await;
        }
        bench.finish();
    }
}
