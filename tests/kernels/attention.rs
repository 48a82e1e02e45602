use std::ops::Range;

use holdfast::backend::webgpu::kernels::{Attention, Cursor, HeadShape, Mask, Output};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::{Bench, Rows, dot};

#[derive(Clone, Copy, Debug)]
enum Seen {
    All,
    Causal(Option<u32>),
    /// Causal, in a cache whose last rows hold no token yet.
    Cached(Option<u32>),
    /// Blocks of five queries, each with seven keys of its own.
    Blocks,
}

fn reference(q: &[f64], [keys, values]: [&Rows; 2], seen: Range<usize>, shape: HeadShape, scale: f64) -> Vec<f64> {
    let size = shape.head_dim as usize;
    let head = |head: usize| {
        let at = head / (shape.heads / shape.kv_heads) as usize * size;
        let score = |key: usize| (scale * dot(&q[head * size..][..size], &keys[key][at..])).exp();
        let weights: Vec<f64> = seen.clone().map(score).collect();
        let mix =
            |dim: usize| seen.clone().zip(&weights).map(|(key, weight)| weight * values[key][at + dim]).sum::<f64>();
        (0..size).map(|dim| mix(dim) / weights.iter().sum::<f64>()).collect::<Vec<_>>()
    };
    (0..shape.heads as usize).flat_map(head).collect()
}

#[wasm_bindgen_test]
async fn attention_agrees_at_ragged_sizes() {
    use DType::{F16, F32};
    // Queries, keys, [heads, key heads, head size], how keys are stored, mask. Tiles are 64 and 128 keys.
    let cases = [
        (1, 1, [1, 1, 1], F32, Seen::All),
        (1, 63, [6, 2, 3], F32, Seen::Causal(None)),
        (1, 129, [8, 2, 64], F16, Seen::Cached(None)),
        (1, 4100, [2, 1, 12], F16, Seen::Cached(None)),
        (1, 300, [5, 1, 130], F16, Seen::Cached(Some(131))),
        (3, 3, [2, 1, 3], F32, Seen::Causal(None)),
        (63, 65, [2, 2, 65], F32, Seen::All),
        (65, 129, [4, 2, 64], F16, Seen::Cached(None)),
        (129, 200, [2, 1, 20], F16, Seen::Cached(Some(17))),
        (70, 98, [1, 1, 132], F32, Seen::Blocks),
    ];
    let mut bench = Bench::new().await;
    for (rows, count, [heads, kv_heads, head_dim], dtype, seen) in cases {
        let (shape, scale) = (HeadShape { heads, kv_heads, head_dim }, 4.0 / f64::from(head_dim).sqrt());
        let queries = bench.input(rows, shape.query_cols(), F32);
        let unwritten = if matches!(seen, Seen::Cached(_)) { 70 } else { 0 };
        let [keys, values] = [(); 2].map(|()| {
            let mut stored = bench.random_rows(count, shape.kv_cols());
            stored.extend(vec![vec![f64::NAN; shape.kv_cols() as usize]; unwritten]);
            bench.among(f64::NAN, stored, dtype)
        });
        let range = |row: u32| match seen {
            Seen::All => 0..count,
            Seen::Causal(window) | Seen::Cached(window) => {
                let end = count - rows + row + 1;
                end.saturating_sub(window.unwrap_or(end))..end
            }
            Seen::Blocks => row / 5 * 7..row / 5 * 7 + 7,
        };
        let cursor = Cursor::new(&bench.runtime, rows).unwrap();
        cursor.write(count - rows, &vec![0; rows as usize], 0).unwrap();
        let ranges = (0..rows).map(|row| vec![range(row).start.into(), range(row).end.into()]).collect();
        let ranges = bench.dense(&ranges, DType::U32);
        let mask = match seen {
            Seen::All => Mask::All,
            Seen::Causal(window) => Mask::Causal { cursor: None, window },
            Seen::Cached(window) => Mask::Causal { cursor: Some(&cursor), window },
            Seen::Blocks => Mask::Ranges(&ranges),
        };
        let attention = Attention { shape, keys: &keys.view, values: &values.view, scale: scale as f32, mask };
        let attend = |(query, row): (&Vec<f64>, u32)| {
            let Range { start, end } = range(row);
            reference(query, [&keys.values, &values.values], start as usize..end as usize, shape, scale)
        };
        let expected: Rows = queries.values.iter().zip(0..).map(attend).collect();
        for (name, form) in bench.forms() {
            let result = bench.output(rows, shape.query_cols(), F32);
            let output = Output::Into(&result.view);
            bench.run(form, |program| program.attention(&queries.view, &attention, output).map(drop)).await;
            bench.compare(&format!("{name}: {rows} by {count}, {shape:?}, {seen:?}"), &result, &expected, 2e-5).await;
        }
    }
    bench.finish();
}
