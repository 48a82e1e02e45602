//! A linear layer, with what can be fused before and after it.

use super::elementwise::activate;
use super::heads::Heads;
use super::interpreter::{HostMatrix, Interpreter, dot};
use super::norm::Norm;
use super::program::{Destination, Output, Program};
use super::view::View;
use super::{Activation, Op};
use crate::base::Result;
use crate::ensure;
use crate::formats::{Levels, Packing};
use crate::runtime::{Matrix, MatrixPart, WeightFormat};

/// `activation(norm(x) * weightᵀ + bias) * scales`. A gated weight gives `activation(gate) * up`.
#[derive(Clone)]
pub struct Linear {
    pub weight: Matrix,
    pub norm: Option<Norm>,
    /// For a gated weight, that of all gate rows and then that of all up rows. Like `scales`, it has one row, or one
    /// for each of `x`.
    pub bias: Option<View>,
    pub activation: Activation,
    /// A factor for each output.
    pub scales: Option<View>,
}

/// The most rows of a matmul with [`Precision::AsOneRow`].
pub const MAX_STEP_ROWS: u32 = 8;

/// How exactly a matmul has to treat its operands, and to group its sums, which are never less exact than f32.
///
/// Another grouping rounds otherwise, and that now and then changes a sampled token. The last two kinds rule it out, so
/// that a row's result depends neither on the rows beside it nor on their number. They are those of language models.
///
/// All kinds but the first let a back end round the inputs of packed weights to 8 bits or more, in blocks of 32, as
/// llama.cpp does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    /// A back end may round them to the 11 significant bits of f16, where that is faster.
    F16Operands,
    /// As `F16Operands`, with the sums grouped as in a matmul of this many rows. The CPU may round 16-bit float weights
    /// and their inputs to 16-bit integers instead, with a smaller error.
    AsInChunk(u32),
    /// With the sums grouped as for a single row, and no operand in f16.
    AsOneRow,
}

impl Precision {
    /// Whether a GPU may round the inputs of `part` to 8 bits. The levels of IQ4 and FP8 are no small integers.
    pub fn allows_integers(self, part: &MatrixPart) -> bool {
        let WeightFormat::Packed(Packing { levels, .. }) = part.format else { return false };
        matches!(levels, Levels::Integers | Levels::FromMinusOne) && self != Self::F32
    }
}

/// Each value as the nearest integer of `bits`, on a scale on which its block's largest is the greatest such integer.
fn rounded(row: &[f64], bits: u32) -> Vec<f64> {
    let blocks = row.chunks(Packing::BLOCK as usize).flat_map(|block| {
        let scale = block.iter().fold(f64::MIN_POSITIVE, |largest, value| value.abs().max(largest))
            / f64::from((1 << (bits - 1)) - 1);
        block.iter().map(move |value| (value / scale).round() * scale)
    });
    blocks.collect()
}

pub struct LinearOp {
    pub x: View,
    pub linear: Linear,
    pub precision: Precision,
    pub result: Destination,
}

/// A linear layer whose result goes straight through [`Heads`].
pub struct ProjectHeadsOp {
    pub x: View,
    pub linear: Linear,
    pub precision: Precision,
    pub heads: Heads,
    pub queries: Destination,
}

impl Linear {
    pub fn new(weight: &Matrix) -> Self {
        Self { weight: weight.clone(), norm: None, bias: None, activation: Activation::Identity, scales: None }
    }

    fn check(&self, x: &View) -> Result<()> {
        let (outputs, cols) = (self.weight.outputs(), self.weight.cols);
        ensure!(
            x.cols() == cols,
            ShapeMismatch,
            "linear: x of shape {:?} does not fit a weight of shape [{outputs}, {cols}]",
            x.shape()
        );
        x.expect_floats("linear", "x", x.shape())?;
        for part in &self.weight.parts {
            let (needed, found) = (u64::from(part.rows) * part.format.row_bytes(cols), part.tensor.byte_length());
            ensure!(0 < needed && needed <= found, ShapeMismatch, "linear: a weight of {needed} bytes has {found}");
        }
        let biases = if self.weight.gated { 2 * outputs } else { outputs };
        self.norm.iter().try_for_each(|norm| norm.check(cols))?;
        let rows = |view: &View| if view.rows() == x.rows() { x.rows() } else { 1 };
        self.bias.iter().try_for_each(|bias| bias.expect_floats("linear", "a bias", [rows(bias), biases]))?;
        self.scales.iter().try_for_each(|scales| scales.expect_floats("linear", "scales", [rows(scales), outputs]))
    }

