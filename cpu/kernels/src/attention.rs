//! Attention with an online softmax. A task takes a few queries that share their keys through them, a page at a time.
//!
//! A key that a query does not see adds exact zeros, and pages lie at fixed positions. So a query's result has the same
//! bits whichever others are in its task.

use core::arch::wasm32::*;
use std::array::from_fn;
use std::ops::Range;

use holdfast_cpu_protocol::{Attention, Element, Mask, PAGE_TOKENS, View};

use crate::dense::{self, Block};
use crate::memory::Workspace;
use crate::plan::Plan;
use crate::simd::{self, madd};
use crate::view::{self, Float, Rows, walked};
use crate::{tables, with_float};

const PAGE: usize = PAGE_TOKENS as usize;
/// The most queries of a task.
const QUERIES: usize = 30;
/// From this many on, it pays to widen a page's keys and values ahead. The products are the same.
const WIDEN_FROM: usize = 10;

/// One head of one row.
struct Query {
    row: usize,
    head: usize,
    keys: Range<usize>,
    /// The greatest score so far, and the sum of the weights that are relative to it.
    greatest: f32,
    total: f32,
}

impl Plan {
    pub fn attention(&mut self, op: Attention) {
        let (rows, kv_heads) = (op.queries.rows as usize, op.shape.kv_heads as usize);
        let (group, size) = (op.shape.heads as usize / kv_heads, (op.shape.head_dim as usize).next_multiple_of(8));
        // The queries of a key head are numbered row by row. Each run of `together` has the same sequence.
        let together = if matches!(op.mask, Mask::Paged { is_chunk: false, .. }) { group } else { rows * group };
        let each = (rows * op.shape.heads as usize / self.threads).clamp(1, QUERIES).min(together);
        let (runs, tasks_a_run) = (rows * group / together, together.div_ceil(each));
        let words = [each * size, each * size, each * PAGE, size, PAGE * size];
        self.stage(kv_heads * runs * tasks_a_run, &words, move |task, workspace| {
            // Later rows see more keys, and go first so that the stage ends with short tasks.
            let first = (tasks_a_run - 1 - task % tasks_a_run) * each;
            let (kv_head, run) = (task / tasks_a_run / runs, task / tasks_a_run % runs);
            let count = each.min(together - first);
            let mut queries: [_; QUERIES] = from_fn(|place| {
                let number = run * together + first + place.min(count - 1);
                let (row, head) = (number / group, kv_head * group + number % group);
                Query { row, head, keys: seen_keys(&op, row), greatest: f32::MIN, total: 0.0 }
            });
            for queries in queries[..count].chunk_by_mut(|one, next| origin(&op, one) == origin(&op, next)) {
                attend(&op, kv_head, queries, workspace.clone());
            }
        });
    }
}

/// The positions that a row sees.
fn seen_keys(op: &Attention, row: usize) -> Range<usize> {
    let up_to = |end: u32, window: Option<u32>| window.map_or(0, |window| end.saturating_sub(window))..end;
    let range = match op.mask {
        Mask::All => 0..op.keys.rows,
        Mask::Causal { window } => up_to(op.keys.rows - op.queries.rows + row as u32 + 1, window),
        Mask::Paged { pages, window, .. } => up_to(tables::row(&pages.rows, row).position + 1, window),
        Mask::Ranges(ranges) => ranges.word(row, 0)..ranges.word(row, 1),
    };
    range.start as usize..range.end as usize
}

/// Where a query's pages count from. Texts that share a batch count from their own first key, so that their place in it
/// changes nothing.
fn origin(op: &Attention, query: &Query) -> usize {
    if matches!(op.mask, Mask::Ranges(_)) { query.keys.start } else { 0 }
}

fn attend(op: &Attention, kv_head: usize, queries: &mut [Query], mut workspace: Workspace) {
    let (size, count) = (op.shape.head_dim as usize, queries.len());
    let padded = size.next_multiple_of(8);
    let [inputs, mixed, scores] = [padded, padded, PAGE].map(|cols| Block::of(workspace.take(count * cols), cols));
    let [key_type, value_type] =
        [op.keys, op.values].map(|view| if count >= WIDEN_FROM { Element::F32 } else { view.element });
    let [before, after] = with_float!(key_type, F => dense::factors::<F>());
    let [of_weights, of_mixed] = with_float!(value_type, F => dense::factors::<F>());
    let (head, panel) = (workspace.take(padded), Block::of(workspace.take(PAGE * padded), padded));
    head[size..].fill(0.0);
    for (place, query) in queries.iter().enumerate() {
        op.queries.read(query.row, query.head * size, &mut head[..size]);
        simd::scale(head, before);
        dense::place(head, inputs, place, with_float!(key_type, F => dense::group::<F>()));
    }
    mixed.at.slice_mut(count * padded).fill(0.0_f32);

    let (first, last) = (&queries[0], &queries[count - 1]);
    let (seen, row) = (first.keys.start..last.keys.end, first.row);
    for page in (seen.start - (seen.start - origin(op, first)) % PAGE..seen.end).step_by(PAGE) {
        let keys = seen.start.max(page)..seen.end.min(page + PAGE);
        let place = match op.mask {
            Mask::Paged { pages, .. } => tables::locate(&pages, tables::row(&pages.rows, row).slot, keys.start as u32),
            _ => keys.start,
        };
        let page_of = |view: &View, wanted: Element| {
            let stride = view.stride as usize * view.element.bytes();
            let stored = Block { at: view.address(place, kv_head * size), stride, rows: keys.len() };
            if wanted == view.element { stored } else { with_float!(view.element, F => widen::<F>(stored, panel)) }
        };
        let own_scores = scores.cols_from(keys.start - page);
        with_float!(key_type, F => dense::products::<F>(page_of(&op.keys, key_type), inputs, size, own_scores));
        for (place, query) in queries.iter_mut().enumerate() {
            let scores = &mut scores.row(place).slice_mut(PAGE)[..(keys.end - page).next_multiple_of(4)];
            let decay = query.weigh(op, page, scores, [op.scale * after, of_weights]);
            simd::scale(mixed.row(place).slice_mut(padded), decay);
        }
        with_float!(value_type, F => mix::<F>(page_of(&op.values, value_type), own_scores, padded, mixed));
    }
    for (place, query) in queries.iter().enumerate() {
        let values = mixed.row(place).slice_mut(size);
        simd::scale(values, if query.total == 0.0 { 0.0 } else { of_mixed / query.total });
        view::deliver(&op.result, query.row, query.head * size, values);
    }
}

