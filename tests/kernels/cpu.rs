//! What is particular to the CPU back end: how it divides work, and its memory.

use holdfast::backend::{Executor, Pace, Planner};
use holdfast::base::Code;
use holdfast::formats::BlockType;
use holdfast::ops::{
    Activation, Attention, HeadShape, Linear, Mask, Matrix, Output, Pairwise, Precision, Program, Strided, View,
    WeightFormat,
};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{BASELINE, Bench};
use crate::packed::random_blocks;

/// Sizes on both sides of a tile's rows, of a panel, and of the rows from which weights are widened ahead.
#[wasm_bindgen_test]
async fn random_layers_agree_and_give_a_row_the_same_bits_on_any_threads_and_in_any_company() {
    let (mut by_threads, chunk) = (Vec::new(), Precision::AsInChunk(512));
    for threads in [1, 2, 5] {
        let (mut bench, mut bits) = (Bench::on_cpu(true, threads).await, Vec::new());
        for case in 0..24 {
            let (rows, outputs, gated) =
                (bench.random.u32(1..[70, 140, 300][case % 3]), bench.random.u32(2..150), bench.random.bool());
            let stored = outputs << u32::from(gated);
            let weight = match [WeightFormat::Bf16, WeightFormat::F16, WeightFormat::F32].get(case % 4) {
                Some(&format) => {
                    let cols = bench.random.u32(1..[40, 700][case / 4 % 2]).next_multiple_of([1, 8][case / 12]);
                    let values = bench.random_rows(stored, cols);
                    bench.matrix(&[values], format, gated)
                }
                None => Matrix {
                    gated,
                    ..random_blocks(&mut bench, BlockType::Q4_1, [stored + 2 * u32::from(!gated), 544]).await
                },
            };
            let (cols, outputs) = (weight.cols, weight.outputs());
            let scales =
                bench.dense(&vec![vec![1.0 / f64::from(cols.next_power_of_two()); outputs as usize]], DType::F32);
            let linear = Linear { activation: Activation::Relu, scales: Some(scales), ..Linear::new(&weight) };
            let (x, result) = (bench.inexact_input(rows, cols), bench.output(rows, outputs, DType::F32));
            let record = |program: &mut Program, precision, x: &View, output: Output| {
                program.set_precision(precision);
                program.linear(x, &linear, output)
            };
            let name = format!("[{rows}, {cols}] by {outputs} of {:?}, gated: {gated}", weight.parts[0].format);
            if threads == 2 {
                // A chunk has the error that `shorts.rs` measures, and with packed weights that of `integer.rs`.
                let kinds = [(Precision::F32, 2e-5), (chunk, 1e-4)];
                for &(precision, tolerance) in &kinds[..if case % 4 == 3 { 1 } else { 2 }] {
                    let all = |program: &mut Program| record(program, precision, &x, Output::Into(&result.view));
                    bench.check(&name, &[BASELINE], &[(&result, tolerance)], all).await;
                }
            }
            // The first row is in a whole tile, and the last in what is left over.
            for (row, precision) in [0, rows - 1].into_iter().flat_map(|row| [(row, Precision::AsOneRow), (row, chunk)])
            {
                for (x, place) in [(x.clone(), row), (x.slice_rows(row, 1).unwrap(), 0)] {
                    let one = |program: &mut Program| record(program, precision, &x, Output::New)?.slice_rows(place, 1);
                    bits.push(bench.first_row(BASELINE, outputs, one).await);
                }
                assert_eq!(bits[bits.len() - 2], bits[bits.len() - 1], "row {row} of {name}, {precision:?}");
            }
        }
        by_threads.push(bits);
        bench.finish();
    }
    assert!(by_threads.iter().all(|bits| *bits == by_threads[0]));
}

