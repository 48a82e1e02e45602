//! Makes packed matrices on the GPU: stored rows pass through one small buffer, from which a kernel packs them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use js_sys::Uint8Array;

use super::transform::{TensorWriter, Transform};
use crate::backend::Executor;
use crate::base::Result;
use crate::base::bytes::Bytes;
use crate::ensure;
use crate::formats::StoredType;
use crate::ops::{MatrixPart, Packing, Program, StoredRows};
use crate::runtime::{Runtime, Tensor};
use crate::tensor::DType;

const STAGING_BYTES: u64 = 8 << 20;
/// The staging buffer takes at most one part in this many of the stored bytes, so that it is small beside any model.
const STAGING_SHARE: u64 = 16;
const MAX_RUNS: usize = 64;

/// The `quantize` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantize {
    Q8,
    Q4,
}

impl Quantize {
    /// From the most bits to the fewest.
    pub const ALL: [Self; 2] = [Self::Q8, Self::Q4];

    pub fn name(self) -> &'static str {
        match self {
            Self::Q8 => "q8",
            Self::Q4 => "q4",
        }
    }

    pub(super) fn of_matrices(self) -> Packing {
        match self {
            Self::Q8 => Packing::Q8,
            Self::Q4 => Packing::Q4,
        }
    }

    /// An error in a token table goes straight into the logits, so it gets more bits.
    pub(super) fn of_tables(self) -> Packing {
        match self {
            Self::Q8 => Packing::Q8,
            Self::Q4 => Packing::Q6,
        }
    }
}

/// Shared by the [`Pack`]s of one load.
pub struct Packer {
    runtime: Runtime,
    max_binding_bytes: u64,
    stored_bytes: Cell<u64>,
    longest_row: Cell<u64>,
    staging: RefCell<Option<Staging>>,
}

/// Rows that wait for the kernel.
struct Staging {
    tensor: Tensor,
    used: u64,
    runs: Vec<StoredRows>,
    /// The verdicts on what has been submitted.
    checks: Vec<LocalBoxFuture<'static, Result<()>>>,
}

impl Packer {
    pub fn new(runtime: &Runtime, max_binding_bytes: u64) -> Rc<Self> {
        let (stored_bytes, longest_row, staging) = Default::default();
        Rc::new(Self { runtime: runtime.clone(), max_binding_bytes, stored_bytes, longest_row, staging })
    }

    /// The transform for `rows` stored rows, which become those of `target` from `first_row`.
    pub fn pack(
        self: &Rc<Self>,
        stored: &StoredType,
        [rows, cols]: [u32; 2],
        target: &MatrixPart,
        first_row: u32,
    ) -> Pack {
        let row_bytes = stored.row_bytes(cols);
        self.stored_bytes.update(|bytes| bytes.saturating_add(u64::from(rows) * row_bytes));
        self.longest_row.update(|bytes| bytes.max(row_bytes));
        Pack { packer: self.clone(), stored: stored.clone(), cols, target: target.clone(), first_row }
    }

    /// The GPU memory that is needed only during the load.
    pub fn staging_bytes(&self) -> u64 {
        let wanted = (self.stored_bytes.get() / STAGING_SHARE).min(STAGING_BYTES).min(self.max_binding_bytes & !15);
        wanted.max(self.longest_row.get()).next_multiple_of(16)
    }

    /// Packs the last rows, frees the staging buffer, and waits for the GPU.
    pub async fn finish(&self) -> Result<()> {
        let Some(mut staging) = self.staging.take() else { return Ok(()) };
        self.flush(&mut staging)?;
        for check in staging.checks {
            check.await?;
        }
        Executor::of(&self.runtime)?.idle().await
    }

    /// `rows` are the whole of `stored`, at any offset.
    fn add(&self, mut rows: StoredRows, stored: &Uint8Array) -> Result<()> {
        let mut staging = match self.staging.take() {
            Some(staging) => staging,
            None => self.allocate()?,
        };
        let row_bytes = rows.stored.row_bytes(rows.cols);
        let mut start = 0;
        while rows.count > 0 {
            if staging.used + row_bytes > staging.tensor.byte_length() || staging.runs.len() == MAX_RUNS {
                self.flush(&mut staging)?;
            }
            let count = rows.count.min(((staging.tensor.byte_length() - staging.used) / row_bytes) as u32);
            let end = start + count * row_bytes as u32;
            staging.append(StoredRows { count, ..rows.clone() }, &stored.subarray(start, end))?;
            (start, rows.first_row, rows.count) = (end, rows.first_row + count, rows.count - count);
        }
        self.staging.replace(Some(staging));
        Ok(())
    }

    fn allocate(&self) -> Result<Staging> {
        let bytes = self.staging_bytes();
        ensure!(bytes < 1 << 31, OutOfMemory, "expected rows of less than 2 GiB to pack, found {bytes} bytes");
        let tensor = self.runtime.zeros(&[bytes as u32], DType::U8, "rows that wait to be packed")?;
        Ok(Staging { tensor, used: 0, runs: Vec::new(), checks: Vec::new() })
    }

    /// The queue orders later writes after this submission, so the buffer can be refilled at once.
    fn flush(&self, staging: &mut Staging) -> Result<()> {
        let record =
            |program: &mut Program| staging.runs.drain(..).try_for_each(|rows| program.pack(&staging.tensor, &rows));
        staging.checks.push(Executor::of(&self.runtime)?.run_now(record)?);
        staging.used = 0;
        Ok(())
    }
}

impl Staging {
    fn append(&mut self, rows: StoredRows, stored: &Uint8Array) -> Result<()> {
        let offset = self.used;
        self.tensor.write_js(offset, stored)?;
        self.used += u64::from(stored.length()).next_multiple_of(4);

        // A network delivers small chunks, and those that follow one another share a dispatch.
        let continues = |last: &&mut StoredRows| {
            (last.target.tensor.handle(), &last.stored, last.first_row + last.count, last.end())
                == (rows.target.tensor.handle(), &rows.stored, rows.first_row, offset)
        };
        match self.runs.last_mut().filter(continues) {
            Some(last) => last.count += rows.count,
            None => self.runs.push(StoredRows { offset: offset as u32, ..rows }),
        }
        Ok(())
    }
}

/// Quantises floats, or rearranges GGUF's blocks.
pub struct Pack {
    packer: Rc<Packer>,
    stored: StoredType,
    cols: u32,
    target: MatrixPart,
    first_row: u32,
}

impl Transform for Pack {
    fn unit(&self) -> u64 {
        self.stored.row_bytes(self.cols)
    }

    fn apply(&self, offset: u64, stored: Bytes, _: &dyn TensorWriter) -> Result<()> {
        let stored = stored.in_js();
        let rows = StoredRows {
            stored: self.stored.clone(),
            offset: 0,
            count: (u64::from(stored.length()) / self.unit()) as u32,
            cols: self.cols,
            target: self.target.clone(),
            first_row: self.first_row + (offset / self.unit()) as u32,
        };
        self.packer.add(rows, &stored)
    }
}
