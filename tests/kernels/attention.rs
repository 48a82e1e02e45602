use holdfast::ops::{Attention, HeadShape, Mask, Output, Program};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::Bench;

#[derive(Clone, Copy, Debug)]
enum Seen {
    All,
    Causal(Option<u32>),
    /// Causal, in a cache whose last rows hold no token yet.
    Cached(Option<u32>),
    /// Blocks of five queries, each with seven keys of its own.
    Blocks,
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
        let shape = HeadShape { heads, kv_heads, head_dim };
        let queries = bench.input(rows, shape.query_cols(), F32);
        let unwritten = if matches!(seen, Seen::Cached(_)) { 70 } else { 0 };
        let [keys, values] = [(); 2].map(|()| {
            let mut stored = bench.random_rows(count, shape.kv_cols());
            stored.extend(vec![vec![f64::NAN; shape.kv_cols() as usize]; unwritten]);
            bench.among_nans(&stored, dtype)
        });
        let mask = match seen {
            Seen::All => Mask::All,
            Seen::Causal(window) => Mask::Causal { cursor: None, window },
            Seen::Cached(window) => {
                Mask::Causal { cursor: Some(bench.cursor(count - rows, &vec![0; rows as usize])), window }
            }
            Seen::Blocks => {
                let ranges = (0..rows).map(|row| [0, 7].map(|end| f64::from(row / 5 * 7 + end)).to_vec()).collect();
                Mask::Ranges(bench.dense(&ranges, DType::U32))
            }
        };
        let attention = Attention { shape, keys, values, scale: 4.0 * shape.default_scale(), mask };
        let result = bench.output(rows, shape.query_cols(), F32);
        let record = |program: &mut Program| program.attention(&queries, &attention, Output::Into(&result.view));
        bench
            .check(&format!("{rows} by {count}, {shape:?}, {seen:?}"), &bench.tiers(), &[(&result, 2e-5)], record)
            .await;
    }
    bench.finish();
}
