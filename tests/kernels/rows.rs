//! The kernels that treat each row by itself.

use holdfast::backend::webgpu::kernels::{Activation, Cursor, Ids, Norm, Output, Pairwise, WeightFormat};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Rows, add, rms_norm};

const TOLERANCE: f64 = 1e-5;

#[wasm_bindgen_test]
async fn norms_agree_also_past_the_range_of_f16() {
    let mut bench = Bench::new().await;
    for (rows, cols, centred) in [(1, 1, false), (3, 3, true), (65, 63, false), (3, 65, true), (2, 2052, true)] {
        let large =
            bench.random_rows(rows, cols).iter().map(|row| row.iter().map(|x| x * 131_072.0).collect()).collect();
        let x = bench.among(f64::NAN, large, DType::F32);
        let [gain, shift] = [(); 2].map(|()| bench.input(1, cols, DType::F32));
        let gains: Vec<f64> = gain.values[0].iter().map(|gain| gain + 1.0).collect();
        let normalise = |row: &Vec<f64>| {
            let mean = if centred { row.iter().sum::<f64>() / f64::from(cols) } else { 0.0 };
            rms_norm(&row.iter().map(|x| x - mean).collect::<Vec<_>>(), &gains, 1e-5)
        };
        let expected = add(&x.values.iter().map(normalise).collect(), &vec![shift.values[0].clone(); rows as usize]);
        let norm = Norm { centred, eps: 1e-5, gain: Some(gain.view), gain_base: 1.0, shift: Some(shift.view) };
        for (name, form) in bench.forms() {
            let result = bench.output(rows, cols, DType::F32);
            bench.run(form, |program| program.norm(&x.view, &norm, Output::Into(&result.view)).map(drop)).await;
            bench.compare(&format!("{name}: [{rows}, {cols}]"), &result, &expected, TOLERANCE).await;
        }
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn softmax_sums_and_products_agree() {
    let mut bench = Bench::new().await;
    for (rows, cols) in [(1, 1), (3, 63), (65, 65), (2, 2052)] {
        let (x, y) = (bench.input(rows, cols, DType::F32), bench.input(1, cols, DType::F32));
        let softmax = |row: &Vec<f64>| {
            let weights = row.iter().zip(&y.values[0]).map(|(x, y)| ((x + y) * y).exp());
            let total: f64 = weights.clone().sum();
            weights.map(|weight| f64::from(cols) * weight / total).collect()
        };
        let expected = x.values.iter().map(softmax).collect();
        for (name, form) in bench.forms() {
            let result = bench.output(rows, cols, DType::F32);
            let record = |program: &mut holdfast::backend::webgpu::kernels::Program| {
                let sums = program.pairwise(Pairwise::Add, &x.view, &y.view, Output::New)?;
                program.pairwise(Pairwise::Multiply, &sums, &y.view, Output::Into(&result.view))?;
                let scores = program.copy(&result.view, Output::New)?;
                program.softmax(&scores, Output::Into(&result.view))?;
                let shares = program.copy(&result.view, Output::New)?;
                program.map(&shares, Activation::Identity, cols as f32, Output::Into(&result.view)).map(drop)
            };
            bench.run(form, record).await;
            bench.compare(&format!("{name}: [{rows}, {cols}]"), &result, &expected, TOLERANCE).await;
        }
    }
    bench.finish();
}

/// The integral of the normal density from -12 to `x`, by Simpson's rule.
fn normal_cdf(x: f64) -> f64 {
    let (steps, density) = (4000, |t: f64| (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt());
    let width = (x.clamp(-12.0, 12.0) + 12.0) / f64::from(steps);
    let panel = |start: f64| density(start) + 4.0 * density(start + width / 2.0) + density(start + width);
    (0..steps).map(|step| panel(-12.0 + width * f64::from(step))).sum::<f64>() * width / 6.0
}

#[wasm_bindgen_test]
async fn activations_agree_over_the_whole_range() {
    type Reference = fn(f64) -> f64;
    let references: [(Activation, Reference); 5] = [
        (Activation::Identity, |x| x),
        (Activation::Relu, |x| x.max(0.0)),
        (Activation::Silu, |x| x / (1.0 + (-x).exp())),
        (Activation::Gelu, |x| x * normal_cdf(x)),
        (Activation::GeluTanh, |x| {
            x / 2.0 * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
        }),
    ];
    let mut bench = Bench::new().await;
    let values: Vec<f64> = (-30..=30).map(|step| f64::from(step) / 4.0).chain([-1e6, -200.0, 200.0, 1e6]).collect();
    let x = bench.among(f64::NAN, vec![values.clone(); 3], DType::F32);
    for (activation, reference) in references {
        let result = bench.output(3, 65, DType::F32);
        let output = Output::Into(&result.view);
        bench.run(bench.forms()[1].1, |program| program.map(&x.view, activation, 0.5, output).map(drop)).await;
        let expected = vec![values.iter().map(|&x| 0.5 * reference(x)).collect(); 3];
        bench.compare(&format!("{activation:?}"), &result, &expected, TOLERANCE).await;
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn look_ups_find_their_rows_in_either_part() {
    let mut bench = Bench::new().await;
    let form = bench.forms()[1].1;
    let cursor = Cursor::new(&bench.runtime, 4).unwrap();
    cursor.write(62, &[64, 0, 63], 0).unwrap();
    for cols in [1, 3, 63, 64, 65] {
        let table = bench.random_rows(65, cols);
        let matrix = bench.matrix(&[table[..64].to_vec(), table[64..].to_vec()], WeightFormat::Bf16, false);
        let (result, last) = (bench.output(3, cols, DType::F32), bench.output(1, cols, DType::F32));
        let record = |program: &mut holdfast::backend::webgpu::kernels::Program| {
            program.embed(&matrix, Ids::Each(&cursor.tokens(3)?), 1.0, Output::Into(&result.view))?;
            let positions = Ids::From { first: &cursor.position()?, count: 3 };
            program.embed(&matrix, positions, -1.0, Output::Onto(&result.view))?;
            program.last_row(&result.view, &cursor, Output::Into(&last.view)).map(drop)
        };
        bench.run(form, record).await;
        let negated: Rows = table[62..].iter().map(|row| row.iter().map(|x| -x).collect()).collect();
        let expected = add(&[64, 0, 63].map(|id| table[id].clone()).to_vec(), &negated);
        bench.compare(&format!("{cols} columns"), &result, &expected, 0.0).await;
        bench.compare(&format!("the last of {cols} columns"), &last, &expected[2..].to_vec(), 0.0).await;
    }
    bench.finish();
}
