use holdfast::backend::webgpu::kernels::{Activation, Linear, Norm, Output, WeightFormat};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Rows, add, dot, rms_norm};

const TOLERANCE: f64 = 2e-5;

pub fn matmul(x: &Rows, weight: &Rows) -> Rows {
    x.iter().map(|row| weight.iter().map(|weights| dot(row, weights)).collect()).collect()
}

#[wasm_bindgen_test]
async fn products_agree_at_ragged_sizes() {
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
        (1032, Bf16, &[[1, 9], [3, 3], [129, 129]]),
    ];
    let mut bench = Bench::new().await;
    for (cols, format, sizes) in cases {
        for &[rows, outputs] in sizes {
            let (x, weight) = (bench.input(rows, cols, DType::F32), bench.random_rows(outputs, cols));
            let (expected, matrix) = (matmul(&x.values, &weight), bench.matrix(&[weight], format, false));
            let deep = [63, 1032].contains(&cols).then(|| bench.deep_tiles());
            for (name, form) in bench.forms().into_iter().chain(deep) {
                let result = bench.output(rows, outputs, DType::F32);
                let output = Output::Into(&result.view);
                bench.run(form, |program| program.linear(&x.view, &Linear::new(&matrix), output).map(drop)).await;
                let case = format!("{name}: [{rows}, {cols}] by {outputs} rows of {format:?}");
                bench.compare(&case, &result, &expected, TOLERANCE).await;
            }
        }
    }
    bench.finish();
}

/// Norm, bias, gate, scales and residual at once, on a weight in two parts.
#[wasm_bindgen_test]
async fn a_gated_layer_agrees_with_everything_fused() {
    let mut bench = Bench::new().await;
    let (outputs, cut) = (67, 64);
    for (rows, cols) in [(1, 65), (1, 264), (33, 65), (129, 264)] {
        let x = bench.input(rows, cols, DType::F32);
        let [gain, bias, scales] = [cols, 2 * outputs, outputs].map(|cols| bench.input(1, cols, DType::F32));
        let (gate, up) = (bench.random_rows(outputs, cols), bench.random_rows(outputs, cols));
        let parts = [[&gate[..cut], &up[..cut]].concat(), [&gate[cut..], &up[cut..]].concat()];
        let matrix = bench.matrix(&parts, WeightFormat::Bf16, true);

        let (biases, n) = (&bias.values[0], outputs as usize);
        let layer = |row: &Vec<f64>| {
            let normed = rms_norm(row, &gain.values[0], 0.25);
            let output = |i: usize| {
                let (gate, up) = (dot(&normed, &gate[i]) + biases[i], dot(&normed, &up[i]) + biases[n + i]);
                gate / (1.0 + (-gate).exp()) * up * scales.values[0][i]
            };
            (0..n).map(output).collect()
        };
        let added: Rows = x.values.iter().map(layer).collect();
        let linear = Linear {
            weight: &matrix,
            norm: Some(Norm::rms(gain.view.clone(), 0.25)),
            bias: Some(bias.view.clone()),
            activation: Activation::Silu,
            scales: Some(scales.view.clone()),
        };
        for (name, form) in bench.forms() {
            let result = bench.output(rows, outputs, DType::F32);
            bench.run(form, |program| program.linear(&x.view, &linear, Output::Onto(&result.view)).map(drop)).await;
            // The product of two sums carries the error of each, times the other.
            let case = format!("{name}: [{rows}, {cols}]");
            // Subgroup matrices round the normalised inputs to f16, which is 2^-11 of each.
            let tolerance = if form.subgroup_matrices && rows > 96 { 0.05 } else { 10.0 * TOLERANCE };
            bench.compare(&case, &result, &add(&result.values, &added), tolerance).await;
        }
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn products_hold_far_outside_the_range_of_f16() {
    let mut bench = Bench::new().await;
    let mut scaled = |rows, exponent| -> Rows {
        let scale = |row: &Vec<f64>| row.iter().map(|value| value * 2f64.powi(exponent)).collect();
        bench.random_rows(rows, 136).iter().map(scale).collect()
    };
    let cases = [(scaled(129, 40), scaled(9, -40)), (scaled(129, -40), scaled(9, 40))];
    for (index, (x, weight)) in cases.into_iter().enumerate() {
        let expected = matmul(&x, &weight);
        let (x, matrix) = (bench.among(f64::NAN, x, DType::F32), bench.matrix(&[weight], WeightFormat::Bf16, false));
        for (name, form) in bench.forms() {
            let result = bench.output(129, 9, DType::F32);
            let output = Output::Into(&result.view);
            bench.run(form, |program| program.linear(&x.view, &Linear::new(&matrix), output).map(drop)).await;
            bench.compare(&format!("{name}: case {index}"), &result, &expected, TOLERANCE).await;
        }
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn operands_that_do_not_fit_are_refused_with_both_shapes() {
    let mut bench = Bench::new().await;
    let (x, weight) = (bench.input(2, 5, DType::F32), bench.random_rows(3, 4));
    let matrix = bench.matrix(&[weight], WeightFormat::Bf16, false);
    let mut program = holdfast::backend::webgpu::kernels::Program::new(bench.forms()[0].1);
    let error = program.linear(&x.view, &Linear::new(&matrix), Output::New).err().unwrap();
    assert_eq!(error.to_string(), "shape-mismatch: linear: x of shape [2, 5] does not fit a weight of shape [3, 4]");
    assert!(program.launches().is_empty());
    bench.finish();
}
