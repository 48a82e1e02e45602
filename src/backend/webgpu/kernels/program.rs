//! A list of launches, which each kernel's file gives a method to add to.

use super::launch::Launch;
use super::view::{Memory, View};
use crate::base::Result;
use crate::ensure;
use crate::gpu::Capabilities;
use crate::tensor::DType;

/// Operations in order. Each checks its operands, picks the kernels that suit the device, and fuses what they can.
pub struct Program {
    pub(super) capabilities: Capabilities,
    launches: Vec<Launch>,
    scratch_bytes: Vec<u64>,
}

/// Where an operation puts its result.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// In new scratch memory.
    New,
    Into(&'a View),
    /// Added to what the view holds.
    Onto(&'a View),
}

impl Program {
    pub fn new(capabilities: Capabilities) -> Self {
        Self { capabilities, launches: Vec::new(), scratch_bytes: Vec::new() }
    }

    pub fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    /// Keeps later products off subgroup matrices, which round their operands to f16.
    pub fn keep_f32(&mut self) {
        self.capabilities.subgroup_matrices = false;
    }

    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// The size of each [`Memory::Scratch`].
    pub fn scratch_bytes(&self) -> &[u64] {
        &self.scratch_bytes
    }

    /// An f32 matrix with undefined contents, which lives from the first launch that binds it to the last.
    pub fn scratch(&mut self, rows: u32, cols: u32) -> Result<View> {
        self.scratch_of(DType::F32, rows, cols)
    }

    pub fn scratch_of(&mut self, dtype: DType, rows: u32, cols: u32) -> Result<View> {
        let (bytes, most) = (dtype.byte_length(&[rows, cols])?, self.capabilities.max_binding_bytes);
        ensure!(bytes > 0, ShapeMismatch, "expected a matrix with elements, found [{rows}, {cols}]");
        ensure!(bytes <= most, OutOfMemory, "a [{rows}, {cols}] matrix takes {bytes} bytes; this device binds {most}");
        self.scratch_bytes.push(bytes);
        Ok(View::dense(Memory::Scratch(self.scratch_bytes.len() - 1), dtype, rows, cols))
    }

    pub(super) fn push(&mut self, launch: Launch) -> Result<()> {
        launch.check()?;
        self.launches.push(launch);
        Ok(())
    }

    /// The view that `output` means, and `launch` with it bound as `result`.
    pub(super) fn result(
        &mut self,
        op: &str,
        launch: Launch,
        output: Output,
        shape: [u32; 2],
    ) -> Result<(Launch, View)> {
        let view = match output {
            Output::New => self.scratch(shape[0], shape[1])?,
            Output::Into(view) | Output::Onto(view) => view.clone(),
        };
        view.expect(op, "a result", shape)?;
        Ok((launch.floats("result", &view).flag("ACCUMULATE", matches!(output, Output::Onto(_))), view))
    }

    /// Adds a launch that has one result.
    pub(super) fn push_with(&mut self, op: &str, launch: Launch, output: Output, shape: [u32; 2]) -> Result<View> {
        let (launch, view) = self.result(op, launch, output, shape)?;
        self.push(launch)?;
        Ok(view)
    }

    /// A workgroup size for reducing `items`: one thread where barriers are dear.
    pub(super) fn reducers(&self, items: u32) -> u32 {
        if self.capabilities.software { 1 } else { items.min(256).next_power_of_two().max(32) }
    }
}
