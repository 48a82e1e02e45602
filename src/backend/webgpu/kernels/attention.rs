//! Scaled dot-matmul attention with grouped heads.

use super::cursor::Cursor;
use super::heads::HeadShape;
use super::launch::{Launch, kernel};
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;
use crate::ensure;
use crate::tensor::DType;

/// Keys in a tile of the decode kernel, which is also its workgroup size.
const DECODE_TILE: u32 = 128;
const MAX_SPLITS: u32 = 32;
const MAX_DECODE_HEAD_DIM: u32 = 256;
const FLASH_TILE: u32 = 64;

/// Which keys each query sees.
#[derive(Clone, Copy)]
pub enum Mask<'a> {
    All,
    /// Its own and earlier ones, `window` at most. The queries end at the cursor's last token, or else at the last key.
    Causal {
        cursor: Option<&'a Cursor>,
        window: Option<u32>,
    },
    /// `[queries, 2]` in u32: the first key and one past the last. Neither may fall from one query to the next.
    Ranges(&'a View),
}

#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub shape: HeadShape,
    /// `[keys, kv_heads * head_dim]`, like `values`.
    pub keys: &'a View,
    pub values: &'a View,
    pub scale: f32,
    pub mask: Mask<'a>,
}

impl Attention<'_> {
    fn check(&self, queries: &View) -> Result<()> {
        let Self { shape, keys, values, .. } = self;
        ensure!(
            shape.kv_heads > 0 && shape.heads.is_multiple_of(shape.kv_heads),
            ShapeMismatch,
            "attention: {} query heads do not divide among {} key heads",
            shape.heads,
            shape.kv_heads
        );
        queries.expect("attention", "queries", [queries.rows(), shape.query_cols()])?;
        keys.expect("attention", "keys", [keys.rows(), shape.kv_cols()])?;
        values.expect("attention", "values", keys.shape())?;
        match self.mask {
            Mask::Ranges(ranges) => ranges.expect("attention", "ranges", [queries.rows(), 2]),
            Mask::Causal { cursor: None, .. } => {
                keys.expect("attention", "keys", [keys.rows().max(queries.rows()), shape.kv_cols()])
            }
            _ => Ok(()),
        }
    }

    fn launch(&self, queries: &View) -> Launch {
        let whole = self.shape.head_dim.is_multiple_of(4);
        let launch = (Launch::default().head_shape(self.shape))
            .input("queries", queries, whole)
            .input("keys", self.keys, whole)
            .input("values", self.values, whole)
            .param("rows", queries.rows())
            .param("key_rows", self.keys.rows())
            .float("scale", self.scale * std::f32::consts::LOG2_E)
            .costing([queries.rows(), self.keys.rows(), 2 * queries.cols()]);
        match self.mask {
            Mask::All => launch,
            Mask::Causal { cursor, window } => {
                launch.flag("CAUSAL", true).cursor(cursor).param("window", window.unwrap_or(u32::MAX))
            }
            Mask::Ranges(ranges) => launch.flag("RANGES", true).view("ranges", ranges, &[DType::U32]),
        }
    }
}

impl Program {
    /// `queries [rows, heads * head_dim]` to a result of the same shape.
    pub fn attention(&mut self, queries: &View, attention: &Attention, output: Output) -> Result<View> {
        attention.check(queries)?;
        let (launch, rows) = (attention.launch(queries), queries.rows());
        let HeadShape { heads, head_dim, .. } = attention.shape;
        let launch = if self.capabilities.software {
            launch.running(kernel!("attention_direct")).threads(rows * heads)
        } else if rows == 1 && head_dim <= MAX_DECODE_HEAD_DIM {
            return self.decode_attention(launch, attention, output);
        } else {
            let slices = if head_dim > 64 { 2 } else { 1 };
            (launch.running(kernel!("attention_flash")))
                .constant("SLICES", slices)
                .constant("VALUE_LOADS", 2 * slices)
                .grid([heads, rows.div_ceil(FLASH_TILE), head_dim.div_ceil(64 * slices)])
        };
        self.push_with("attention", launch, output, queries.shape())
    }

    fn decode_attention(&mut self, launch: Launch, attention: &Attention, output: Output) -> Result<View> {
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
        let result_shape = [1, shape.query_cols()];
        if splits == 1 {
            return self.push_with("attention", launch, output, result_shape);
        }
        let partials = self.push_with("attention", launch, Output::New, [shape.heads * splits, shape.head_dim + 2])?;
        let merge = (Launch::new(kernel!("attention_merge")).head_shape(shape))
            .floats("partials", &partials)
            .param("splits", splits)
            .threads(shape.query_cols());
        self.push_with("attention", merge, output, result_shape)
    }
}
