use holdfast::ops::{Activation, Linear, Matrix, Norm, Output, Precision, Program, View, WeightFormat};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Tier};

const TOLERANCE: f64 = 2e-5;

/// Checks `x` times `matrix`, with nothing fused.
pub async fn check_matmul(bench: &mut Bench, tiers: &[Tier], x: &View, matrix: &Matrix) {
    let result = bench.output(x.rows(), matrix.outputs(), DType::F32);
    // A GPU rounds inputs only on the tiers of `integer.rs`, and the CPU wherever it may.
    let precision = if bench.is_cpu() { Precision::F32 } else { Precision::F16Operands };
    let record = |program: &mut Program| {
        program.set_precision(precision);
        program.linear(x, &Linear::new(matrix), Output::Into(&result.view))
    };
    let case = format!("{:?} by {} rows of {:?}", x.shape(), matrix.outputs(), matrix.parts[0].format);
    bench.check(&case, tiers, &[(&result, TOLERANCE)], record).await;
}

#[wasm_bindgen_test]
async fn matmuls_agree_at_ragged_sizes() {
    use WeightFormat::{Bf16, F16, F32};
    // Columns and format, then rows and outputs. Tiles have 32 to 128 rows and 64 or 128 outputs, 16 or 32 columns deep.
    let cases: [(u32, WeightFormat, &[[u32; 2]]); 8] = [
        (1, Bf16, &[[1, 1], [3, 3]]),
        (3, F16, &[[1, 63], [65, 1]]),
        (17, F32, &[[1, 3], [33, 65]]),
        (63, Bf16, &[[1, 65], [63, 129], [129, 63]]),
        (65, Bf16, &[[1, 129], [3, 63]]),
        (8, F32, &[[1, 8193], [3, 5]]),
        (136, F16, &[[1, 7], [33, 129]]),
        (1032, Bf16, &[[1, 9], [1, 67], [3, 3], [129, 129]]),
    ];
    for mut bench in Bench::each().await {
        for (cols, format, sizes) in cases {
            for &[rows, outputs] in sizes {
                let (x, weight) = (bench.input(rows, cols, DType::F32), bench.random_rows(outputs, cols));
                let (matrix, mut tiers) = (bench.matrix(&[weight], format, false), bench.tiers());
                tiers.extend([63, 1032].contains(&cols).then(|| bench.deep_tiles()));
                check_matmul(&mut bench, &tiers, &x, &matrix).await;
            }
        }
        bench.finish();
    }
}

/// Checks the first rows of `x` as a step of each of `sizes`, and that the first gets the same bits in each.
pub async fn check_steps(bench: &mut Bench, tiers: &[Tier], x: &View, linear: &Linear, sizes: &[u32]) {
    let outputs = linear.weight.outputs();
    let case = format!("{} by {outputs} of {:?}", x.cols(), linear.weight.parts[0].format);
    let record = |program: &mut Program, rows, output: Output| {
        program.set_precision(Precision::AsOneRow);
        program.linear(&x.slice_rows(0, rows)?, linear, output)
    };
    for &tier in tiers {
        let alone = bench.first_row(tier, outputs, |program| record(program, 1, Output::New)).await;
        for &rows in sizes {
            let result = bench.output(rows, outputs, DType::F32);
            let into = |program: &mut Program| record(program, rows, Output::Into(&result.view));
            bench.check(&format!("{rows} rows of {case}"), &[tier], &[(&result, 10.0 * TOLERANCE)], into).await;
            if bench.first_row(tier, outputs, |program| record(program, rows, Output::New)).await != alone {
                bench.fail(format!("{}: the first of {rows} rows of {case} rounds otherwise than alone", tier.0));
            }
        }
    }
}

#[wasm_bindgen_test]
async fn a_step_gives_each_row_what_it_gets_alone() {
    for mut bench in Bench::each().await {
        for (cols, outputs, gated, sizes) in [(1032, 5, false, &[2, 3][..]), (72, 67, true, &[8])] {
            let (x, weight) = (bench.inexact_input(8, cols), bench.random_rows(outputs << u32::from(gated), cols));
            let linear = Linear {
                norm: Some(Norm::rms(bench.input(1, cols, DType::F32), 0.25)),
                activation: if gated { Activation::Silu } else { Activation::Identity },
                ..Linear::new(&bench.matrix(&[weight], WeightFormat::Bf16, gated))
            };
            let tiers = bench.tiers();
            check_steps(&mut bench, &tiers, &x, &linear, sizes).await;
        }
        bench.finish();
    }
}

/// Norm, bias, gate, scales and residual at once, on a weight in two parts.
#[wasm_bindgen_test]
async fn a_gated_layer_agrees_with_everything_fused() {
    for mut bench in Bench::each().await {
        let (outputs, cut) = (67, 64);
        for (rows, cols, exact) in
            [(1, 65, false), (1, 264, false), (33, 65, false), (129, 264, false), (129, 264, true)]
        {
            let mut x = bench.random_rows(rows, cols);
            if exact {
                // With an epsilon of 3 the norm just halves these, so rounding its results to f16 changes none.
                x.iter_mut().flatten().for_each(|value| *value = value.signum());
            }
            let x = bench.among_nans(&x, DType::F32);
            // The wider cases have a bias and scales for each row, as a LoRA and a gate of another type bring.
            let (gain, each) = (bench.input(1, cols, DType::F32), if cols > 65 { rows } else { 1 });
            let [bias, scales] = [2 * outputs, outputs].map(|cols| bench.input(each, cols, DType::F32));
            let (gate, up) = (bench.random_rows(outputs, cols), bench.random_rows(outputs, cols));
            let parts = [[&gate[..cut], &up[..cut]].concat(), [&gate[cut..], &up[cut..]].concat()];
            let linear = Linear {
                weight: bench.matrix(&parts, WeightFormat::Bf16, true),
                norm: Some(Norm::rms(gain, if exact { 3.0 } else { 0.25 })),
                bias: Some(bias),
                activation: Activation::Silu,
                scales: Some(scales),
            };
            let (case, result) = (format!("[{rows}, {cols}], exact: {exact}"), bench.output(rows, outputs, DType::F32));
            let record = |program: &mut Program| program.linear(&x, &linear, Output::Onto(&result.view));
            // Subgroup matrices round other normalised inputs, by 2^-11 of each.
            let (rounding, others): (Vec<_>, Vec<_>) =
                bench.tiers().into_iter().partition(|(_, tier)| tier.subgroup_matrices && rows > 96 && !exact);
            // The product of two sums carries the error of each, times the other.
            bench.check(&case, &others, &[(&result, 10.0 * TOLERANCE)], record).await;
            if !rounding.is_empty() {
                bench.check(&case, &rounding, &[(&result, 0.05)], record).await;
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn matmuls_hold_far_outside_the_range_of_f16() {
    for mut bench in Bench::each().await {
        for exponent in [40, -40] {
            let [x, weight] = [(129, exponent), (9, -exponent)].map(|(rows, exponent)| {
                let mut values = bench.random_rows(rows, 136);
                values.iter_mut().flatten().for_each(|value| *value *= 2f64.powi(exponent));
                values
            });
            let (x, matrix) = (bench.among_nans(&x, DType::F32), bench.matrix(&[weight], WeightFormat::Bf16, false));
            let tiers = bench.tiers();
            check_matmul(&mut bench, &tiers, &x, &matrix).await;
        }
        bench.finish();
    }
}
