//! Attention has three kernels: one for rows that share no keys, flash attention for rows that do, and a plain one for
//! software adapters.

use super::Lowered;
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::ops::{Attention, AttentionOp, HeadShape, JointAttentionOp, Mask, PAGE_TOKENS, SplitHeadsOp, View};
use crate::tensor::DType;

const DECODE_THREADS: u32 = 256;
const BUSY_DECODE_WORKGROUPS: u32 = 256;
const MAX_SPLITS: u32 = 32;
/// Where no sequence can be longer, a second launch would cost more than it saves.
const MAX_UNSPLIT_KEYS: u32 = 2 * PAGE_TOKENS;
/// A thread holds its part of a page's keys and values at once.
const MAX_DECODE_HEAD_DIM: u32 = 512;
const FLASH_TILE: u32 = PAGE_TOKENS;

impl Lowered {
    pub(super) fn attention(&mut self, op: &AttentionOp) -> Result<()> {
        let (launch, rows) = (operands(op, &op.queries).flag("JOINT", false).flag("KEYS", false), op.queries.rows());
        let HeadShape { heads, head_dim, .. } = op.attention.shape;
        let is_mixed = matches!(op.attention.mask, Mask::Paged { is_chunk: false, .. });
        let launch = if self.capabilities.software || (is_mixed && head_dim > MAX_DECODE_HEAD_DIM) {
            launch.running(kernel!("attention_direct")).threads(rows * heads)
        } else if (rows == 1 || is_mixed) && head_dim <= MAX_DECODE_HEAD_DIM {
            return self.decode_attention(launch, op);
        } else {
            let slices = if head_dim > 64 { 2 } else { 1 };
            (launch.running(kernel!("attention_flash")))
                .constant("SLICES", slices)
                .constant("VALUE_LOADS", 2 * slices)
                .grid([heads, rows.div_ceil(FLASH_TILE), head_dim.div_ceil(64 * slices)])
        };
        self.push(launch.result(&op.result));
        Ok(())
    }

    /// Several rows may read each other's keys, which must then be stored by a launch before.
    pub(super) fn joint_attention(&mut self, JointAttentionOp { split, attention }: &JointAttentionOp) -> Result<()> {
        let (SplitHeadsOp { joint, heads, .. }, Attention { shape, keys, values, .. }) = (split, &attention.attention);
        let is_aligned_f16 =
            |view: &View| view.dtype() == DType::F16 && (view.offset() | view.stride()).is_multiple_of(4);
        let fits = shape.head_dim <= MAX_DECODE_HEAD_DIM && shape.head_dim.is_multiple_of(4) && heads.pages.is_some();
        if joint.rows() > 1 || self.capabilities.software || !(fits && is_aligned_f16(keys) && is_aligned_f16(values)) {
            self.split_heads(split);
            return self.attention(attention);
        }
        let launch = operands(attention, joint).rotation(heads).head_norm(heads);
        self.decode_attention(launch.flag("JOINT", true).flag("KEYS", heads.keys_and_values.is_some()), attention)
    }

