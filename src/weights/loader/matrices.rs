//! Declares matrices: chooses their formats, and splits them into parts.

use super::{Elements, WeightLoader, not_floats, sum};
use crate::base::Result;
use crate::formats::StoredType;
use crate::ops::{Matrix, MatrixPart, Packing, WeightFormat};
use crate::tensor::DType;
use crate::weights::packer::Quantize;
use crate::weights::rows::{self, Rows};
use crate::weights::upload::Piece;
use crate::{bail, ensure, error};

/// Parts of a gated matrix start at multiples of this many outputs, which is 16 bytes of the result.
const GATED_ALIGN: u32 = 4;
const TABLE_ALIGN: u32 = 8;

/// Consecutive tensors of a stack that share a format on the GPU.
type FormatRun = (WeightFormat, Vec<Rows>);

impl WeightLoader {
    /// The rows of `stack`, one below the other, in parts that start at multiples of `align` rows.
    ///
    /// Floats that are not quantised keep their type, or become f32 if their types differ. Tensors that are stored
    /// packed keep their type, and start a new part where it changes.
    pub fn matrix(&mut self, stack: &[Rows], cols: u32, align: u32) -> Result<Matrix> {
        self.stacked(stack, cols, align, self.quantize.map(Quantize::of_matrices))
    }

    /// A matrix with a row for each token, which is quantised more finely than others, unless it is given a `packing`.
    pub fn table(&mut self, rows: Rows, cols: u32, packing: Option<Packing>) -> Result<Matrix> {
        self.stacked(&[rows], cols, TABLE_ALIGN, packing.or(self.quantize.map(Quantize::of_tables)))
    }

    /// Whether `stack` has one format on the GPU, as the halves of a [`gated`](Self::gated) matrix must.
    pub fn is_uniform(&self, stack: &[Rows], cols: u32) -> Result<bool> {
        Ok(self.runs(stack, cols, self.quantize.map(Quantize::of_matrices))?.len() == 1)
    }

    /// Both halves of a gated MLP. Each part holds some rows of `gate`, then the same rows of `up`.
    pub fn gated(&mut self, gate: Rows, up: Rows, cols: u32) -> Result<Matrix> {
        let count = gate.count();
        ensure!(up.count() == count, Internal, "expected {count} rows of {}, found {}", up.name, up.count());
        let halves = [gate, up];
        let [(format, _)] = self.runs(&halves, cols, self.quantize.map(Quantize::of_matrices))?[..] else {
            let [gate, up] = halves.map(|half| half.name);
            let (expected, found) = (&self.index.get(&gate)?.1.stored, &self.index.get(&up)?.1.stored);
            bail!(UnsupportedModel, "tensor {up}: expected {expected}, which is the type of {gate}, found {found}");
        };
        let parts = rows::split(&halves[0].name, count, 2 * format.row_bytes(cols), GATED_ALIGN, self.max_part_bytes)?;
        let select = |part| halves.chunks(1).flat_map(|half| rows::select(half, part)).collect();
        let parts = parts.iter().map(|part| self.declare_part(select(part), cols, format));
        Ok(Matrix { cols, gated: true, parts: parts.collect::<Result<_>>()? })
    }

    fn stacked(&mut self, stack: &[Rows], cols: u32, align: u32, packing: Option<Packing>) -> Result<Matrix> {
        let mut parts = Vec::new();
        for (format, run) in self.runs(stack, cols, packing)? {
            let count = run.iter().map(Rows::count).sum();
            for part in rows::split(&run[0].name, count, format.row_bytes(cols), align, self.max_part_bytes)? {
                parts.push(self.declare_part(rows::select(&run, &part), cols, format)?);
            }
        }
        Ok(Matrix { cols, gated: false, parts })
    }

    /// Checks a stack and divides it by format. Floats take `packing` if it fits.
    fn runs(&self, stack: &[Rows], cols: u32, packing: Option<Packing>) -> Result<Vec<FormatRun>> {
        ensure!(!stack.is_empty(), Internal, "expected the rows of a matrix, found none");
        sum(stack.iter().map(Rows::count))?;
        let packing = packing.filter(|packing| cols.is_multiple_of(packing.unit()));
        let is_packed = |format| matches!(format, WeightFormat::Packed(_));
        let mut runs: Vec<FormatRun> = Vec::new();
        for rows in stack {
            let Rows { name, total, range } = rows;
            self.check_shape(name, &[*total, cols])?;
            let stored = self.stored_format(name)?;
            ensure!(
                !range.is_empty() && range.end <= *total && cols > 0,
                InvalidModel,
                "tensor {name}: expected rows {range:?} to hold weights, found shape [{total}, {cols}]"
            );
            let format = packing.filter(|_| !is_packed(stored)).map_or(stored, WeightFormat::Packed);
            match runs.last_mut() {
                Some((known, run)) if *known == format => run.push(rows.clone()),
                Some((known, run)) if !is_packed(*known) && !is_packed(format) => {
                    *known = WeightFormat::F32;
                    run.push(rows.clone());
                }
                _ => runs.push((format, vec![rows.clone()])),
            }
        }
        Ok(runs)
    }

    pub(super) fn stored_format(&self, name: &str) -> Result<WeightFormat> {
        let info = &self.index.get(name)?.1;
        WeightFormat::keeping(&info.stored).ok_or_else(|| not_floats(name, info))
    }

    fn declare_part(&mut self, stack: Vec<Rows>, cols: u32, format: WeightFormat) -> Result<MatrixPart> {
        let elements = |Rows { name, range, .. }: &Rows| Elements {
            name: name.clone(),
            span: u64::from(range.start) * u64::from(cols)..u64::from(range.end) * u64::from(cols),
        };
        let (rows, contents) = (stack.iter().map(Rows::count).sum(), stack.iter().map(elements).collect());
        let dtype = match format {
            WeightFormat::Bf16 => DType::Bf16,
            WeightFormat::F16 => DType::F16,
            WeightFormat::F32 => DType::F32,
            WeightFormat::Packed(_) => {
                let words =
                    u32::try_from(format.row_bytes(cols) / 4).map_err(|_| error!(Internal, "a row overflows"))?;
                let tensor = self.runtime.deferred(&[self.runtime.packed_rows(rows), words], DType::U32)?;
                let part = MatrixPart { tensor, format, rows };
                self.declare_packed(&part, &stack, cols, contents)?;
                return Ok(part);
            }
        };
        Ok(MatrixPart { tensor: self.declare(&[rows, cols], dtype, contents, None)?, format, rows })
    }

    fn declare_packed(&mut self, part: &MatrixPart, stack: &[Rows], cols: u32, contents: Vec<Elements>) -> Result<()> {
        let (mut pieces, mut first_row) = (Vec::new(), 0);
        for rows in stack {
            let (file, info) = self.index.get(&rows.name)?;
            let start_of = |row: u32| info.bytes.start + u64::from(row) * info.stored.row_bytes(cols);
            let transform = Box::new(self.packer.pack(&info.stored, [rows.count(), cols], part, first_row));
            let bytes = start_of(rows.range.start)..start_of(rows.range.end);
            pieces.push((file.clone(), Piece { bytes, target: self.targets.len(), transform }));
            if info.stored == StoredType::Fp8 {
                pieces.push(self.fp8_scales(rows, cols, part, first_row)?);
            }
            first_row += rows.count();
        }
        self.record(&part.tensor, pieces, contents);
        Ok(())
    }
}
