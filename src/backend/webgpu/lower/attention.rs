//! Attention has three kernels: one for a single query row, flash attention for several, and a plain one for
//! software adapters.

use super::Lowered;
use crate::backend::webgpu::launch::{Launch, kernel};
use crate::base::Result;
use crate::ops::{Attention, AttentionOp, HeadShape, Mask};

/// Keys in a tile of the decode kernel, which is also its workgroup size.
const DECODE_TILE: u32 = 128;
const MAX_SPLITS: u32 = 32;
const MAX_DECODE_HEAD_DIM: u32 = 256;
const FLASH_TILE: u32 = 64;

impl Lowered {
    pub(super) fn attention(&mut self, op: &AttentionOp) -> Result<()> {
        let (launch, rows) = (operands(op), op.queries.rows());
        let HeadShape { heads, head_dim, .. } = op.attention.shape;
        let launch = if self.capabilities.software {
            launch.running(kernel!("attention_direct")).threads(rows * heads)
        } else if rows == 1 && head_dim <= MAX_DECODE_HEAD_DIM {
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

    /// One row has too few heads to fill a GPU, so the keys are split among workgroups too, and a second launch merges
    /// their sums. The number of splits follows the cache's capacity, since one plan serves every position in it.
    fn decode_attention(&mut self, launch: Launch, AttentionOp { attention, result, .. }: &AttentionOp) -> Result<()> {
        let shape = attention.shape;
        let group = shape.heads / shape.kv_heads;
        let bundle = [4, 3, 2].into_iter().find(|&bundle| group.is_multiple_of(bundle)).unwrap_or(1);
        let window = if let Mask::Causal { window: Some(window), .. } = attention.mask { window } else { u32::MAX };
        let tiles = attention.keys.rows().min(window).div_ceil(DECODE_TILE);
        let splits = if tiles <= 1 { 1 } else { tiles.next_multiple_of(4).min(MAX_SPLITS) };
        let launch = (launch.running(kernel!("attention_decode")).reducing(DECODE_TILE, self.capabilities))
            .constant("BUNDLE", bundle)
            .constant("LOADS", 1 << shape.head_dim.div_ceil(4).trailing_zeros().min(4))
            .flag("SPLIT", splits > 1)
            .param("splits", splits)
            .grid([shape.heads / bundle, splits, 1]);
        if splits == 1 {
            self.push(launch.result(result));
            return Ok(());
        }
        let partials = self.temporary([shape.heads * splits, shape.head_dim + 2])?;
        self.push(launch.output("result", &partials));
        let merge = (Launch::new(kernel!("attention_merge")).head_shape(shape))
            .view("partials", &partials)
            .param("splits", splits)
            .threads(shape.query_cols());
        self.push(merge.result(result));
        Ok(())
    }
}

/// For `#include attention`.
fn operands(AttentionOp { queries, attention, .. }: &AttentionOp) -> Launch {
    let Attention { shape, keys, values, scale, mask } = attention;
    let whole = shape.head_dim.is_multiple_of(4);
    let launch = (Launch::default().head_shape(*shape))
        .input("queries", queries, whole)
        .input("keys", keys, whole)
        .input("values", values, whole)
        .param("rows", queries.rows())
        .param("key_rows", keys.rows())
        .float("scale", scale * std::f32::consts::LOG2_E)
        .flag("CAUSAL", matches!(mask, Mask::Causal { .. }))
        .flag("RANGES", matches!(mask, Mask::Ranges(_)))
        .costing([queries.rows(), keys.rows(), 2 * queries.cols()]);
    match mask {
        Mask::All => launch.cursor(None),
        Mask::Causal { cursor, window } => launch.cursor(cursor.as_ref()).param("window", window.unwrap_or(u32::MAX)),
        Mask::Ranges(ranges) => launch.cursor(None).view("ranges", ranges),
    }
}
