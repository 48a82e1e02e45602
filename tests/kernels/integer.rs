//! The integer kernels, against a reference that rounds its inputs alike.

use holdfast::formats::BlockType;
use holdfast::gpu::Capabilities;
use holdfast::ops::{Activation, HostMatrix, Levels, Linear, Matrix, Norm, Output, Precision, Program, View};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{BASELINE, Bench, Tier};
use crate::linear::check_steps;
use crate::packed::{PACKINGS, quantized, quantized_from, random_blocks};

/// Rounding the inputs otherwise, or not at all, is off by fifty times as much.
const TOLERANCE: f64 = 2e-5;

/// A GPU with no optional feature and then with all that its adapter has, and each build for the CPU.
async fn benches_with_tiers() -> Vec<(Bench, Vec<Tier>)> {
    let mut bench = Bench::new().await;
    bench.host.input_bits =
        Some(|packing| matches!(packing.levels, Levels::Integers | Levels::FromMinusOne).then_some(8));
    let tiers = [("integers", Capabilities::BASELINE), ("integers with subgroups", bench.deep_tiles().1)];
    let tiers = tiers.map(|(name, tier)| (name, Capabilities { integer_dots: true, ..tier }));
    [(bench, tiers.into())].into_iter().chain(Bench::cpus().await.map(|bench| (bench, vec![BASELINE]))).collect()
}

/// Rows that, times `gain`, are far from halfway between two of their block's levels, where f32 and f64 could round
/// apart. One block is zeros, and every third has an outlier that leaves the rest of it only a few levels.
fn inputs(bench: &mut Bench, rows: u32, gain: &[f64], size: f64) -> View {
    let row = |_| {
        let blocks = gain.chunks(32).enumerate().flat_map(|(index, gain)| {
            let scale = if index == 1 { 0.0 } else { size * (0.5 + bench.random.f64()) / 127.0 };
            let (largest, most) = (bench.random.usize(..32), if index % 3 == 2 { 2 } else { 126 });
            let level = |at| match at == largest {
                true => [-127.0, 127.0][index % 2],
                false => f64::from(bench.random.i32(-most..=most)) + 0.8 * (bench.random.f64() - 0.5),
            };
            (0..32)
                .map(level)
                .zip(gain)
                .map(|(level, gain)| f64::from((level * scale / gain) as f32))
                .collect::<Vec<_>>()
        });
        blocks.collect()
    };
    let values: HostMatrix = (0..rows).map(row).collect();
    bench.among_nans(&values, DType::F32)
}

async fn check(bench: &mut Bench, tiers: &[Tier], x: &View, linear: &Linear, tolerance: f64) {
    let result = bench.output(x.rows(), linear.weight.outputs(), DType::F32);
    let record = |program: &mut Program| {
        program.set_precision(Precision::AsInChunk(x.rows()));
        program.linear(x, linear, Output::Onto(&result.view))
    };
    let case = format!("{:?} by {} of {:?}", x.shape(), linear.weight.outputs(), linear.weight.parts[0].format);
    bench.check(&case, tiers, &[(&result, tolerance)], record).await;
}

/// Inputs of this size give sums of about 1, so that the tolerance is relative to their terms.
fn fitting_size(bench: &Bench, matrix: &Matrix) -> f64 {
    let first_row = bench.host.load(&matrix.parts[0].tensor, matrix.cols as usize);
    1.0 / first_row.iter().map(|weight| weight * weight).sum::<f64>().sqrt()
}

