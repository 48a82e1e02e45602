use half::{bf16, f16};
use holdfast::formats::{BlockType, StoredType};
use holdfast::ops::{Ids, Linear, Matrix, MatrixPart, Output, Packing, Program, StoredRows, View, WeightFormat};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, SOFTWARE};
use crate::linear::{check_matmul, check_steps};

pub const PACKINGS: [Packing; 3] = [Packing::Q4, Packing::Q6, Packing::Q8];

/// Packs the `[rows, cols]` that `bytes` hold, on the GPU and on the host: in two runs, the later rows first.
async fn pack(bench: &mut Bench, bytes: &[u8], stored: StoredType, [rows, cols]: [u32; 2], packing: Packing) -> Matrix {
    let source = bench.tensor(&[bytes.len() as u32], DType::U8, &DType::U8.decode(bytes).collect::<Vec<_>>());
    let format = WeightFormat::Packed(packing);
    let tensor = bench
        .runtime
        .zeros(&[bench.runtime.packed_rows(rows), format.row_bytes(cols) as u32], DType::U8, "a test")
        .unwrap();
    let target = MatrixPart { tensor, format, rows };
    let runs = [(2, rows - 2), (0, 2)].map(|(first_row, count)| {
        let offset = first_row * stored.row_bytes(cols) as u32;
        StoredRows { stored: stored.clone(), offset, count, cols, target: target.clone(), first_row }
    });
    let record = |program: &mut Program| runs.iter().try_for_each(|run| program.pack(&source, run));
    bench.run(SOFTWARE, record).await;
    bench.interpret(record);
    Matrix { cols, gated: false, parts: vec![target] }
}

async fn quantize(bench: &mut Bench, values: &[f64], dtype: DType, packing: Packing) -> Matrix {
    let mut bytes = vec![0; values.len() * dtype.size() as usize];
    dtype.encode(values.iter().copied(), &mut bytes);
    pack(bench, &bytes, StoredType::Dense(dtype), [values.len() as u32 / 96, 96], packing).await
}

/// The weights that the GPU finds in `matrix`, and those that the reference has.
async fn decode(bench: &mut Bench, matrix: &Matrix) -> [Vec<f64>; 2] {
    let ids = Ids::Each(bench.dense(&vec![(0..matrix.outputs()).map(f64::from).collect()], DType::U32));
    let result = bench.runtime.zeros(&[matrix.outputs(), matrix.cols], DType::F32, "a test").unwrap();
    bench.run(SOFTWARE, |program| program.embed(matrix, ids, 1.0, Output::Into(&View::of(&result)?)).map(drop)).await;
    [Bench::read(&result).await, bench.host.load(&matrix.parts[0].tensor, result.element_count() as usize)]
}

/// Rows of 96 bell-shaped numbers that bf16 holds.
fn weights(bench: &mut Bench, rows: usize, size: f64) -> Vec<f64> {
    let weight = |_| bf16::from_f64((0..6).map(|_| bench.random.f64() - 0.5).sum::<f64>() * size).to_f64();
    (0..rows * 96).map(weight).collect()
}

/// 67 rows of 96 weights, of which the host has those that the device made.
pub async fn quantized(bench: &mut Bench, packing: Packing) -> Matrix {
    let values = weights(bench, 67, 1.0);
    quantized_from(bench, &values, packing).await
}

pub async fn quantized_from(bench: &mut Bench, values: &[f64], packing: Packing) -> Matrix {
    let matrix = quantize(bench, values, DType::Bf16, packing).await;
    let [decoded, _] = decode(bench, &matrix).await;
    bench.host.store(&matrix.parts[0].tensor, 0, &decoded);
    matrix
}

