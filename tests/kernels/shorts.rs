//! On an x86 CPU, a prompt's matmuls round 16-bit float weights and their inputs to 16-bit integers. These tests
//! compare them with the exact products.

use holdfast::ops::{HostMatrix, Linear, Output, Precision, Program, View, WeightFormat};
use holdfast::tensor::DType;
use wasm_bindgen::prelude::*;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{BASELINE, Bench};

#[wasm_bindgen(inline_js = "export const architecture = async () =>
    (await navigator.userAgentData.getHighEntropyValues(['architecture'])).architecture;")]
extern "C" {
    async fn architecture() -> JsValue;
}

async fn products(bench: &mut Bench, x: &HostMatrix, weights: &HostMatrix, format: WeightFormat) -> Vec<f64> {
    let (inputs, matrix) =
        (bench.among_nans(x, DType::F32), bench.matrix(std::slice::from_ref(weights), format, false));
    let result = bench.runtime.zeros(&[x.len() as u32, weights.len() as u32], DType::F32, "a test").unwrap();
    let record = |program: &mut Program| {
        program.set_precision(Precision::AsInChunk(512));
        program.linear(&inputs, &Linear::new(&matrix), Output::Into(&View::of(&result)?)).map(drop)
    };
    bench.run(BASELINE, record).await;
    Bench::read(&result).await
}

/// Each product's error, over the lengths of its two operands.
async fn errors(bench: &mut Bench, x: &HostMatrix, weights: &HostMatrix, format: WeightFormat) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let pairs = x.iter().flat_map(|x| weights.iter().map(move |w| (x, w)));
    let error = |((x, w), found): ((&Vec<f64>, &Vec<f64>), f64)| match found - dot(x, w) {
        0.0 => 0.0,
        error => error.abs() / (dot(x, x) * dot(w, w)).sqrt(),
    };
    pairs.zip(products(bench, x, weights, format).await).map(error).collect()
}

/// Inputs in f16 would cause an error of 2e-4, and f32 throughout one of 1e-7.
#[wasm_bindgen_test]
async fn the_error_is_below_a_ten_thousandth_of_a_typical_product() {
    let expected = if architecture().await == "x86" { 1e-5..1e-4 } else { 0.0..1e-5 };
    for mut bench in Bench::cpus().await {
        for (format, cols) in [(WeightFormat::Bf16, 576), (WeightFormat::F16, 9000)] {
            let (x, weights) = (bench.inexact_rows(13, cols), bench.random_rows(70, cols));
            let errors = errors(&mut bench, &x, &weights, format).await;
            let mean_square = errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64;
            // Unrelated operands have a product of about their lengths over the root of their size.
            let relative = (mean_square * f64::from(cols)).sqrt();
            assert!(expected.contains(&relative), "{cols} of {format:?}: {relative}");
        }
        bench.finish();
    }
}

/// Operands that point the same way have the greatest sums, and a lone value is the greatest integer.
#[wasm_bindgen_test]
async fn no_sum_overflows_and_no_size_is_lost() {
    for mut bench in Bench::cpus().await {
        for (format, sizes) in [(WeightFormat::Bf16, [-40, 0, 40]), (WeightFormat::F16, [-17, 0, 15])] {
            for cols in [1, 7, 64, 67, 200] {
                let mut shapes = bench.random_rows(2, cols);
                for count in 0..=cols.min(64) {
                    let sign = [1.0, -1.0][count as usize % 2];
                    shapes.push((0..cols).map(|col| if col < count { sign } else { 0.0 }).collect());
                }
                let scaled = |size| shapes.iter().map(move |row| row.iter().map(|x| x * 2f64.powi(size)).collect());
                let rows: HostMatrix = sizes.into_iter().flat_map(scaled).collect();
                let errors = errors(&mut bench, &rows, &rows, format).await;
                // Rounding moves a block of weights by at most 4 in 32,760, and one of inputs by as much again.
                let worst = errors.into_iter().max_by(f64::total_cmp).unwrap();
                assert!(worst < 2.5e-4, "{cols} of {format:?}: {worst}");
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn what_is_no_number_spoils_its_own_row_or_output_and_no_other() {
    for mut bench in Bench::cpus().await {
        let (mut x, mut weights) = (bench.inexact_rows(3, 67), bench.random_rows(3, 67));
        (x[2][66], weights[1][0]) = (f64::NAN, f64::NAN);
        let found = products(&mut bench, &x, &weights, WeightFormat::Bf16).await;
        let spoiled: Vec<_> = (0..9).filter(|&at| found[at].is_nan()).collect();
        assert_eq!(spoiled, [1, 4, 6, 7, 8]);
        bench.finish();
    }
}