#[wasm_bindgen_test]
async fn every_type_of_block_agrees_in_one_row_and_in_tiles() {
    for (mut bench, tiers) in benches_with_tiers().await {
        for (index, blocks) in BlockType::ALL.into_iter().enumerate() {
            let matrix = random_blocks(&mut bench, blocks, [35, 3 * blocks.weights()]).await;
            let size = fitting_size(&bench, &matrix);
            for rows in [1, 5] {
                let x = inputs(&mut bench, rows, &vec![1.0; matrix.cols as usize], size);
                check(&mut bench, &tiers[index % tiers.len()..][..1], &x, &Linear::new(&matrix), TOLERANCE).await;
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn ragged_sizes_agree_far_outside_the_range_of_f16() {
    for (mut bench, tiers) in benches_with_tiers().await {
        // The widest has more blocks than a workgroup has threads.
        for (rows, outputs, cols) in [(1, 3, 32), (1, 8195, 32), (1, 9, 8480), (33, 129, 32), (129, 131, 288)] {
            let matrix = random_blocks(&mut bench, BlockType::Q4_0, [outputs, cols]).await;
            for exponent in [-40, 40] {
                let size = fitting_size(&bench, &matrix) * 2f64.powi(exponent);
                let scales = bench.dense(&vec![vec![2f64.powi(-exponent); outputs as usize]], DType::F32);
                let x = inputs(&mut bench, rows, &vec![1.0; cols as usize], size);
                check(&mut bench, &tiers, &x, &Linear { scales: Some(scales), ..Linear::new(&matrix) }, TOLERANCE)
                    .await;
            }
        }
        bench.finish();
    }
}

/// The parts are of two types, as in Q4_K_M.
#[wasm_bindgen_test]
async fn a_gated_layer_with_its_norm_gives_each_row_what_it_gets_alone() {
    for (mut bench, tiers) in benches_with_tiers().await {
        let cols = 768;
        let mut weight = Matrix { gated: true, ..random_blocks(&mut bench, BlockType::Q4K, [64, cols]).await };
        weight.parts.extend(random_blocks(&mut bench, BlockType::Q6K, [6, cols]).await.parts);
        // The gain keeps the sums small, since the norm undoes the size of the inputs.
        let size = fitting_size(&bench, &weight) / 8.0;
        let gain: Vec<_> = (0..cols).map(|_| f64::from((size * (0.5 + bench.random.f64())) as f32)).collect();
        let linear = Linear {
            norm: Some(Norm::rms(bench.dense(&vec![gain.clone()], DType::F32), 0.25)),
            bias: Some(bench.input(1, 70, DType::F32)),
            activation: Activation::Silu,
            ..Linear::new(&weight)
        };
        let x = inputs(&mut bench, 9, &gain, size);
        check(&mut bench, &tiers[tiers.len() - 1..], &x, &linear, 10.0 * TOLERANCE).await;
        check_steps(&mut bench, &tiers, &x, &linear, &[1, 3, 8]).await;
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn parts_of_two_types_share_a_launch() {
    for (mut bench, tiers) in benches_with_tiers().await {
        let cols = 512;
        // The first part ends within a workgroup, and the third is left for a launch of its own.
        let mut weight = random_blocks(&mut bench, BlockType::Q4K, [20, cols]).await;
        for (blocks, rows) in [(BlockType::Q6K, 7), (BlockType::Q4K, 3)] {
            weight.parts.extend(random_blocks(&mut bench, blocks, [rows, cols]).await.parts);
        }
        let size = fitting_size(&bench, &weight) / 8.0;
        let x = inputs(&mut bench, 3, &vec![1.0; cols as usize], size);
        let linear = Linear { bias: Some(bench.input(1, 30, DType::F32)), ..Linear::new(&weight) };
        check_steps(&mut bench, &tiers, &x, &linear, &[1, 3]).await;
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn the_cpu_multiplies_what_it_quantised_and_the_greatest_codes() {
    for mut bench in Bench::cpus().await {
        for packing in PACKINGS {
            let matrix = quantized(&mut bench, packing).await;
            let size = fitting_size(&bench, &matrix);
            let x = inputs(&mut bench, 67, &[1.0; 96], size);
            check(&mut bench, &[BASELINE], &x, &Linear::new(&matrix), TOLERANCE).await;

            // The sums of these are the greatest that 16 bits have to hold.
            let mut row = [1.0; 96];
            row.iter_mut().step_by(32).for_each(|weight| *weight = -1.0 - 0.5_f64.powi(packing.bits as i32 - 1));
            let matrix = quantized_from(&mut bench, &[row; 4].concat(), packing).await;
            let x = bench.among_nans(&vec![vec![0.125; 96], vec![-0.125; 96]], DType::F32);
            check(&mut bench, &[BASELINE], &x, &Linear::new(&matrix), TOLERANCE).await;
        }
        bench.finish();
    }
}