/// Fills the first rows of `panel` with those of `stored` as f32, and returns them. A head is too short to
/// pay for a call of [`view::read`] for each key.
fn widen<F: Float>(stored: Block, panel: Block) -> Block {
    for row in 0..stored.rows {
        for col in (0..panel.stride / 4).step_by(8) {
            (panel.row(row) + 4 * col).store(F::exactly(stored.row(row) + col * F::BYTES));
        }
    }
    Block { rows: stored.rows, ..panel }
}

impl Query {
    /// Turns the products with the keys from position `page` into their weights, with a factor for each of the two.
    /// Returns what the earlier weights have to be multiplied by.
    fn weigh(&mut self, op: &Attention, page: usize, scores: &mut [f32], [scale, factor]: [f32; 2]) -> f32 {
        let [start, end] = [self.keys.start, self.keys.end].map(|key| key.saturating_sub(page).min(scores.len()));
        simd::map(scores, |four| f32x4_mul(four, f32x4_splat(scale)));
        if let Some(biases) = &op.biases {
            (start..end).for_each(|key| scores[key] += walked(biases, [self.head, self.row, page + key]));
        }
        scores[..start].fill(f32::NEG_INFINITY);
        scores[end..].fill(f32::NEG_INFINITY);
        let greatest = simd::maximum(scores).max(self.greatest);
        let decay = f32x4_extract_lane::<0>(simd::exp(f32x4_splat(self.greatest - greatest)));
        let mut sums = simd::ZERO;
        for four in scores.as_chunks_mut::<4>().0 {
            let weights = simd::exp(f32x4_sub(bytemuck::cast(*four), f32x4_splat(greatest)));
            (sums, *four) = (f32x4_add(sums, weights), simd::lanes(f32x4_mul(weights, f32x4_splat(factor))));
        }
        (self.greatest, self.total) = (greatest, self.total * decay + simd::total(sums));
        decay
    }
}

/// Adds the rows of `values`, with each row of `weights`, to that row of `mixed`. The rows of `weights` are a page long.
fn mix<F: Float>(values: Block, weights: Block, cols: usize, mixed: Block) {
    for row in (0..mixed.rows).step_by(dense::group::<F>()) {
        let (weights, mixed, mut col) = (weights.rows_from(row), mixed.rows_from(row), 0);
        while col < cols {
            let values = Block { at: values.at + col * F::BYTES, ..values };
            let tile = match (mixed.rows, cols - col) {
                (1, 32..) => mix_tile::<F, 1, 4>,
                (1, _) => mix_tile::<F, 1, 1>,
                (2, 16..) => mix_tile::<F, 2, 2>,
                (2, _) => mix_tile::<F, 2, 1>,
                (3, _) => mix_tile::<F, 3, 1>,
                (5.., _) if F::BYTES == 4 => mix_tile::<F, 5, 1>,
                _ => mix_tile::<F, 4, 1>,
            };
            col += tile(values, weights, mixed.cols_from(col));
        }
    }
}

/// For `Q` queries and `E` times eight columns, which it returns.
fn mix_tile<F: Float, const Q: usize, const E: usize>(values: Block, weights: Block, mixed: Block) -> usize {
    let mut sums: [[[v128; 2]; E]; Q] = from_fn(|query| from_fn(|eight| (mixed.row(query) + 32 * eight).load()));
    for key in 0..values.rows {
        let eights: [_; E] = from_fn(|eight| F::widen(values.row(key) + 8 * eight * F::BYTES));
        for (query, sums) in sums.iter_mut().enumerate() {
            let weight = (weights.at + 4 * key + 4 * PAGE * query).splat();
            let pairs = sums.as_flattened_mut().iter_mut().zip(eights.as_flattened());
            pairs.for_each(|(sum, &four)| *sum = madd(four, weight, *sum));
        }
    }
    for (query, sums) in sums.iter().enumerate() {
        sums.iter().enumerate().for_each(|(eight, &sums)| (mixed.row(query) + 32 * eight).store(sums));
    }
    8 * E
}
