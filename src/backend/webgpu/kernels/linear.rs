//! A linear layer, with what can be fused before and after it.

use super::elementwise::Activation;
use super::heads::Heads;
use super::launch::Launch;
use super::matrix::Matrix;
use super::norm::Norm;
use super::program::{Output, Program};
use super::view::View;
use crate::base::Result;
use crate::ensure;

/// `activation(norm(x) * weightᵀ + bias) * scales`. A gated weight gives `activation(gate) * up`.
#[derive(Clone)]
pub struct Linear<'a> {
    pub weight: &'a Matrix,
    pub norm: Option<Norm>,
    /// For a gated weight, that of all gate rows and then that of all up rows.
    pub bias: Option<View>,
    pub activation: Activation,
    /// A factor for each output.
    pub scales: Option<View>,
}

impl<'a> Linear<'a> {
    pub fn new(weight: &'a Matrix) -> Self {
        Self { weight, norm: None, bias: None, activation: Activation::Identity, scales: None }
    }

    fn check(&self, x: &View) -> Result<()> {
        let (outputs, cols) = (self.weight.outputs(), self.weight.cols);
        ensure!(
            x.cols() == cols,
            ShapeMismatch,
            "linear: x of shape {:?} does not fit a weight of shape [{outputs}, {cols}]",
            x.shape()
        );
        for part in &self.weight.parts {
            let (needed, found) = (u64::from(part.rows) * part.format.row_bytes(cols), part.tensor.byte_length());
            ensure!(0 < needed && needed <= found, ShapeMismatch, "linear: a weight of {needed} bytes has {found}");
        }
        let biases = if self.weight.gated { 2 * outputs } else { outputs };
        self.norm.iter().try_for_each(|norm| norm.check(cols))?;
        self.bias.iter().try_for_each(|bias| bias.expect("linear", "a bias", [1, biases]))?;
        self.scales.iter().try_for_each(|scales| scales.expect("linear", "scales", [1, outputs]))
    }
}

impl Program {
    /// `x [rows, cols]` to `[rows, outputs]`.
    pub fn linear(&mut self, x: &View, linear: &Linear, output: Output) -> Result<View> {
        linear.check(x)?;
        let epilogue = Launch::default().activation(linear.activation).optional(
            "SCALED",
            linear.scales.as_ref(),
            |launch, scales| launch.floats("scales", scales),
        );
        let (epilogue, result) = self.result("linear", epilogue, output, [x.rows(), linear.weight.outputs()])?;
        self.matmul(x, linear, epilogue)?;
        Ok(result)
    }

    /// Projects `x` to queries, keys and values together. It stores keys and values, and returns the queries.
    pub fn project_heads(&mut self, x: &View, linear: &Linear, heads: &Heads) -> Result<View> {
        let weight = linear.weight;
        let plain = !weight.gated && linear.activation == Activation::Identity && linear.scales.is_none();
        let whole_heads = weight.parts.iter().all(|part| part.rows.is_multiple_of(heads.shape.head_dim));
        // A head's norm needs the whole head, which no one thread of a matmul has.
        if heads.norm.is_some() || !plain || !whole_heads {
            let joint = self.linear(x, linear, Output::New)?;
            return self.split_heads(&joint, heads);
        }
        // A norm's gain beside a bias and the angles would be a ninth binding, where devices need allow only eight.
        if let (Some(norm), Some(_), Some(_)) = (&linear.norm, &linear.bias, &heads.rotation) {
            let normed = self.norm(x, norm, Output::New)?;
            return self.project_heads(&normed, &Linear { norm: None, ..linear.clone() }, heads);
        }
        linear.check(x)?;
        let (epilogue, queries) = self.heads_launch(heads, [x.rows(), weight.outputs()])?;
        self.matmul(x, linear, epilogue.flag("TO_HEADS", true))?;
        Ok(queries)
    }
}
