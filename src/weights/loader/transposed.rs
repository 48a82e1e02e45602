//! Matrices that are stored as `[cols, rows]`.

use super::{WeightLoader, float_type};
use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::base::ranges::Span;
use crate::ensure;
use crate::formats::TensorInfo;
use crate::ops::Matrix;
use crate::source::TensorIndex;
use crate::weights::rows::Rows;
use crate::weights::transform::{TensorWriter, Transform};
use crate::weights::upload::Piece;

/// Such a tensor passes through wasm memory whole. The largest of GPT-2 XL takes 41 MB.
const MAX_BYTES: u64 = 256 << 20;
const SLAB_BYTES: u64 = 1 << 20;

impl WeightLoader {
    /// What [`matrix`](Self::matrix) gives for all `rows` of a tensor, from its transpose.
    pub fn transposed(&mut self, name: &str, rows: u32, cols: u32, align: u32) -> Result<Matrix> {
        if self.index.is_gguf() {
            return self.matrix(&[Rows::all(name, rows)], cols, align);
        }
        let size = float_type(name, self.check_shape(name, &[cols, rows])?)?.size();
        let (file, info) = self.index.get(name)?.clone();
        let (stored, length) = (info.bytes.clone(), info.elements() * size);
        ensure!(
            length <= MAX_BYTES,
            UnsupportedModel,
            "tensor {name}: expected {MAX_BYTES} bytes at most, found {length}"
        );

        // It is declared as if it were stored upright, and each piece of that is then fed from the whole tensor.
        let upright = TensorInfo { shape: vec![rows.into(), cols.into()], ..info };
        let index = std::mem::replace(&mut self.index, TensorIndex::new([(name.into(), (file, upright))].into()));
        let first_target = self.targets.len();
        let matrix = self.matrix(&[Rows::all(name, rows)], cols, align);
        self.index = index;
        for (_, pieces) in &mut self.pieces {
            let own = pieces.split_off(pieces.partition_point(|piece| piece.target < first_target));
            pieces.extend(own.into_iter().map(|Piece { bytes, target, transform }| {
                let span = bytes.start - stored.start..bytes.end - stored.start;
                let transpose =
                    Transpose { rows: rows as usize, cols: cols as usize, size: size as usize, span, then: transform };
                Piece { bytes: stored.clone(), target, transform: Box::new(transpose) }
            }));
        }
        matrix
    }
}

/// Takes a whole tensor of `[cols, rows]`, and gives `then` some bytes of its transpose.
struct Transpose {
    rows: usize,
    cols: usize,
    /// The bytes of an element: 2 or 4.
    size: usize,
    span: Span,
    then: Box<dyn Transform>,
}

impl Transpose {
    fn gather<const SIZE: usize>(&self, stored: &[u8], span: Span) -> Vec<u8> {
        let elements = stored.as_chunks::<SIZE>().0;
        let wanted = span.start as usize / SIZE..span.end as usize / SIZE;
        wanted.map(|at| elements[at % self.cols * self.rows + at / self.cols]).collect::<Vec<_>>().into_flattened()
    }
}

impl Transform for Transpose {
    fn unit(&self) -> u64 {
        (self.rows * self.cols * self.size) as u64
    }

    fn apply(&self, _offset: u64, stored: Bytes, target: &dyn TensorWriter) -> Result<()> {
        let stored = stored.in_wasm();
        let slab = SLAB_BYTES.next_multiple_of(self.then.unit() * self.size as u64);
        for start in self.span.clone().step_by(slab as usize) {
            let span = start..self.span.end.min(start + slab);
            let bytes = if self.size == 2 { self.gather::<2>(&stored, span) } else { self.gather::<4>(&stored, span) };
            self.then.apply(start - self.span.start, Bytes::Wasm(&bytes), target)?;
        }
        Ok(())
    }
}
