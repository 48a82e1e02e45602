//! A list of ops, which each op's file gives a method to add to.

use super::Op;
use super::linear::Precision;
use super::view::{Memory, View};
use crate::base::Result;
use crate::ensure;
use crate::tensor::DType;

/// Ops in the order in which they run. Recording one checks its operands, and touches no device.
pub struct Program {
    pub(super) ops: Vec<Op>,
    pub(super) scratch: Scratch,
    pub(super) precision: Precision,
}

/// Where the caller wants an op's result.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// In new scratch memory.
    New,
    Into(&'a View),
    /// Added to what the view holds.
    Onto(&'a View),
    To(&'a Destination),
}

impl Output<'_> {
    /// The shape of a result of `count` elements, for an op that fills rows of any length.
    pub(super) fn shape_for(self, count: u32) -> [u32; 2] {
        match self {
            Self::Into(view) | Self::Onto(view) | Self::To(Destination { view, .. })
                if view.element_count() == count =>
            {
                view.shape()
            }
            _ => [1, count],
        }
    }
}

/// An [`Output`] once it has its memory. A result is rounded to the view's dtype, to nearest even.
#[derive(Clone)]
pub struct Destination {
    pub view: View,
    /// Whether the result is added to what the view holds, which is then f32.
    pub accumulates: bool,
    /// Floats of the view's shape that are added to the result on its way.
    pub addend: Option<View>,
    pub offset: Option<RowOffset>,
}

/// Moves a dense destination down the table that it begins, by a number of rows that only the device knows. Elements
/// that would land past the table's end are dropped.
#[derive(Clone)]
pub struct RowOffset {
    /// One i32 or u32.
    pub position: View,
    /// The elements in a row of the table, and its rows.
    pub stride: u32,
    pub rows: u32,
}

impl From<View> for Destination {
    fn from(view: View) -> Self {
        Self { view, accumulates: false, addend: None, offset: None }
    }
}

/// The values that live only while a program runs, each from the first op that names it to the last.
#[derive(Clone)]
pub struct Scratch {
    sizes: Vec<u64>,
    pub(super) max_tensor_bytes: u64,
}

impl Scratch {
    pub fn new(max_tensor_bytes: u64) -> Self {
        Self { sizes: Vec::new(), max_tensor_bytes }
    }

    /// The bytes of each [`Memory::Scratch`].
    pub fn sizes(&self) -> &[u64] {
        &self.sizes
    }

    /// A new matrix with undefined contents.
    pub fn matrix(&mut self, dtype: DType, [rows, cols]: [u32; 2]) -> Result<View> {
        let (bytes, max) = (dtype.byte_length(&[rows, cols])?, self.max_tensor_bytes);
        ensure!(bytes > 0, ShapeMismatch, "expected a matrix with elements, found [{rows}, {cols}]");
        ensure!(bytes <= max, OutOfMemory, "a [{rows}, {cols}] matrix takes {bytes} bytes; this device binds {max}");
        self.sizes.push(bytes);
        Ok(View::dense(Memory::Scratch(self.sizes.len() - 1), dtype, rows, cols))
    }
}

impl Program {
    /// An empty program for a device on which no operand may be larger than `max_tensor_bytes`.
    pub fn new(max_tensor_bytes: u64) -> Self {
        Self { ops: Vec::new(), scratch: Scratch::new(max_tensor_bytes), precision: Precision::F16Operands }
    }

    /// For the matmuls that are recorded from now on.
    pub fn set_precision(&mut self, precision: Precision) {
        self.precision = precision;
    }

    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    pub fn scratch_values(&self) -> &Scratch {
        &self.scratch
    }

    /// An f32 matrix in scratch memory, with undefined contents.
    pub fn scratch(&mut self, rows: u32, cols: u32) -> Result<View> {
        self.scratch.matrix(DType::F32, [rows, cols])
    }

    /// The same in any dtype.
    pub fn scratch_of(&mut self, dtype: DType, shape: [u32; 2]) -> Result<View> {
        self.scratch.matrix(dtype, shape)
    }

    pub(super) fn push(&mut self, op: Op) {
        self.ops.push(op);
    }

    /// Records the op that `build` makes of its destination, and returns the view of its result.
    pub(super) fn push_to(
        &mut self,
        name: &str,
        output: Output,
        shape: [u32; 2],
        build: impl FnOnce(Destination) -> Op,
    ) -> Result<View> {
        let result = self.destination(name, output, shape, &DType::GPU_FLOATS)?;
        let view = result.view.clone();
        self.push(build(result));
        Ok(view)
    }

    /// Checks that `output` takes a result of `shape` in one of `dtypes`. New memory has the last of them.
    pub(super) fn destination(
        &mut self,
        name: &str,
        output: Output,
        shape: [u32; 2],
        dtypes: &[DType],
    ) -> Result<Destination> {
        let result = match output {
            Output::New => self.scratch_of(dtypes[dtypes.len() - 1], shape)?.into(),
            Output::Into(view) => view.clone().into(),
            Output::Onto(view) => Destination { accumulates: true, ..view.clone().into() },
            Output::To(destination) => destination.clone(),
        };
        result.view.expect(name, "a result", shape, if result.accumulates { &[DType::F32] } else { dtypes })?;
        result.addend.iter().try_for_each(|addend| addend.expect_floats(name, "an addend", shape))?;
        if let Some(RowOffset { position, .. }) = &result.offset {
            position.expect_position(name)?;
            ensure!(result.view.is_dense(), Internal, "{name}: expected a dense result to move down its table");
        }
        Ok(result)
    }
}
