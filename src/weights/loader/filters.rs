//! The filters of a convolution, as the matrix that multiplies its patches.

use super::{Elements, WeightLoader, float_type};
use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::ops::{Matrix, MatrixPart};
use crate::weights::rows;
use crate::weights::transform::{TensorWriter, Transform};
use crate::weights::upload::Piece;

impl WeightLoader {
    /// A stored `[outputs, inputs.., side, side]` as rows of `[side, side, inputs..]`. It keeps the stored type.
    pub fn filters(&mut self, name: &str, outputs: u32, inputs: &[u32], side: u32) -> Result<Matrix> {
        let info = self.check_shape(name, &[&[outputs], inputs, &[side, side]].concat())?;
        let inputs: u32 = inputs.iter().product();
        let (dtype, start, file) = (float_type(name, info)?, info.bytes.start, self.index.get(name)?.0.clone());
        let format = self.stored_format(name)?;
        let cols = inputs * side * side;
        let reorder =
            ChannelsLast { inputs: inputs as usize, taps: (side * side) as usize, size: dtype.size() as usize };
        let mut parts = Vec::new();
        for part in rows::split(name, outputs, reorder.unit(), 8, self.max_part_bytes)? {
            let tensor = self.runtime.deferred(&[part.len() as u32, cols], dtype)?;
            let span = u64::from(part.start) * u64::from(cols)..u64::from(part.end) * u64::from(cols);
            let bytes = start + span.start * dtype.size()..start + span.end * dtype.size();
            let piece = Piece { bytes, target: self.targets.len(), transform: Box::new(reorder) };
            self.record(&tensor, vec![(file.clone(), piece)], vec![Elements { name: name.into(), span }]);
            parts.push(MatrixPart { tensor, format, rows: part.len() as u32 });
        }
        Ok(Matrix { cols, gated: false, parts })
    }
}

/// Transposes each filter from `[inputs, taps]`, with elements of `size` bytes.
#[derive(Clone, Copy)]
struct ChannelsLast {
    inputs: usize,
    taps: usize,
    size: usize,
}

impl Transform for ChannelsLast {
    fn unit(&self) -> u64 {
        (self.inputs * self.taps * self.size) as u64
    }

    fn apply(&self, offset: u64, stored: Bytes, target: &dyn TensorWriter) -> Result<()> {
        let stored = stored.in_wasm();
        let reordered = if self.size == 2 { self.transpose::<2>(&stored) } else { self.transpose::<4>(&stored) };
        target.write(offset, Bytes::Wasm(&reordered))
    }
}

impl ChannelsLast {
    fn transpose<const SIZE: usize>(&self, stored: &[u8]) -> Vec<u8> {
        let mut reordered: Vec<[u8; SIZE]> = Vec::with_capacity(stored.len() / SIZE);
        for filter in stored.as_chunks().0.chunks_exact(self.inputs * self.taps) {
            for tap in 0..self.taps {
                reordered.extend(filter[tap..].iter().step_by(self.taps));
            }
        }
        reordered.into_flattened()
    }
}
