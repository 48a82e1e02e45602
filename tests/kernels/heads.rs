use holdfast::backend::webgpu::kernels::{
    Cursor, HeadNorm, HeadShape, Heads, Linear, Output, Pairing, Program, Rotation, WeightFormat,
};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Rows, dot, rms_norm};

/// A head after its rotation, with each pair side by side.
fn rotate(head: &[f64], angles: &[f64], pairing: Pairing) -> Vec<f64> {
    let pairs = angles.len() / 2;
    let rotated = (0..pairs).flat_map(|i| {
        let (a, b) =
            if pairing == Pairing::Halves { (head[i], head[i + pairs]) } else { (head[2 * i], head[2 * i + 1]) };
        let (cos, sin) = (angles[2 * i], angles[2 * i + 1]);
        [a * cos - b * sin, b * cos + a * sin]
    });
    rotated.chain(head[2 * pairs..].iter().copied()).collect()
}

#[wasm_bindgen_test]
async fn projections_are_rotated_and_stored_at_the_cursor() {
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
    let mut bench = Bench::new().await;
    let (position, capacity) = (3, 36);
    for (rows, count, cols, head_dim, rotary_dim, pairing, normed, biased) in cases {
        let shape = HeadShape { heads: 4, kv_heads: 2, head_dim };
        let (x, weight) = (bench.input(rows, cols, DType::F32), bench.random_rows(8 * head_dim, cols));
        let (angles, gains) = (bench.random_rows(capacity, rotary_dim), bench.input(1, 2 * head_dim, DType::F32));
        let (size, bias) = (head_dim as usize, biased.then(|| bench.input(1, 8 * head_dim, DType::F32)));
        let matrix =
            bench.matrix(&[weight[..5 * size].to_vec(), weight[5 * size..].to_vec()], WeightFormat::Bf16, false);
        let cursor = Cursor::new(&bench.runtime, rows).unwrap();
        cursor.write(position as u32, &vec![0; count], 0).unwrap();

        let project = |row: usize, heads: std::ops::Range<usize>| -> Vec<f64> {
            let head = |index: usize| {
                let output =
                    |at: usize| dot(&weight[at], &x.values[row]) + bias.as_ref().map_or(0.0, |b| b.values[0][at]);
                let mut head: Vec<f64> = (index * size..(index + 1) * size).map(output).collect();
                if index < 6 && normed {
                    head = rms_norm(&head, &gains.values[0][index / 4 * size..], 0.5);
                }
                if index < 6 { rotate(&head, &angles[position + row], pairing) } else { head }
            };
            heads.flat_map(head).collect()
        };
        for (name, form) in bench.forms() {
            let queries = bench.output(count as u32, shape.query_cols(), DType::F32);
            let [keys, values] = [(); 2].map(|()| bench.output(capacity, shape.kv_cols(), DType::F16));
            let heads = Heads {
                shape,
                norm: normed.then(|| HeadNorm { gains: gains.view.clone(), eps: 0.5 }),
                rotation: Some(Rotation { angles: bench.dense(&angles, DType::F32), pairing }),
                keys_and_values: Some((keys.view.clone(), values.view.clone())),
                cursor: Some(&cursor),
            };
            let record = |program: &mut Program| {
                let linear = Linear { bias: bias.as_ref().map(|bias| bias.view.clone()), ..Linear::new(&matrix) };
                let all = program.project_heads(&x.view, &linear, &heads)?;
                program.copy(&all.slice_rows(0, count as u32)?, Output::Into(&queries.view)).map(drop)
            };
            bench.run(form, record).await;

            let case = format!("{name}: {rows} rows of heads of {head_dim}");
            let expected: Rows = (0..count).map(|row| project(row, 0..4)).collect();
            bench.compare(&format!("{case}, queries"), &queries, &expected, 2e-5).await;
            for (what, cache, heads) in [("keys", &keys, 4..6), ("values", &values, 6..8)] {
                let mut expected = cache.values.clone();
                (0..count).for_each(|row| expected[position + row] = project(row, heads.clone()));
                // One step of f16.
                bench.compare(&format!("{case}, {what}"), cache, &expected, 1e-3).await;
            }
        }
    }
    bench.finish();
}