/// Many queries share widened pages of keys and values, and the heads of one row read them as they are stored.
#[wasm_bindgen_test]
async fn random_attention_agrees_and_gives_a_row_the_same_bits_alone() {
    for mut bench in Bench::cpus().await {
        for case in 0..12 {
            let (rows, group) = (bench.random.u32(30..90), bench.random.u32(1..4));
            let head_dim = bench.random.u32(1..40).next_multiple_of([1, 8][case % 2]);
            let (shape, count) =
                (HeadShape { heads: 2 * group, kv_heads: 2, head_dim }, rows + bench.random.u32(..100));
            let dtype = [DType::F16, DType::Bf16, DType::F32][case % 3];
            let [keys, values] = [(); 2].map(|()| bench.input(count, shape.kv_cols(), dtype));
            let mask = Mask::Causal { window: (case >= 8).then_some(41) };
            let (attention, cols) = (Attention { shape, keys, values, scale: 0.7, mask }, shape.query_cols());
            let (queries, result) = (bench.inexact_input(rows, cols), bench.output(rows, cols, DType::F32));
            let name = format!("{rows} by {count} of {dtype:?}, {shape:?}");
            let all = |program: &mut Program| program.attention(&queries, &attention, Output::Into(&result.view));
            bench.check(&name, &[BASELINE], &[(&result, 2e-5)], all).await;
            let mut bits = Vec::new();
            for queries in [queries.clone(), queries.last_row().unwrap()] {
                let last = |program: &mut Program| program.attention(&queries, &attention, Output::New)?.last_row();
                bits.push(bench.first_row(BASELINE, cols, last).await);
            }
            assert_eq!(bits[0], bits[1], "{name}");
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn biases_by_distance_and_repeated_factors_agree() {
    for mut bench in Bench::cpus().await {
        let (rows, shape) = (70, HeadShape { heads: 3, kv_heads: 3, head_dim: 6 });
        let [queries, keys, values] = [(); 3].map(|()| bench.input(rows, 18, DType::F32));
        let [biases, factors] = [[2 * rows - 1, 3], [1, rows]].map(|[rows, cols]| {
            let values = bench.random_rows(rows, cols);
            bench.dense(&values, DType::Bf16)
        });
        let (attention, result) =
            (Attention { shape, keys, values, scale: 1.0, mask: Mask::All }, bench.output(rows, 18, DType::F32));
        let record = |program: &mut Program| {
            let mixed = program.attention_by_distance(&queries, &attention, &biases, Output::New)?;
            let factors = Strided::of(&factors, &[rows, 1])?.broadcast(&[rows, 18])?;
            program.pairwise(
                Pairwise::Multiply,
                &Strided::of(&mixed, &[rows, 18])?,
                &factors,
                Output::Onto(&result.view),
            )
        };
        bench.check("attention", &[BASELINE], &[(&result, 2e-5)], record).await;
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn memory_is_zero_when_it_is_used_again_and_runs_out_with_an_error() {
    let mut bench = Bench::on_cpu(true, 1).await;
    for _ in 0..3 {
        let tensor = bench.runtime.zeros(&[1 << 20], DType::F32, "a test").unwrap();
        assert!(Bench::read(&tensor).await.iter().all(|&value| value == 0.0));
        bench.fill(&tensor, &vec![1.0; 1 << 20]);
    }
    // Nothing touches these, since the device ends before its queue gets a turn.
    let all: Vec<_> = (0..4).map(|_| bench.runtime.zeros(&[1 << 28], DType::F32, "a test")).collect();
    let codes: Vec<_> = all.iter().map(|tensor| tensor.as_ref().err().map(|error| error.code)).collect();
    assert_eq!(codes, [None, None, None, Some(Code::OutOfMemory)]);
    drop(all);
    assert_eq!(bench.runtime.ledger().bytes(), 0);
    bench.finish();
}

/// JavaScript takes such an address for a negative number.
#[wasm_bindgen_test]
async fn operands_past_2_gib_agree() {
    let mut bench = Bench::on_cpu(true, 2).await;
    let _below = [(); 2].map(|()| bench.runtime.zeros(&[1 << 28], DType::F32, "a test").unwrap());
    // These are too large for what the first two have left free.
    let (weight, x) = (random_blocks(&mut bench, BlockType::Q8_0, [300, 256]).await, bench.input(70, 256, DType::F32));
    assert!(weight.parts[0].tensor.cpu_buffer().unwrap().address(0, 0).unwrap() > 1 << 31);
    let scales = bench.dense(&vec![vec![1.0 / 1024.0; 300]], DType::F32);
    let (linear, result) = (Linear { scales: Some(scales), ..Linear::new(&weight) }, bench.output(70, 300, DType::F32));
    let record = |program: &mut Program| program.linear(&x, &linear, Output::Into(&result.view));
    bench.check("a layer", &[BASELINE], &[(&result, 2e-5)], record).await;
    bench.finish();
}

#[wasm_bindgen_test]
async fn a_run_that_is_dropped_ends_early_and_leaves_the_device_working() {
    let mut bench = Bench::on_cpu(true, 2).await;
    let count = bench.tensor(&[1], DType::F32, &[0.0]);
    let (one, wide) = (bench.dense(&vec![vec![1.0]], DType::F32), bench.input(64, 4096, DType::F32));
    let record = |program: &mut Program| {
        (0..2000).try_for_each(|_| {
            program.map(&wide, Activation::Gelu, 1.0, Output::New)?;
            program.copy(&one, Output::Onto(&View::of(&count)?)).map(drop)
        })
    };
    let plan = Planner::new(&bench.runtime).unwrap().plan((), &[], record).await.unwrap();
    let mut run = Executor::of(&bench.runtime).unwrap().begin(&Pace::default());
    drop(futures::future::select(Box::pin(run.submit(&plan)), Box::pin(holdfast::base::js_host::sleep(30.0))).await);
    let early = Bench::read(&count).await[0];
    assert!(early < 2000.0, "it ran {early} of 2000 turns");
    run.submit(&plan).await.unwrap();
    assert_eq!(Bench::read(&count).await, [early + 2000.0]);
    bench.finish();
}