fn squared_error(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

#[wasm_bindgen_test]
async fn quantising_beats_plain_rounding_at_any_magnitude() {
    use DType::{Bf16, F16, F32};
    for mut bench in Bench::each().await {
        for packing in PACKINGS {
            for (from, size) in
                [(Bf16, 0.02), (Bf16, 1e-30), (Bf16, 1e30), (if packing.bits == 4 { F16 } else { F32 }, 1.0)]
            {
                let values = [weights(&mut bench, 64, size), vec![0.0; 96]].concat();
                let matrix = quantize(&mut bench, &values, from, packing).await;
                let [found, rounded] = decode(&mut bench, &matrix).await;
                let ratio = squared_error(&found, &values) / squared_error(&rounded, &values);
                if !(0.5..0.95).contains(&ratio) || found[64 * 96..] != [0.0; 96] {
                    bench.fail(format!("{packing:?} from {from} near {size}: {ratio} of plain rounding's error"));
                }
            }
        }
        bench.finish();
    }
}

/// A matrix of `blocks` with random bits, whose weights the host knows too.
pub async fn random_blocks(bench: &mut Bench, blocks: BlockType, [rows, cols]: [u32; 2]) -> Matrix {
    let stored = StoredType::Blocks(blocks);
    let mut bytes: Vec<u8> = (0..u64::from(rows) * stored.row_bytes(cols)).map(|_| bench.random.u8(..)).collect();
    // Random bits in the place of an f16 may be no number.
    let halves: &[usize] = match blocks {
        BlockType::Q4_1 | BlockType::Q5_1 | BlockType::Q4K | BlockType::Q5K => &[0, 2],
        BlockType::Q2K => &[80, 82],
        BlockType::Q3K => &[108],
        BlockType::Q6K => &[208],
        _ => &[0],
    };
    for block in bytes.chunks_mut(blocks.bytes() as usize) {
        for &at in halves {
            block[at..at + 2].copy_from_slice(&f16::from_f64(bench.random.f64() - 0.5).to_le_bytes());
        }
    }
    pack(bench, &bytes, stored, [rows, cols], Packing::keeping(blocks)).await
}

#[wasm_bindgen_test]
async fn the_blocks_of_gguf_keep_their_values() {
    for mut bench in Bench::each().await {
        for blocks in BlockType::ALL {
            let matrix = random_blocks(&mut bench, blocks, [5, 3 * blocks.weights()]).await;
            let [found, expected] = decode(&mut bench, &matrix).await;
            if let Some(at) =
                (0..found.len()).find(|&at| (found[at] - expected[at]).abs() > 1e-6 * (1.0 + expected[at].abs()))
            {
                bench.fail(format!("{blocks:?}: expected {} at {at}, found {}", expected[at], found[at]));
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn matmuls_agree_with_the_decoded_weights() {
    for mut bench in Bench::each().await {
        for packing in PACKINGS {
            let matrix = quantized(&mut bench, packing).await;
            for rows in [1, 33] {
                let (x, tiers) = (bench.input(rows, 96, DType::F32), bench.tiers());
                check_matmul(&mut bench, &tiers, &x, &matrix).await;
            }
            if !bench.is_cpu() {
                let (x, tiers) = (bench.input(4, 96, DType::F32), bench.some_tiers(2..3));
                check_steps(&mut bench, &tiers, &x, &Linear::new(&matrix), &[4]).await;
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn every_fp8_code_keeps_its_value_and_takes_its_scale() {
    let format = WeightFormat::Packed(Packing::FP8);
    for mut bench in Bench::each().await {
        // The two codes that are no number stand for nothing in a checkpoint.
        let codes: Vec<u8> = (0..=255).map(|code| if code & 0x7f == 0x7f { 0 } else { code }).collect();
        let scales = bytemuck::cast_slice(&[0.5_f32, 3.0, 1e-4, 0.3]).to_vec();
        let tensor = bench
            .runtime
            .zeros(&[bench.runtime.packed_rows(2), format.row_bytes(128) as u32], DType::U8, "a test")
            .unwrap();
        let target = MatrixPart { tensor, format, rows: 2 };
        for (stored, bytes) in [(StoredType::Fp8, codes), (StoredType::Fp8Scales(64), scales)] {
            let source = bench.tensor(&[bytes.len() as u32], DType::U8, &DType::U8.decode(&bytes).collect::<Vec<_>>());
            let rows = StoredRows { stored, offset: 0, count: 2, cols: 128, target: target.clone(), first_row: 0 };
            bench.run(SOFTWARE, |program| program.pack(&source, &rows)).await;
            bench.interpret(|program| program.pack(&source, &rows));
        }
        let [found, expected] = decode(&mut bench, &Matrix { cols: 128, gated: false, parts: vec![target] }).await;
        assert_eq!([expected[1], expected[0x7e]], [0.5 / 512.0, 3.0 * 448.0]);
        assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() <= 1e-6 * expected.abs()));
        bench.finish();
    }
}