    fn reference(&self, host: &Interpreter, x: &View, precision: Precision) -> HostMatrix {
        // The rows of the weight in the order of the bias: those of the gate first, then those of up.
        let (mut weights, mut up) = (Vec::new(), Vec::new());
        for part in &self.weight.parts {
            let bits = match (part.format, host.input_bits) {
                (WeightFormat::Packed(packing), Some(bits)) if precision != Precision::F32 => bits(packing),
                _ => None,
            };
            let mut rows: Vec<_> = host.weights(part, self.weight.cols).into_iter().map(|row| (row, bits)).collect();
            up.extend(rows.split_off(self.weight.outputs_of(part) as usize));
            weights.extend(rows);
        }
        let outputs = weights.len();
        weights.extend(up);
        let layer = |(index, mut row): (usize, Vec<f64>)| {
            let own_row = |view: &View| host.read_row(view, index % view.rows() as usize);
            let [bias, scales] = [&self.bias, &self.scales].map(|view| view.as_ref().map(own_row));
            if let Some(norm) = &self.norm {
                row = norm.reference(host, &row);
            }
            let [bytes, shorts] = [8, 16].map(|bits| rounded(&row, bits));
            let sum = |at: usize| {
                let (weights, bits) = &weights[at];
                dot(bits.map_or(&row, |bits| if bits == 8 { &bytes } else { &shorts }), weights)
                    + bias.as_ref().map_or(0.0, |bias| bias[at])
            };
            let output = |at: usize| {
                let up = if self.weight.gated { sum(outputs + at) } else { 1.0 };
                activate(self.activation, sum(at)) * up * scales.as_ref().map_or(1.0, |scales| scales[at])
            };
            (0..outputs).map(output).collect()
        };
        host.read(x).into_iter().enumerate().map(layer).collect()
    }
}

impl Program {
    /// `x [rows, cols]` to `[rows, outputs]`.
    pub fn linear(&mut self, x: &View, linear: &Linear, output: Output) -> Result<View> {
        linear.check(x)?;
        let precision = self.precision;
        self.push_to("linear", output, [x.rows(), linear.weight.outputs()], |result| {
            Op::Linear(LinearOp { x: x.clone(), linear: linear.clone(), precision, result })
        })
    }

    /// Projects `x` to queries, keys and values together. It stores keys and values, and returns the queries.
    pub fn project_heads(&mut self, x: &View, linear: &Linear, heads: &Heads, output: Output) -> Result<View> {
        linear.check(x)?;
        heads.check([x.rows(), linear.weight.outputs()])?;
        let precision = self.precision;
        self.push_to("rope", output, [x.rows(), heads.shape.query_cols()], |queries| {
            Op::ProjectHeads(ProjectHeadsOp {
                x: x.clone(),
                linear: linear.clone(),
                precision,
                heads: heads.clone(),
                queries,
            })
        })
    }
}

impl LinearOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        host.deliver(&self.result, self.linear.reference(host, &self.x, self.precision));
    }
}

impl ProjectHeadsOp {
    pub(super) fn reference(&self, host: &mut Interpreter) {
        self.heads.reference(host, self.linear.reference(host, &self.x, self.precision), &self.queries);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::{Runtime, RuntimeOptions};
    use crate::tensor::DType;

    #[test]
    fn operands_that_do_not_fit_are_refused_with_both_shapes() {
        let runtime = Runtime::new(RuntimeOptions::default());
        let x = View::of(&runtime.deferred(&[2, 5], DType::F32).unwrap()).unwrap();
        let part =
            MatrixPart { tensor: runtime.deferred(&[3, 4], DType::Bf16).unwrap(), format: WeightFormat::Bf16, rows: 3 };
        let (matrix, mut program) = (Matrix { cols: 4, gated: false, parts: vec![part] }, Program::new(u64::MAX));
        let error = program.linear(&x, &Linear::new(&matrix), Output::New).err().unwrap();
        assert_eq!(
            error.to_string(),
            "shape-mismatch: linear: x of shape [2, 5] does not fit a weight of shape [3, 4]"
        );
        assert!(program.ops().is_empty());
    }
}
