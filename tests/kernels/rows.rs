//! The kernels that treat each row by itself.

use holdfast::ops::{Activation, Ids, Norm, Output, Pairwise, Pooling, Program, Row, Strided, WeightFormat};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{BASELINE, Bench};

const TOLERANCE: f64 = 1e-5;

#[wasm_bindgen_test]
async fn norms_agree_also_past_the_range_of_f16() {
    for mut bench in Bench::each().await {
        for (rows, cols, centred) in [(1, 1, false), (3, 3, true), (65, 63, false), (3, 65, true), (2, 2052, true)] {
            let mut large = bench.random_rows(rows, cols);
            large.iter_mut().flatten().for_each(|value| *value *= 131_072.0);
            let (x, result) = (bench.among_nans(&large, DType::F32), bench.output(rows, cols, DType::F32));
            let [gain, shift] = [(); 2].map(|()| Some(bench.input(1, cols, DType::F32)));
            let norm = Norm { centred, eps: 1e-5, gain, gain_base: 1.0, shift };
            let record = |program: &mut Program| program.norm(&x, &norm, Output::Into(&result.view));
            bench.check(&format!("[{rows}, {cols}]"), &bench.tiers(), &[(&result, TOLERANCE)], record).await;
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn gates_and_a_factor_of_the_sum_agree() {
    for mut bench in Bench::each().await {
        for count in [3, 15] {
            let [x, gates, factor] =
                [[5, 15], [5, count], [1, 1]].map(|[rows, cols]| bench.input(rows, cols, DType::F32));
            let (result, norm) = (bench.output(5, 15, DType::F32), Norm { eps: 0.5, ..Norm::default() });
            let record = |program: &mut Program| {
                let gated = program.gate(&x, &gates, Output::New)?;
                program.scaled_norm(&gated, &norm, Output::Onto(&result.view), Some(&factor))
            };
            bench.check(&format!("{count} gates"), &[BASELINE], &[(&result, TOLERANCE)], record).await;
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn softmax_sums_and_products_agree() {
    let mut bench = Bench::new().await;
    for (rows, cols) in [(1, 1), (3, 63), (65, 65), (2, 2052)] {
        let (x, y) = (bench.input(rows, cols, DType::F32), bench.input(1, cols, DType::F32));
        let result = bench.output(rows, cols, DType::F32);
        let record = |program: &mut Program| {
            // A strided operand is dense, which these inputs are not.
            let (x, y) = (program.copy(&x, Output::New)?, program.copy(&y, Output::New)?);
            let (x, y) = (Strided::of(&x, &[rows, cols])?, Strided::of(&y, &[cols])?.broadcast(&[rows, cols])?);
            let sums = program.pairwise(Pairwise::Add, &x, &y, Output::New)?;
            program.pairwise(
                Pairwise::Multiply,
                &Strided::of(&sums, &[rows, cols])?,
                &y,
                Output::Into(&result.view),
            )?;
            let scores = program.copy(&result.view, Output::New)?;
            program.softmax(&scores, Output::Into(&result.view))?;
            let shares = program.copy(&result.view, Output::New)?;
            program.map(&shares, Activation::Identity, cols as f32, Output::Into(&result.view))
        };
        bench.check(&format!("[{rows}, {cols}]"), &bench.tiers(), &[(&result, TOLERANCE)], record).await;
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn each_way_of_pooling_agrees() {
    use Pooling::{First, Last, Max, Mean, RootMean, WeightedMean};
    for mut bench in Bench::each().await {
        let ranges = [[0.0, 1.0], [1.0, 3.0], [3.0, 300.0], [0.0, 1.0], [299.0, 300.0]].map(Vec::from);
        let ranges = bench.dense(&ranges.to_vec(), DType::U32);
        for cols in [1, 63, 260] {
            let (x, result) = (bench.input(300, cols, DType::F32), bench.output(5, cols, DType::F32));
            for pooling in [First, Last, Max, Mean, RootMean, WeightedMean] {
                let record = |program: &mut Program| program.pool(&x, &ranges, pooling, Output::Into(&result.view));
                bench
                    .check(&format!("{pooling:?}, {cols} columns"), &[BASELINE], &[(&result, TOLERANCE)], record)
                    .await;
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn activations_agree_over_the_whole_range() {
    use Activation::{Gelu, GeluTanh, Identity, Relu, Scale, Silu, SoftCap};
    for mut bench in Bench::each().await {
        let values: Vec<f64> = (-30..=30).map(|step| f64::from(step) / 4.0).chain([-1e6, -200.0, 200.0, 1e6]).collect();
        let (x, result) = (bench.among_nans(&vec![values; 3], DType::F32), bench.output(3, 65, DType::F32));
        for activation in [Identity, Relu, Silu, Gelu, GeluTanh, Scale(0.25), SoftCap(3.0)] {
            let record = |program: &mut Program| program.map(&x, activation, 0.5, Output::Into(&result.view));
            bench.check(&format!("{activation:?}"), &[BASELINE], &[(&result, TOLERANCE)], record).await;
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn look_ups_find_their_rows_in_either_part() {
    for mut bench in Bench::each().await {
        let rows = [(62, 64), (64, 0), (63, Row::FED)].map(|(position, token)| Row {
            slot: 1,
            position,
            token,
            ..Row::default()
        });
        let table = bench.pages(&rows, &[vec![0]], &[5, 63]).rows;
        let ids = bench.dense(&vec![vec![1.0, 64.0, 2.0]], DType::U32);
        for cols in [1, 3, 63, 64, 65] {
            let parts = [bench.random_rows(64, cols), bench.random_rows(1, cols)];
            let matrix = bench.matrix(&parts, WeightFormat::Bf16, false);
            let result = bench.output(3, cols, DType::F32);
            let record = |program: &mut Program| {
                program.embed(&matrix, Ids::Tokens(table.clone()), 1.0, Output::Into(&result.view))?;
                program.embed(&matrix, Ids::Each(ids.clone()), 2.0, Output::Onto(&result.view))?;
                program.embed(&matrix, Ids::Positions(table.clone()), -1.0, Output::Onto(&result.view))
            };
            bench.check(&format!("{cols} columns"), &[BASELINE], &[(&result, 0.0)], record).await;
        }
        bench.finish();
    }
}
