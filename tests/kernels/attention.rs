use holdfast::ops::{
    Attention, HeadNorm, HeadShape, Heads, HostMatrix, Mask, Output, PAGE_TOKENS, Pairing, Program, Rotation, Row,
};
use holdfast::tensor::DType;
use wasm_bindgen_test::wasm_bindgen_test;

use crate::bench::Bench;

#[derive(Clone, Copy, Debug)]
enum Seen {
    All,
    Causal(Option<u32>),
    /// Causal, in pages that lie out of order among others that hold no token.
    Cached(Option<u32>),
    /// Blocks of five queries, each with seven keys of its own.
    Blocks,
}

fn row(slot: u32, position: u32) -> Row {
    Row { slot, position, ..Row::default() }
}

/// A pool with each sequence's rows in the pages that its table names, and NaNs elsewhere.
fn in_pool(sequences: &[(&HostMatrix, &Vec<u32>)]) -> HostMatrix {
    let (page, pages) = (PAGE_TOKENS as usize, sequences.iter().flat_map(|(_, table)| *table).max().unwrap() + 2);
    let mut pool = vec![vec![f64::NAN; sequences[0].0[0].len()]; pages as usize * page];
    for (rows, table) in sequences {
        for (position, row) in rows.iter().enumerate() {
            pool[table[position / page] as usize * page + position % page] = row.clone();
        }
    }
    pool
}

