use half::bf16;
use holdfast::backend::webgpu::kernels::{
    Ids, Linear, Matrix, MatrixPart, Output, Packing, StoredRows, View, WeightFormat,
};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Rows};
use crate::linear::matmul;

const PACKINGS: [(Packing, i32); 3] = [(Packing::Q4, 4), (Packing::Q6, 6), (Packing::Q8, 8)];

/// Quantises `values` in two runs, the later rows first.
async fn quantize(bench: &Bench, values: &Rows, from: WeightFormat, packing: Packing) -> Matrix {
    let (rows, cols, format) = (values.len() as u32, values[0].len() as u32, WeightFormat::Packed(packing));
    let source = bench.matrix(std::slice::from_ref(values), from, false).parts.remove(0).tensor;
    let tensor = bench.runtime.zeros(&[rows, format.row_bytes(cols) as u32], DType::U8, "a test").unwrap();
    let target = MatrixPart { tensor, format, rows };
    let runs = [(1, rows - 1), (0, 1)].map(|(first_row, count)| {
        let offset = first_row * from.row_bytes(cols) as u32;
        StoredRows { format: from, offset, count, cols, target: target.clone(), first_row }
    });
    bench.run(bench.forms()[0].1, |program| runs.iter().try_for_each(|run| program.pack(&source, run))).await;
    Matrix { cols, gated: false, parts: vec![target] }
}

async fn decode(bench: &Bench, matrix: &Matrix) -> Rows {
    let first = bench.dense(&vec![vec![0.0]], DType::U32);
    let result = bench.runtime.zeros(&[matrix.outputs(), matrix.cols], DType::F32, "a test").unwrap();
    let (ids, view) = (Ids::From { first: &first, count: matrix.outputs() }, View::of(&result).unwrap());
    bench.run(bench.forms()[0].1, |program| program.embed(matrix, ids, 1.0, Output::Into(&view)).map(drop)).await;
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(&Bench::bytes(&result).await);
    values.chunks(matrix.cols as usize).map(|row| row.iter().copied().map(f64::from).collect()).collect()
}

/// Bell-shaped numbers that bf16 holds.
fn weights(bench: &mut Bench, rows: usize, cols: usize, size: f64) -> Rows {
    let mut weight = || bf16::from_f64((0..6).map(|_| bench.random.f64() - 0.5).sum::<f64>() * size).to_f64();
    (0..rows).map(|_| (0..cols).map(|_| weight()).collect()).collect()
}

/// Each block rounded with the scale that maps its largest weight to the lowest integer, as Q4_0 does.
fn rounded(values: &[f64], bits: i32) -> Vec<f64> {
    let middle = 2_f64.powi(bits - 1);
    let round = |block: &[f64]| -> Vec<f64> {
        let scale = block.iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() / -middle;
        block.iter().map(|value| (value / scale).round().clamp(-middle, middle - 1.0) * scale).collect()
    };
    values.chunks(32).flat_map(round).collect()
}

fn squared_error(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

#[wasm_bindgen_test]
async fn quantising_beats_plain_rounding_at_any_magnitude() {
    use WeightFormat::{Bf16, F16, F32};
    let mut bench = Bench::new().await;
    for (packing, bits) in PACKINGS {
        let sources = [(Bf16, 0.02), (Bf16, 1e-30), (Bf16, 1e30), (if bits == 4 { F16 } else { F32 }, 1.0)];
        for (from, size) in sources {
            let mut values = weights(&mut bench, 65, 96, size);
            values[64].fill(0.0);
            let found = decode(&bench, &quantize(&bench, &values, from, packing).await).await;
            let exact = values[..64].concat();
            let ratio = squared_error(&found[..64].concat(), &exact) / squared_error(&rounded(&exact, bits), &exact);
            if !(0.5..0.95).contains(&ratio) || found[64] != values[64] {
                bench.fail(format!("{bits} bits from {from:?} near {size}: {ratio} of plain rounding's error"));
            }
        }
    }
    bench.finish();
}

#[wasm_bindgen_test]
async fn products_agree_with_the_decoded_weights() {
    let mut bench = Bench::new().await;
    for (packing, bits) in PACKINGS {
        let values = weights(&mut bench, 67, 96, 1.0);
        let matrix = quantize(&bench, &values, WeightFormat::Bf16, packing).await;
        let decoded = decode(&bench, &matrix).await;
        for rows in [1, 33] {
            let x = bench.input(rows, 96, DType::F32);
            for (name, form) in bench.forms() {
                let result = bench.output(rows, 67, DType::F32);
                let output = Output::Into(&result.view);
                bench.run(form, |program| program.linear(&x.view, &Linear::new(&matrix), output).map(drop)).await;
                let case = format!("{name}: {rows} rows by {bits} bits");
                bench.compare(&case, &result, &matmul(&x.values, &decoded), 2e-5).await;
            }
        }
    }
    bench.finish();
}
