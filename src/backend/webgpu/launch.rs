//! One run of a kernel, described without touching a device.

use std::fmt::{self, Write};

use super::compose::{SECOND, compose};
use crate::base::Result;
use crate::gpu::{Access, Shader};
use crate::ops::Memory;
use crate::{ensure, error};

/// The width of a grid that `flat_index` unfolds.
const GRID_WIDTH: u32 = 32768;
/// The storage buffers that every device lets a kernel bind.
pub const MAX_STORAGE_BINDINGS: usize = 8;
/// The room for one launch's parameters. It is also the alignment of uniforms that every device allows.
pub const PARAMS_BYTES: usize = 256;

/// A kernel's name and WGSL.
#[derive(Clone, Copy)]
pub(super) struct KernelSource(pub &'static str, pub &'static str);

/// The [`KernelSource`] in `wgsl/NAME.wgsl`, for the files in `lower/`.
macro_rules! kernel {
    ($name:literal) => {
        $crate::backend::webgpu::launch::KernelSource($name, $crate::backend::webgpu::sources::wgsl!($name))
    };
}
pub(super) use kernel;

/// The name of a constant or a parameter, in two parts so that an operand's names need no allocation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Name(pub &'static str, pub &'static str);

impl From<&'static str> for Name {
    fn from(name: &'static str) -> Self {
        Self(name, "")
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0).and(f.write_str(self.1))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Constant {
    Flag(bool),
    Count(u32),
}

/// All that a launch's shader depends on. Launches with equal variants share a pipeline.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    name: &'static str,
    constants: Vec<(Name, Constant)>,
    /// The fields of the uniform `params`, with their types.
    fields: Vec<(Name, &'static str)>,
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

    pub(super) fn flag(mut self, name: impl Into<Name>, on: bool) -> Self {
        self.variant.constants.push((name.into(), Constant::Flag(on)));
        self
    }

    pub(super) fn constant(mut self, name: impl Into<Name>, value: u32) -> Self {
        self.variant.constants.push((name.into(), Constant::Count(value)));
        self
    }

    /// Takes the constants of `other` for the pieces that `#second` repeats.
    pub(super) fn second(mut self, other: Self) -> Self {
        self.variant
            .constants
            .extend(other.variant.constants.iter().map(|(name, value)| (Name(SECOND, name.0), *value)));
        self
    }

    pub(super) fn param(self, name: impl Into<Name>, value: u32) -> Self {
        self.field(name.into(), "u32", value)
    }

    pub(super) fn float(self, name: &'static str, value: f32) -> Self {
        self.field(name.into(), "f32", value.to_bits())
    }

    fn field(mut self, name: Name, kind: &'static str, bits: u32) -> Self {
        self.variant.fields.push((name, kind));
        self.params.push(bits);
        self
    }

    /// Offers memory under `name`. It is bound if the shader declares a storage variable of that name.
    pub(super) fn bind(mut self, name: &'static str, memory: Memory) -> Self {
        self.memories.push((name, memory));
        self
    }

    /// Sets `flag` by whether `operand` is there, and lets `add` bind it.
    pub(super) fn optional<T>(
        self,
        flag: impl Into<Name>,
        operand: Option<T>,
        add: impl FnOnce(Self, T) -> Self,
    ) -> Self {
        match operand {
            Some(operand) => add(self.flag(flag, true), operand),
            None => self.flag(flag, false),
        }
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

    /// The name of the kernel.
    pub fn name(&self) -> &str {
        self.variant.name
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
            constants.iter().find(|(name, _)| wanted.strip_prefix(name.0) == Some(name.1)).map(|(_, constant)| {
                match *constant {
                    Constant::Flag(on) => on.into(),
                    Constant::Count(count) => count,
                }
            })
        };
        let composed = compose(self.source, &value).map_err(|error| error.context(name))?;
        ensure!(
            composed.storage.len() <= MAX_STORAGE_BINDINGS,
            Internal,
            "{name} binds more than the {MAX_STORAGE_BINDINGS} buffers that every device allows"
        );
        ensure!(4 * fields.len() < PARAMS_BYTES, Internal, "{name} has more than {PARAMS_BYTES} bytes of parameters");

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
