//! The double-stream and single-stream blocks.

use super::attention::{JointAttention, QkvProjection};
use super::config::TransformerConfig;
use crate::base::Result;
use crate::ops::{Activation, HeadNorm, Linear, Matrix, Norm, Output, Program, View};
use crate::weights::{Rows, WeightLoader};

/// Consecutive tokens of the residual stream.
pub(super) struct TokenBlock {
    pub start: u32,
    pub x: View,
}

/// What the noise level does to a branch: it shifts and scales the norm before it, and gates its result.
pub(super) struct Modulation {
    pub norm: Norm,
    pub gate: View,
}

impl Modulation {
    /// Adds the gated product of `inner` and `weight` to `x`.
    fn add(&self, program: &mut Program, inner: &View, weight: &Matrix, x: &View) -> Result<()> {
        let linear = Linear { scales: Some(self.gate.clone()), ..Linear::new(weight) };
        program.linear(inner, &linear, Output::Onto(x)).map(drop)
    }
}

/// Declares the weight of the linear layer `module`.
pub(super) fn matrix(weights: &mut WeightLoader, module: &str, rows: u32, cols: u32) -> Result<Matrix> {
    weights.matrix(&[Rows::all(format!("{module}.weight"), rows)], cols, 8)
}

fn head_norm(config: &TransformerConfig, weights: &mut WeightLoader, prefix: &str) -> Result<HeadNorm> {
    let names = ["q", "k"].map(|name| (format!("{prefix}{name}.weight"), config.head_dim));
    Ok(HeadNorm { gains: View::of(&weights.vectors(&names, 0.0)?)?, eps: config.eps })
}

/// The gate and up rows that end the tensor `name`, after `before` others.
fn gate_up(config: &TransformerConfig, weights: &mut WeightLoader, name: &str, before: u32) -> Result<Matrix> {
    let (middle, total) = (before + config.mlp_width, before + 2 * config.mlp_width);
    weights.gated(Rows::slice(name, total, before..middle), Rows::slice(name, total, middle..total), config.width())
}

fn swiglu(weight: &Matrix) -> Linear {
    Linear { activation: Activation::Silu, ..Linear::new(weight) }
}

/// The weights that a double-stream block has for the text, or those for the pictures.
struct Stream {
    qkv: QkvProjection,
    attention_out: Matrix,
    gate_up: Matrix,
    down: Matrix,
}

/// Text and pictures attend to each other, and have weights of their own.
pub(super) struct DoubleBlock([Stream; 2]);

impl DoubleBlock {
    pub fn new(config: &TransformerConfig, index: u32, weights: &mut WeightLoader) -> Result<Self> {
        let (prefix, width) = (format!("transformer_blocks.{index}"), config.width());
        let mut stream = |qkv: [&str; 3], norm: &str, out: &str, mlp: &str| -> Result<Stream> {
            let qkv = qkv.map(|name| Rows::all(format!("{prefix}.attn.{name}.weight"), width));
            let norm = head_norm(config, weights, &format!("{prefix}.attn.{norm}"))?;
            Ok(Stream {
                qkv: QkvProjection { weight: weights.matrix(&qkv, width, 8)?, norm },
                attention_out: matrix(weights, &format!("{prefix}.attn.{out}"), width, width)?,
                gate_up: gate_up(config, weights, &format!("{prefix}.{mlp}.linear_in.weight"), 0)?,
                down: matrix(weights, &format!("{prefix}.{mlp}.linear_out"), width, config.mlp_width)?,
            })
        };
        Ok(Self([
            stream(["add_q_proj", "add_k_proj", "add_v_proj"], "norm_added_", "to_add_out", "ff_context")?,
            stream(["to_q", "to_k", "to_v"], "norm_", "to_out.0", "ff")?,
        ]))
    }

    /// The text comes first in `streams` and `modulations`, and attention's modulation before the MLP's.
    pub fn forward(
        &self,
        program: &mut Program,
        streams: &[Vec<TokenBlock>; 2],
        modulations: &[[Modulation; 2]; 2],
        attention: &JointAttention,
    ) -> Result<()> {
        let mut waiting = Vec::new();
        for ((stream, blocks), modulations) in self.0.iter().zip(streams).zip(modulations) {
            for TokenBlock { start, x } in blocks {
                let normed = program.norm(x, &modulations[0].norm, Output::New)?;
                waiting.push((stream, modulations, x, attention.project_qkv(program, &normed, *start, &stream.qkv)?));
            }
        }
        for (stream, [of_attention, of_mlp], x, queries) in waiting {
            let mixed = program.scratch(x.rows(), x.cols())?;
            attention.attend(program, &queries, &mixed)?;
            of_attention.add(program, &mixed, &stream.attention_out, x)?;
            let gate_up = Linear { norm: Some(of_mlp.norm.clone()), ..swiglu(&stream.gate_up) };
            let inner = program.linear(x, &gate_up, Output::New)?;
            of_mlp.add(program, &inner, &stream.down, x)?;
        }
        Ok(())
    }
}

/// Attention and an MLP side by side, with one set of weights for all tokens.
pub(super) struct SingleBlock {
    qkv: QkvProjection,
    gate_up: Matrix,
    out: Matrix,
}

impl SingleBlock {
    pub fn new(config: &TransformerConfig, index: u32, weights: &mut WeightLoader) -> Result<Self> {
        let (prefix, width) = (format!("single_transformer_blocks.{index}.attn"), config.width());
        let fused = format!("{prefix}.to_qkv_mlp_proj.weight");
        let qkv = Rows::slice(&fused, 3 * width + 2 * config.mlp_width, 0..3 * width);
        let norm = head_norm(config, weights, &format!("{prefix}.norm_"))?;
        Ok(Self {
            qkv: QkvProjection { weight: weights.matrix(&[qkv], width, 8)?, norm },
            gate_up: gate_up(config, weights, &fused, 3 * width)?,
            out: matrix(weights, &format!("{prefix}.to_out"), width, width + config.mlp_width)?,
        })
    }

    pub fn forward(
        &self,
        program: &mut Program,
        blocks: &[TokenBlock],
        modulation: &Modulation,
        attention: &JointAttention,
    ) -> Result<()> {
        let mut waiting = Vec::new();
        for TokenBlock { start, x } in blocks {
            let normed = program.norm(x, &modulation.norm, Output::New)?;
            waiting.push((x, attention.project_qkv(program, &normed, *start, &self.qkv)?, normed));
        }
        for (x, queries, normed) in waiting {
            let both = program.scratch(x.rows(), self.out.cols)?;
            attention.attend(program, &queries, &both)?;
            let inner = both.slice_cols(x.cols(), self.gate_up.outputs())?;
            program.linear(&normed, &swiglu(&self.gate_up), Output::Into(&inner))?;
            modulation.add(program, &both, &self.out, x)?;
        }
        Ok(())
    }
}
