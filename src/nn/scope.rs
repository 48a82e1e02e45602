//! Declares PyTorch's modules by their names, with the shapes that a config gives them.

use std::ops::Range;

use super::projection::Projection;
use crate::base::Result;
use crate::ops::{Matrix, Norm, View};
use crate::weights::{Rows, WeightLoader};

/// Parts of a matrix start at multiples of this many rows, unless its rows are heads.
pub const ALIGN: u32 = 8;

/// A module's name and the number of its outputs.
pub type Module<'a> = (&'a str, u32);

/// The tensors under one prefix.
pub struct WeightScope<'a> {
    weights: &'a mut WeightLoader,
    /// Empty, or with a dot at its end.
    prefix: String,
}

impl<'a> WeightScope<'a> {
    /// The tensors under no prefix.
    pub fn root(weights: &'a mut WeightLoader) -> Self {
        Self { weights, prefix: String::new() }
    }

    /// The first of `prefixes` under which the checkpoint has `module`, or else the first.
    pub fn find(weights: &'a mut WeightLoader, prefixes: &[&str], module: &str) -> Self {
        let found = prefixes.iter().find(|prefix| weights.contains(&format!("{prefix}{module}.weight")));
        Self { prefix: found.or(prefixes.first()).copied().unwrap_or_default().into(), weights }
    }

    pub fn within(&mut self, name: &str) -> WeightScope<'_> {
        WeightScope { prefix: format!("{}{name}.", self.prefix), weights: self.weights }
    }

    pub fn has(&self, module: &str) -> bool {
        self.weights.contains(&self.name(module, "weight"))
    }

    /// A row for each token or position.
    pub fn table(&mut self, module: Module, cols: u32) -> Result<Matrix> {
        self.weights.table(self.rows(module), cols)
    }

    /// The `kind` tensors of `modules`, end to end.
    pub fn vector(&mut self, modules: &[Module], kind: &str) -> Result<View> {
        self.shifted_vector(modules, kind, 0.0)
    }

    /// The gains of RMS norms, end to end, in a family that adds `offset` to them. GGUF stores them with it added.
    pub fn gains(&mut self, modules: &[Module], offset: f32) -> Result<View> {
        self.shifted_vector(modules, "weight", if self.weights.is_gguf() { 0.0 } else { offset })
    }

    fn shifted_vector(&mut self, modules: &[Module], kind: &str, add: f32) -> Result<View> {
        let names: Vec<_> = modules.iter().map(|&(module, len)| (self.name(module, kind), len)).collect();
        View::of(&self.weights.vectors(&names, add)?)
    }

    /// Checkpoints that came from TensorFlow say `gamma` and `beta`.
    pub fn layer_norm(&mut self, module: Module, eps: f32) -> Result<Norm> {
        let old = self.weights.contains(&self.name(module.0, "gamma"));
        let [gain, shift] = if old { ["gamma", "beta"] } else { ["weight", "bias"] };
        let (gain, shift) = (self.vector(&[module], gain)?, self.vector(&[module], shift)?);
        Ok(Norm { centred: true, shift: Some(shift), ..Norm::rms(gain, eps) })
    }

    pub fn linear(&mut self, module: Module, cols: u32, bias: bool) -> Result<Projection> {
        self.stacked(&[module], cols, ALIGN, bias)
    }

    /// Modules with one input, as one matrix whose parts start at multiples of `align` rows.
    pub fn stacked(&mut self, modules: &[Module], cols: u32, align: u32, bias: bool) -> Result<Projection> {
        let rows: Vec<_> = modules.iter().map(|&module| self.rows(module)).collect();
        let weight = self.weights.matrix(&rows, cols, align)?;
        self.projection(weight, modules, bias)
    }

    /// GPT-2's linear layer, which stores `[inputs, outputs]` and always has a bias.
    pub fn conv1d(&mut self, module: Module, cols: u32, align: u32) -> Result<Projection> {
        let weight = self.weights.transposed(&self.name(module.0, "weight"), module.1, cols, align.max(ALIGN))?;
        self.projection(weight, &[module], true)
    }

    pub fn gated(&mut self, modules: [Module; 2], cols: u32, bias: bool) -> Result<Projection> {
        let [gate, up] = modules.map(|module| self.rows(module));
        let weight = self.weights.gated(gate, up, cols)?;
        self.projection(weight, &modules, bias)
    }

    /// One module that holds `inner` gate rows and then as many up rows.
    pub fn fused_gated(&mut self, (module, inner): Module, cols: u32, bias: bool) -> Result<Projection> {
        let weight = self.gated_rows((module, 2 * inner), inner, cols)?;
        self.projection(weight, &[(module, 2 * inner)], bias)
    }

    /// A convolution with a bias, as the layer that multiplies its patches of `side` x `side` pixels.
    pub fn conv2d(&mut self, module: Module, inputs: u32, side: u32) -> Result<Projection> {
        let weight = self.weights.filters(&self.name(module.0, "weight"), module.1, inputs, side)?;
        self.projection(weight, &[module], true)
    }

    /// Some rows of a module that has no bias.
    pub fn slice(&mut self, module: Module, rows: Range<u32>, cols: u32) -> Result<Projection> {
        let rows = Rows::slice(self.name(module.0, "weight"), module.1, rows);
        Ok(Projection::new(self.weights.matrix(&[rows], cols, ALIGN)?, None))
    }

    /// The last rows of a module that has no bias: `inner` gate rows and as many up rows.
    pub fn gated_tail(&mut self, module: Module, inner: u32, cols: u32) -> Result<Projection> {
        Ok(Projection::new(self.gated_rows(module, inner, cols)?, None))
    }

    fn gated_rows(&mut self, (module, total): Module, inner: u32, cols: u32) -> Result<Matrix> {
        let half = |end: u32| Rows::slice(self.name(module, "weight"), total, end - inner..end);
        self.weights.gated(half(total - inner), half(total), cols)
    }

    fn projection(&mut self, weight: Matrix, modules: &[Module], bias: bool) -> Result<Projection> {
        Ok(Projection::new(weight, bias.then(|| self.vector(modules, "bias")).transpose()?))
    }

    fn rows(&self, (module, count): Module) -> Rows {
        Rows::all(self.name(module, "weight"), count)
    }

    fn name(&self, module: &str, kind: &str) -> String {
        format!("{}{module}.{kind}", self.prefix)
    }
}
