//! One run of a kernel, described without touching a device.

use std::fmt::Write;

use super::compose::compose;
use super::matrix::{Matrix, MatrixPart, WeightFormat};
use super::view::{Memory, View};
use crate::base::Result;
use crate::gpu::{Access, Capabilities, Shader};
use crate::tensor::DType;
use crate::{ensure, error};

/// The width of a grid that `flat_index` unfolds.
const GRID_WIDTH: u32 = 32768;

/// A kernel's name and WGSL.
#[derive(Clone, Copy)]
pub(super) struct KernelSource(pub &'static str, pub &'static str);

/// The [`KernelSource`] in `wgsl/NAME.wgsl`.
macro_rules! kernel {
    ($name:literal) => {
        $crate::backend::webgpu::kernels::launch::KernelSource($name, include_str!(concat!("wgsl/", $name, ".wgsl")))
    };
}
pub(super) use kernel;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Constant {
    Flag(bool),
    Count(u32),
}

/// All that a launch's shader depends on. Launches with equal variants share a pipeline.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    name: &'static str,
    constants: Vec<(String, Constant)>,
    /// The fields of the uniform `params`, with their types.
    fields: Vec<(String, &'static str)>,
}

/// Constants are compiled in, so they hold what a model fixes. Parameters hold what a request changes.
#[derive(Clone, Default)]
pub struct Launch {
    source: &'static str,
    variant: Variant,
    params: Vec<u32>,
    memories: Vec<(&'static str, Memory)>,
    workgroups: [u32; 3],
    work: u64,
    /// An operand of the wrong dtype, reported when the launch is recorded.
    misfit: Option<(&'static str, DType)>,
}

impl Launch {
    pub(super) fn new(kernel: KernelSource) -> Self {
        Self::default().running(kernel)
    }

    /// The same operands for another kernel.
    pub(super) fn running(mut self, KernelSource(name, source): KernelSource) -> Self {
        (self.variant.name, self.source) = (name, source);
        self
    }

    pub(super) fn flag(mut self, name: &str, on: bool) -> Self {
        self.variant.constants.push((name.into(), Constant::Flag(on)));
        self
    }

    pub(super) fn constant(mut self, name: &str, value: u32) -> Self {
        self.variant.constants.push((name.into(), Constant::Count(value)));
        self
    }

    pub(super) fn param(self, name: &str, value: u32) -> Self {
        self.field(name.into(), "u32", value)
    }

    pub(super) fn float(self, name: &str, value: f32) -> Self {
        self.field(name.into(), "f32", value.to_bits())
    }

    fn field(mut self, name: String, kind: &'static str, bits: u32) -> Self {
        self.variant.fields.push((name, kind));
        self.params.push(bits);
        self
    }

    /// Binds memory that the kernel declares by itself.
    pub(super) fn bind(mut self, name: &'static str, memory: Memory) -> Self {
        self.memories.push((name, memory));
        self
    }

    /// Binds a view of one of `dtypes`, with its offset and stride as parameters.
    pub(super) fn view(mut self, name: &'static str, view: &View, dtypes: &[DType]) -> Self {
        if !dtypes.contains(&view.dtype) {
            self.misfit = Some((name, view.dtype));
        }
        self.bind(name, view.memory.clone())
            .param(&format!("{name}_offset"), view.offset)
            .param(&format!("{name}_stride"), view.stride)
            .flag(&format!("{name}_half"), view.dtype == DType::F16)
    }

    /// For `#include input`. `whole` says that the kernel reads whole, aligned quads of the view alone.
    pub(super) fn input(self, name: &'static str, view: &View, whole: bool) -> Self {
        let aligned = whole && (view.offset | view.stride).is_multiple_of(4);
        self.view(name, view, &[DType::F32, DType::F16]).flag(&format!("{name}_aligned"), aligned)
    }

    /// For `#include output` and `#include vector`, in f32.
    pub(super) fn floats(self, name: &'static str, view: &View) -> Self {
        self.view(name, view, &[DType::F32])
    }

    /// Sets `flag` by whether `operand` is there, and lets `add` bind it.
    pub(super) fn optional<T>(self, flag: &str, operand: Option<T>, add: impl FnOnce(Self, T) -> Self) -> Self {
        match operand {
            Some(operand) => add(self.flag(flag, true), operand),
            None => self.flag(flag, false),
        }
    }

    /// For `#include weights`.
    pub(super) fn weights(self, matrix: &Matrix, part: &MatrixPart) -> Self {
        let launch = match part.format {
            WeightFormat::Packed(packing) => packing.decoding(self, matrix.cols),
            _ => self,
        };
        (launch.bind("weights", Memory::Tensor(part.tensor.clone())))
            .constant("COLS", matrix.cols)
            .flag("WHOLE_OCTETS", matrix.cols.is_multiple_of(8))
            .flag(part.format.flag(), true)
    }

    /// For `#include reduce`, over `threads`, a power of two.
    pub(super) fn reducing(self, threads: u32, capabilities: Capabilities) -> Self {
        let launch = self.constant("THREADS", threads).flag("ONE_THREAD", threads == 1);
        // A partly filled subgroup is left to workgroup memory.
        let subgroups = capabilities.subgroups.filter(|&(least, _)| threads >= least.max(2));
        launch.optional("SUBGROUPS", subgroups, |launch, (least, most)| {
            launch
                .constant("MIN_WIDTH", least)
                .constant("MAX_SUBGROUPS", threads / least.max(1))
                .flag("FIXED_WIDTH", least == most)
                .flag("ONE_SUBGROUP", threads == least)
        })
    }

    pub(super) fn grid(mut self, workgroups: [u32; 3]) -> Self {
        self.workgroups = workgroups;
        self
    }

    /// At least `count` workgroups, which the kernel numbers with `flat_index`.
    pub(super) fn flat_grid(self, count: u32) -> Self {
        self.grid([count.min(GRID_WIDTH), count.div_ceil(GRID_WIDTH), 1])
    }

    /// At least `count` threads, in workgroups of `THREADS`.
    pub(super) fn threads(self, count: u32) -> Self {
        const THREADS: u32 = 128;
        self.constant("THREADS", THREADS).flat_grid(count.div_ceil(THREADS))
    }

    /// States the multiplications that the launch makes, by which long plans are cut into submissions.
    pub(super) fn costing(mut self, factors: [u32; 3]) -> Self {
        self.work = factors.into_iter().fold(1, |work, factor| work.saturating_mul(factor.into()));
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        let Some((operand, dtype)) = self.misfit else { return Ok(()) };
        Err(error!(InvalidArgument, "{}: {operand} cannot be {dtype}", self.variant.name))
    }

    pub fn variant(&self) -> &Variant {
        &self.variant
    }

    pub fn params(&self) -> &[u32] {
        &self.params
    }

    pub fn workgroups(&self) -> [u32; 3] {
        self.workgroups
    }

    pub fn work(&self) -> u64 {
        self.work
    }

    pub fn memories(&self) -> impl Iterator<Item = &Memory> {
        self.memories.iter().map(|(_, memory)| memory)
    }

    pub fn memory(&self, name: &str) -> Result<&Memory> {
        let found = self.memories.iter().find(|(known, _)| *known == name);
        found.map(|(_, memory)| memory).ok_or_else(|| error!(Internal, "{}: {name} is not bound", self.variant.name))
    }

    /// The shader, and the names of the memories that follow `params` in its bindings.
    pub fn shader(&self) -> Result<(Shader, Vec<String>)> {
        let Variant { name, constants, fields } = &self.variant;
        let value = |wanted: &str| {
            constants.iter().find(|(name, _)| name == wanted).map(|(_, constant)| match *constant {
                Constant::Flag(on) => on.into(),
                Constant::Count(count) => count,
            })
        };
        let composed = compose(self.source, &value)?;
        ensure!(composed.storage.len() <= 8, Internal, "{name} binds more than the 8 buffers that every device allows");

        let mut code = composed.preamble;
        for (name, constant) in constants {
            let _ = match constant {
                Constant::Flag(on) => writeln!(code, "const {name} = {on};"),
                Constant::Count(count) => writeln!(code, "const {name} = {count}u;"),
            };
        }
        let fields: String = fields.iter().map(|(name, kind)| format!("{name}: {kind}, ")).collect();
        let _ = writeln!(code, "struct Params {{ {fields}unused: u32 }}");
        code += "@group(0) @binding(0) var<uniform> params: Params;\n";
        let _ = writeln!(code, "fn flat_index(group: vec3u) -> u32 {{ return group.y * {GRID_WIDTH} + group.x; }}");
        code += &composed.code;

        let (names, access): (Vec<_>, Vec<_>) = composed.storage.into_iter().unzip();
        let bindings = Some([Access::Uniform].into_iter().chain(access).collect());
        Ok((Shader { name: name.to_string(), code, entry_point: Some("main".into()), bindings }, names))
    }
}