    /// One row has too few heads to fill a GPU, so the keys are split among workgroups too, and a second launch merges
    /// their sums. There are splits for the longest sequence, and those that a row does not reach end at once.
    fn decode_attention(&mut self, launch: Launch, op: &AttentionOp) -> Result<()> {
        let (AttentionOp { attention, result, .. }, shape, rows) = (op, op.attention.shape, op.queries.rows());
        let group = shape.heads / shape.kv_heads;
        let (quads, keys) = (shape.head_dim.div_ceil(4), most_keys(attention));
        let splits = if keys <= MAX_UNSPLIT_KEYS { 1 } else { keys.div_ceil(PAGE_TOKENS).min(MAX_SPLITS) };
        // For each head its query and a share from each thread; a page's weights; and the reduction.
        let workgroup_bytes = |bundle| 16 * (bundle * (quads + DECODE_THREADS) + PAGE_TOKENS + DECODE_THREADS);
        // Heads in one workgroup read their keys once, but take turns. Their number changes no sum.
        let suits = |&bundle: &u32| {
            group.is_multiple_of(bundle)
                && shape.heads / bundle * splits * rows >= BUSY_DECODE_WORKGROUPS
                && workgroup_bytes(bundle) <= self.capabilities.workgroup_bytes
        };
        let bundle = [4, 3, 2].into_iter().find(suits).unwrap_or(1);
        let launch = (launch.running(kernel!("attention_decode")).reducing(DECODE_THREADS, self.capabilities))
            .constant("BUNDLE", bundle)
            .constant("KEY_LOADS", quads.div_ceil(DECODE_THREADS / PAGE_TOKENS))
            .constant("VALUE_LOADS", PAGE_TOKENS.div_ceil(DECODE_THREADS / quads))
            .flag("SPLIT", splits > 1)
            .param("splits", splits)
            .grid([shape.heads / bundle, splits, rows]);
        if splits == 1 {
            self.push(launch.result(result));
            return Ok(());
        }
        let partials = self.temporary([rows * shape.heads * splits, shape.head_dim + 2])?;
        self.push(launch.output("result", &partials));
        let merge = (Launch::new(kernel!("attention_merge")).head_shape(shape))
            .param("rows", rows)
            .view("partials", &partials)
            .flag("MASKED", op.score_mask.is_some())
            .param("splits", splits)
            .threads(rows * shape.query_cols());
        self.push(merge.result(result));
        Ok(())
    }
}

/// The most keys that the tiles of one query cover.
fn most_keys(Attention { keys, mask, .. }: &Attention) -> u32 {
    match mask {
        Mask::Paged { pages, window, .. } => {
            let window = window.map_or(u32::MAX, |window| window.saturating_add(PAGE_TOKENS - 1));
            pages.tables.cols().saturating_mul(PAGE_TOKENS).min(window)
        }
        Mask::Causal { window: Some(window) } | Mask::From { window: Some(window), .. } => keys.rows().min(*window),
        _ => keys.rows(),
    }
}

/// For `#include attention`.
fn operands(op: &AttentionOp, queries: &View) -> Launch {
    let Attention { shape, keys, values, scale, .. } = &op.attention;
    let whole = shape.head_dim.is_multiple_of(4);
    (key_range(op).input("queries", queries, whole).input("keys", keys, whole).input("values", values, whole))
        .optional("MASKED", op.score_mask.as_ref(), |launch, mask| {
            let launch = launch.view("mask", &mask.start()).flag("BOOLEAN_MASK", !mask.view.dtype().is_gpu_float());
            let steps = ["mask_head_step", "mask_row_step", "mask_key_step"].into_iter().zip(mask.strides());
            steps.fold(launch, |launch, (name, stride)| launch.param(name, stride))
        })
        .float("scale", scale * std::f32::consts::LOG2_E)
        .costing([queries.rows(), keys.rows().min(most_keys(&op.attention)), 2 * shape.query_cols()])
}

/// For `#include key_range`.
fn key_range(AttentionOp { queries, attention: Attention { shape, keys, mask, .. }, .. }: &AttentionOp) -> Launch {
    let launch = (Launch::default().head_shape(*shape))
        .param("rows", queries.rows())
        .param("key_rows", keys.rows())
        .flag("CAUSAL", matches!(mask, Mask::Causal { .. } | Mask::From { causal: true, .. }))
        .flag("FROM", matches!(mask, Mask::From { .. }))
        .flag("RANGES", matches!(mask, Mask::Ranges(_)));
    match mask {
        Mask::All => launch.pages(None),
        Mask::Causal { window } => launch.pages(None).param("window", window.unwrap_or(u32::MAX)),
        Mask::Paged { pages, window, .. } => launch.pages(Some(pages)).param("window", window.unwrap_or(u32::MAX)),
        Mask::From { position, window, .. } => {
            launch.pages(None).view("position", position).param("window", window.unwrap_or(u32::MAX))
        }
        Mask::Ranges(ranges) => launch.pages(None).view("ranges", ranges),
    }
}
