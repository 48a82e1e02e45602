use holdfast::ops::{
    HeadNorm, HeadShape, Heads, Linear, Output, Pairing, Program, QueryScaling, Rotation, Row, WeightFormat,
};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::Bench;

#[wasm_bindgen_test]
async fn projections_are_rotated_and_stored_in_their_pages() {
    // Rows, rows that hold tokens, input columns, head size, dimensions that rotate, pairing, whether heads have a
    // norm, whether there is a bias. The last is Qwen2's: it binds the most, and is wide enough to split.
    let cases = [
        (1, 1, 24, 6, 6, Pairing::Halves, false, false),
        (33, 31, 24, 66, 24, Pairing::Halves, false, false),
        (3, 3, 24, 8, 8, Pairing::Neighbours, false, false),
        (1, 1, 24, 130, 130, Pairing::Halves, true, false),
        (5, 3, 24, 6, 4, Pairing::Neighbours, true, false),
        (8, 7, 264, 8, 8, Pairing::Halves, false, true),
    ];
    for mut bench in Bench::each().await {
        // The rows cross from one page to the next, and take their angles from rows of their own.
        let (position, capacity) = (62, 128);
        for (rows, count, cols, head_dim, rotary_dim, pairing, normed, biased) in cases {
            let shape = HeadShape { heads: 4, kv_heads: 2, head_dim };
            let (x, weight) = (bench.input(rows, cols, DType::F32), bench.random_rows(8 * head_dim, cols));
            let (first, second) = weight.split_at(5 * head_dim as usize);
            let matrix = bench.matrix(&[first.to_vec(), second.to_vec()], WeightFormat::Bf16, false);
            let linear =
                Linear { bias: biased.then(|| bench.input(1, 8 * head_dim, DType::F32)), ..Linear::new(&matrix) };
            let angles = bench.random_rows(capacity, rotary_dim);
            let queries = bench.output(count, shape.query_cols(), DType::F32);
            let [keys, values] = [(); 2].map(|()| bench.output(capacity, shape.kv_cols(), DType::F16));
            let own =
                (0..count).map(|row| Row { slot: 1, position: position + row, angles: 2 * row, ..Row::default() });
            let own: Vec<_> = own.collect();
            let heads = Heads {
                shape,
                norm: normed.then(|| HeadNorm {
                    gains: bench.input(1, 2 * head_dim, DType::F32),
                    eps: 0.5,
                    of_values: rows == 1,
                }),
                rotation: Some(Rotation { angles: bench.dense(&angles, DType::F32), pairing, side_by_side: true }),
                query_scaling: (rows % 2 == 1 && rows > 1).then_some(QueryScaling { rate: 0.25, period: 63 }),
                keys_and_values: Some((keys.view.clone(), values.view.clone())),
                pages: Some(bench.pages(&Row::padded(&own, rows), &[vec![0, 0], vec![1, 0]], &[0, 0])),
            };
            let record = |program: &mut Program| {
                let all = program.project_heads(&x, &linear, &heads, Output::New)?;
                program.copy(&all.slice_rows(0, count)?, Output::Into(&queries.view))
            };
            // Keys and values may be one step of f16 off.
            let outputs = [(&queries, 2e-5), (&keys, 1e-3), (&values, 1e-3)];
            bench.check(&format!("{rows} rows of heads of {head_dim}"), &bench.tiers(), &outputs, record).await;
        }
        bench.finish();
    }
}