#[wasm_bindgen_test]
async fn rows_of_several_sequences_see_their_own_keys_and_round_as_they_do_alone() {
    for mut bench in Bench::each().await {
        // Eight rows have two heads in a workgroup, and one row has one.
        let shape = HeadShape { heads: 16, kv_heads: 4, head_dim: 12 };
        let tables = [vec![7, 2, 5, 0, 9], vec![3, 0, 0, 0, 0], vec![8, 1, 4, 0, 0]];
        let [keys, values] = [(); 2].map(|()| {
            let [long, short, middle] = [300, 1, 131].map(|count| bench.random_rows(count, shape.kv_cols()));
            bench.among_nans(&in_pool(&[(&long, &tables[0]), (&short, &tables[1]), (&middle, &tables[2])]), DType::F16)
        });
        let rows = Row::padded(&[row(0, 299), row(1, 0), row(2, 127), row(2, 128), row(2, 129), row(2, 130)], 8);
        let (queries, result) =
            (bench.inexact_input(8, shape.query_cols()), bench.output(8, shape.query_cols(), DType::F32));
        for window in [None, Some(70)] {
            let [together, alone] = [&rows[..], &rows[..1]].map(|rows| {
                let mask = Mask::Paged { pages: bench.pages(rows, &tables, &[0; 3]), window, is_chunk: false };
                Attention { shape, keys: keys.clone(), values: values.clone(), scale: 1.0, mask }
            });
            let record = |program: &mut Program| program.attention(&queries, &together, Output::Into(&result.view));
            bench.check(&format!("a window of {window:?}"), &bench.tiers(), &[(&result, 2e-5)], record).await;
            for tier in bench.tiers() {
                let mut first_row = async |attention, rows| {
                    let record = |program: &mut Program| {
                        program.attention(&queries.slice_rows(0, rows)?, attention, Output::New)
                    };
                    bench.first_row(tier, shape.query_cols(), record).await
                };
                assert_eq!(first_row(&together, 8).await, first_row(&alone, 1).await, "{}", tier.0);
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn one_row_prepares_its_own_heads_and_gets_what_it_gets_in_company() {
    for mut bench in Bench::each().await {
        // Heads, their size, the position, the window, and whether the layer has keys. The row's own key is in the third
        // split, in the first once more beside four heads in a workgroup, and at the end of a window.
        let cases =
            [(4, 12, 130, None, true), (32, 8, 2050, None, true), (2, 8, 200, Some(70), true), (2, 8, 9, None, false)];
        for (heads, head_dim, position, window, has_keys) in cases {
            let shape = HeadShape { heads, kv_heads: 2, head_dim };
            let table: Vec<u32> = (1..=position / PAGE_TOKENS + 1).rev().collect();
            let mut pool = || {
                let stored = bench.random_rows(position + u32::from(!has_keys), shape.kv_cols());
                in_pool(&[(&stored, &table)])
            };
            let (pools, angles) = ([pool(), pool()], bench.random_rows(2, 4));
            let own_shape = HeadShape { kv_heads: 2 * u32::from(has_keys), ..shape };
            let joint = bench.input(2, shape.query_cols() + 2 * own_shape.kv_cols(), DType::F32);
            let gains = bench.input(1, head_dim << u32::from(has_keys), DType::F32);
            let rotation =
                Rotation { angles: bench.dense(&angles, DType::F32), pairing: Pairing::Halves, side_by_side: true };
            let result = bench.output(1, shape.query_cols(), DType::F32);
            // Each run has pools of its own, so that it cannot find the row's key where another left it.
            let operands = |bench: &mut Bench, rows: u32| {
                let [keys, values] = pools.each_ref().map(|pool| bench.among_nans(pool, DType::F16));
                let rows = Row::padded(&[Row { angles: 1, ..row(0, position) }], rows);
                let pages = bench.pages(&rows, std::slice::from_ref(&table), &[0]);
                let heads = Heads {
                    shape: own_shape,
                    norm: Some(HeadNorm { gains: gains.clone(), eps: 0.5, of_values: window.is_some() }),
                    rotation: Some(rotation.clone()),
                    query_scaling: None,
                    keys_and_values: has_keys.then(|| (keys.clone(), values.clone())),
                    pages: Some(pages.clone()),
                };
                let attention =
                    Attention { shape, keys, values, scale: 1.0, mask: Mask::Paged { pages, window, is_chunk: false } };
                let joint = joint.slice_rows(0, rows.len() as u32).unwrap();
                move |program: &mut Program, output: Output| program.joint_attention(&joint, &heads, &attention, output)
            };
            for tier in if heads > 8 { vec![bench.deep_tiles()] } else { bench.tiers() } {
                let [checked, alone, together] = [1, 1, 2].map(|rows| operands(&mut bench, rows));
                // The new key and value may be one step of f16 off.
                let record = |program: &mut Program| checked(program, Output::Into(&result.view));
                bench.check(&format!("{shape:?} at {position}"), &[tier], &[(&result, 1e-4)], record).await;
                let alone = bench.first_row(tier, shape.query_cols(), |program| alone(program, Output::New)).await;
                let together =
                    bench.first_row(tier, shape.query_cols(), |program| together(program, Output::New)).await;
                assert_eq!(alone, together, "{}: {shape:?}", tier.0);
            }
        }
        bench.finish();
    }
}

#[wasm_bindgen_test]
async fn attention_agrees_at_ragged_sizes() {
    use DType::{F16, F32};
    // Queries, keys, [heads, key heads, head size], how keys are stored, mask. Tiles are 64 keys.
    let cases = [
        (1, 1, [1, 1, 1], F32, Seen::All),
        (1, 63, [6, 2, 3], F32, Seen::Causal(None)),
        (1, 129, [8, 2, 64], F16, Seen::Cached(None)),
        (1, 4100, [2, 1, 12], F16, Seen::Cached(None)),
        // These have splits enough for four and for three heads in a workgroup.
        (1, 2050, [32, 1, 8], F16, Seen::Cached(None)),
        (1, 2050, [24, 8, 4], F16, Seen::Cached(None)),
        (1, 300, [5, 1, 130], F16, Seen::Cached(Some(131))),
        (1, 140, [4, 1, 512], F16, Seen::Cached(None)),
        (3, 3, [2, 1, 3], F32, Seen::Causal(None)),
        (63, 65, [2, 2, 65], F32, Seen::All),
        (65, 129, [4, 2, 64], F16, Seen::Cached(None)),
        (129, 200, [2, 1, 20], F16, Seen::Cached(Some(17))),
        (70, 98, [1, 1, 132], F32, Seen::Blocks),
    ];
    for mut bench in Bench::each().await {
        for (rows, count, [heads, kv_heads, head_dim], dtype, seen) in cases {
            let shape = HeadShape { heads, kv_heads, head_dim };
            let queries = bench.input(rows, shape.query_cols(), F32);
            let is_paged = matches!(seen, Seen::Cached(_));
            let table: Vec<u32> = (1..=u32::div_ceil(count, PAGE_TOKENS)).rev().collect();
            let [keys, values] = [(); 2].map(|()| {
                let stored = bench.random_rows(count, shape.kv_cols());
                bench.among_nans(&if is_paged { in_pool(&[(&stored, &table)]) } else { stored }, dtype)
            });
            let mask = match seen {
                Seen::All => Mask::All,
                Seen::Causal(window) => Mask::Causal { window },
                Seen::Cached(window) => {
                    let own: Vec<_> = (count - rows..count).map(|position| row(1, position)).collect();
                    let pages = bench.pages(&own, &[vec![0; table.len()], table], &[0, 0]);
                    Mask::Paged { pages, window, is_chunk: true }
                }
                Seen::Blocks => {
                    let ranges = (0..rows).map(|row| [0, 7].map(|end| f64::from(row / 5 * 7 + end)).to_vec()).collect();
                    Mask::Ranges(bench.dense(&ranges, DType::U32))
                }
            };
            let attention = Attention { shape, keys, values, scale: 4.0 * shape.default_scale(), mask };
            let result = bench.output(rows, shape.query_cols(), F32);
            let record = |program: &mut Program| program.attention(&queries, &attention, Output::Into(&result.view));
            let tiers = if heads > 8 { vec![bench.deep_tiles()] } else { bench.tiers() };
            bench.check(&format!("{rows} by {count}, {shape:?}, {seen:?}"), &tiers, &[(&result, 2e-5)], record).await;
        }
        bench.finish();
    }
}
