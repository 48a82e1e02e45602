//! Runs one operation of a program on an app's tensors: widen to f32, launch, narrow.

use crate::backend::{Executor, run_within};
use crate::base::{Code, Result};
use crate::ops::{Matrix, MatrixPart, Output, Precision, Program, View, WeightFormat};
use crate::runtime::{DeviceType, Runtime, Tensor, Work};
use crate::tensor::DType;
use crate::{bail, ensure};

/// An operation that is being recorded.
pub struct EagerCall<'a> {
    runtime: &'a Runtime,
    work: &'a mut Work,
    max_tensor_bytes: u64,
    pub program: Program,
}

/// Submits what `record` puts into its output, and returns that as a new tensor of `shape` and `dtype`.
pub fn run(
    runtime: &Runtime,
    name: &str,
    (shape, dtype): (&[u32], DType),
    record: impl FnOnce(&mut EagerCall, &View) -> Result<View>,
) -> Result<Tensor> {
    runtime.run(Code::Internal, name, |work| {
        let max_tensor_bytes = Executor::of(runtime)?.max_tensor_bytes();
        let mut program = Program::new(max_tensor_bytes);
        program.set_precision(Precision::F32);
        let mut call = EagerCall { runtime, work, max_tensor_bytes, program };
        let wide = call.temporary(shape, DType::F32)?;
        call.work.overwrite(&wide)?;
        record(&mut call, &View::of(&wide)?)?;
        run_within(call.work, &call.program)?;
        call.converted(&wide, dtype)
    })
}

/// Checks what every operand must be, before anything is allocated for it.
pub fn check_operand(op: &str, name: &str, tensor: &Tensor, dtypes: &[DType]) -> Result<()> {
    ensure!(
        tensor.device_type() == DeviceType::Gpu,
        InvalidArgument,
        "{op}: expected {name} on the GPU, found it on the host"
    );
    if !dtypes.contains(&tensor.dtype()) {
        let expected: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).collect();
        bail!(InvalidArgument, "{op}: expected {name} in {}, found {}", expected.join(" or "), tensor.dtype());
    }
    let shape = tensor.shape();
    ensure!(
        !shape.is_empty() && tensor.element_count() > 0,
        ShapeMismatch,
        "{op}: expected {name} to have dimensions and elements, found shape {shape:?}"
    );
    Ok(())
}

impl EagerCall<'_> {
    /// A float tensor in f32, with its last axis as the columns.
    pub fn floats(&mut self, tensor: &Tensor) -> Result<View> {
        self.work.read(tensor)?;
        View::of(&self.converted(tensor, DType::F32)?)
    }

    /// An integer tensor as one row of u32.
    pub fn ids(&mut self, tensor: &Tensor) -> Result<View> {
        self.work.read(tensor)?;
        let ids = View::of(&self.runtime.view(tensor, tensor.shape(), DType::U32)?)?;
        ids.reshape(1, ids.rows() * ids.cols())
    }

    /// A `[rows, cols]` f32 matrix that `write` fills with the host's numbers.
    pub fn constant(&mut self, [rows, cols]: [u32; 2], write: impl FnOnce(&Tensor) -> Result<()>) -> Result<View> {
        let tensor = self.temporary(&[rows, cols], DType::F32)?;
        self.work.read(&tensor)?;
        write(&tensor)?;
        View::of(&tensor)
    }

    /// A `[rows, cols]` float tensor as it is stored. One that is too large to bind is copied into parts.
    pub fn matrix(&mut self, tensor: &Tensor, [rows, cols]: [u32; 2]) -> Result<Matrix> {
        let format = match tensor.dtype() {
            DType::Bf16 => WeightFormat::Bf16,
            DType::F16 => WeightFormat::F16,
            _ => WeightFormat::F32,
        };
        self.work.read(tensor)?;
        let (row_bytes, most) = (format.row_bytes(cols), self.max_tensor_bytes);
        if tensor.storage_bytes()? <= most {
            return Ok(Matrix { cols, gated: false, parts: vec![MatrixPart { tensor: tensor.clone(), format, rows }] });
        }
        // An even number of rows is a whole number of words.
        let rows_each = ((most / row_bytes) as u32 & !1).max(2);
        let mut parts = Vec::new();
        for first in (0..rows).step_by(rows_each as usize) {
            let rows = rows_each.min(rows - first);
            let part = self.temporary(&[rows, cols], tensor.dtype())?;
            self.work.copy_bytes(tensor, u64::from(first) * row_bytes, &part)?;
            parts.push(MatrixPart { tensor: part, format, rows });
        }
        Ok(Matrix { cols, gated: false, parts })
    }

    /// Has `record` write the `[rows, cols]` form of `result`.
    pub fn reshaped(
        &mut self,
        result: &View,
        [rows, cols]: [u32; 2],
        record: impl FnOnce(&mut Program, Output) -> Result<View>,
    ) -> Result<View> {
        record(&mut self.program, Output::Into(&result.reshape(rows, cols)?))
    }

    fn converted(&mut self, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
        if tensor.dtype() == dtype {
            return Ok(tensor.clone());
        }
        let converted = self.temporary(tensor.shape(), dtype)?;
        self.work.copy(tensor, &converted)?;
        Ok(converted)
    }

    fn temporary(&self, shape: &[u32], dtype: DType) -> Result<Tensor> {
        self.runtime.empty(shape, dtype, DeviceType::Gpu)
    }
}
