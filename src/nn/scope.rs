//! Declares PyTorch's modules by their names, with the shapes that a config gives them.

use std::ops::Range;

use super::projection::Projection;
use crate::base::Result;
use crate::ops::{Matrix, Norm, Packing, View};
use crate::weights::{Axis, Map, Rows, WeightLoader};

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

    /// Whether it has the module with just that many outputs.
    pub fn has_rows(&self, (module, rows): Module) -> bool {
        self.weights.rows_of(&self.name(module, "weight")) == Some(rows.into())
    }

    pub fn is_gguf(&self) -> bool {
        self.weights.is_gguf()
    }

    /// As [`WeightLoader::reordered`].
    pub fn reordered(&mut self, module: &str, axis: Axis, order: impl Fn(u32) -> u32 + 'static) {
        self.weights.reordered(self.name(module, "weight"), axis, order);
    }

    /// A row for each token or position, as [`WeightLoader::table`] makes it.
    pub fn table(&mut self, module: Module, cols: u32, packing: Option<Packing>) -> Result<Matrix> {
        self.weights.table(self.rows(module), cols, packing)
    }

    /// A small tensor by its whole name, stored in any shape with as many elements.
    pub fn parameter(&mut self, name: &str, [rows, cols]: [u32; 2], map: Map) -> Result<View> {
        View::of(&self.weights.flattened(&format!("{}{name}", self.prefix), rows * cols, map)?)?.reshape(rows, cols)
    }

    /// The `kind` tensors of `modules`, end to end.
    pub fn vector(&mut self, modules: &[Module], kind: &str) -> Result<View> {
        self.mapped_vector(modules, kind, None)
    }

    /// The gains of RMS norms, end to end. Some families count them `from_one`, but GGUF stores them with it added.
    pub fn gains(&mut self, modules: &[Module], from_one: bool) -> Result<View> {
        self.mapped_vector(modules, "weight", (from_one && !self.is_gguf()).then_some(|gain| gain + 1.0))
    }

    fn mapped_vector(&mut self, modules: &[Module], kind: &str, map: Map) -> Result<View> {
        let names: Vec<_> = modules.iter().map(|&(module, len)| Rows::all(self.name(module, kind), len)).collect();
        View::of(&self.weights.vectors(&names, map)?)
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
        self.stacked_rows(&rows, cols, align, bias)
    }

    /// As [`stacked`](Self::stacked), of any [`rows`](Self::rows) of modules.
    pub fn stacked_rows(&mut self, rows: &[Rows], cols: u32, align: u32, bias: bool) -> Result<Projection> {
        let weight = self.weights.matrix(rows, cols, align)?;
        self.projection(weight, rows, bias)
    }

    /// GPT-2's linear layer, which stores `[inputs, outputs]` and always has a bias.
    pub fn conv1d(&mut self, module: Module, cols: u32, align: u32) -> Result<Projection> {
        let weight = self.weights.transposed(&self.name(module.0, "weight"), module.1, cols, align.max(ALIGN))?;
        self.projection(weight, &[self.rows(module)], true)
    }

    /// Whether these modules can be one [`gated`](Self::gated) weight.
    pub fn is_uniform(&self, modules: [Module; 2], cols: u32) -> Result<bool> {
        self.weights.is_uniform(&modules.map(|module| self.rows(module)), cols)
    }

    pub fn gated(&mut self, modules: [Module; 2], cols: u32, bias: bool) -> Result<Projection> {
        self.gated_rows(modules.map(|module| self.rows(module)), cols, bias)
    }

    /// The last rows of a module: `inner` gate rows and as many up rows.
    pub fn gated_tail(&mut self, module: Module, inner: u32, cols: u32, bias: bool) -> Result<Projection> {
        let halves = [module.1 - inner, module.1].map(|end| self.some_rows(module, end - inner..end));
        self.gated_rows(halves, cols, bias)
    }

    /// A convolution with a bias, as the layer that multiplies its patches of `side` x `side` pixels. `inputs` are its
    /// channels, and then its frames if it has that axis.
    pub fn convolution(&mut self, module: Module, inputs: &[u32], side: u32) -> Result<Projection> {
        let weight = self.weights.filters(&self.name(module.0, "weight"), module.1, inputs, side)?;
        self.projection(weight, &[self.rows(module)], true)
    }

    /// Some rows of a module that has no bias.
    pub fn slice(&mut self, module: Module, rows: Range<u32>, cols: u32) -> Result<Projection> {
        self.stacked_rows(&[self.some_rows(module, rows)], cols, ALIGN, false)
    }

    pub fn rows(&self, module: Module) -> Rows {
        self.some_rows(module, 0..module.1)
    }

    pub fn some_rows(&self, (module, total): Module, range: Range<u32>) -> Rows {
        Rows::slice(self.name(module, "weight"), total, range)
    }

    fn gated_rows(&mut self, halves: [Rows; 2], cols: u32, bias: bool) -> Result<Projection> {
        let weight = self.weights.gated(halves[0].clone(), halves[1].clone(), cols)?;
        self.projection(weight, &halves, bias)
    }

    fn projection(&mut self, weight: Matrix, rows: &[Rows], bias: bool) -> Result<Projection> {
        let biases: Vec<_> = rows.iter().map(Rows::of_bias).collect();
        let bias = bias.then(|| View::of(&self.weights.vectors(&biases, None)?)).transpose()?;
        let mut projection = Projection::new(weight, bias, rows);
        projection.adapt(self.weights).map(|()| projection)
    }

    fn name(&self, module: &str, kind: &str) -> String {
        format!("{}{module}.{kind}", self.prefix)
    }
}
