//! A vision tower: a transformer over a picture's patches, whose squares are then merged into the decoder's tokens.

mod config;
mod names;

pub use config::{TowerConfig, TowerFamily};

use self::names::{SECOND_FRAME, TowerNames};
use crate::base::Result;
use crate::nn::{Mlp, Projection, WeightScope};
use crate::ops::{
    Activation, Attention, Heads, Ids, Linear, Mask, Matrix, Norm, Output, Pairing, Pairwise, Program, Rotation,
    Strided, View,
};
use crate::weights::WeightLoader;

/// The entries of the table of positions that one patch mixes.
pub const NEIGHBOURS: u32 = 4;

pub struct Tower {
    config: TowerConfig,
    patches: Projection,
    second_frame: Option<Matrix>,
    positions: Matrix,
    layers: Vec<TowerLayer>,
    final_norm: Norm,
    merger: Vec<Projection>,
}

struct TowerLayer {
    attention_norm: Norm,
    qkv: Projection,
    attention_out: Projection,
    mlp_norm: Norm,
    mlp: Mlp,
}

/// The operands for one grid of patches, which are in the order of [`TowerConfig::place`].
pub struct TowerInput {
    /// `[patches, patch_width]`.
    pub patches: View,
    /// `[NEIGHBOURS, patches]`, in u32 and in f32: what [`TowerConfig::neighbour`] gives.
    pub entries: View,
    pub shares: View,
    /// What [`TowerConfig::angles`] gives.
    pub angles: View,
    /// The result.
    pub tokens: View,
}

impl Tower {
    pub fn new(config: &TowerConfig, weights: &mut WeightLoader) -> Result<Self> {
        let (is_qwen, is_gguf) = (config.family == TowerFamily::Qwen, weights.is_gguf());
        let (names, hidden) = (TowerNames::of(config.family, is_gguf), config.heads.query_cols());
        let second_frame = (is_qwen && is_gguf).then(|| weights.filters(SECOND_FRAME, hidden, &[3], config.patch));
        let (second_frame, mut scope) = (second_frame.transpose()?, WeightScope::root(weights));
        let mut layers = Vec::new();
        for index in 0..config.layers {
            layers.push(TowerLayer::new(config, names, &mut scope.within(&format!("{}.{index}", names.layers)))?);
        }
        let (merged, mut merger) = (hidden.saturating_mul(config.merge.pow(2)), Vec::new());
        for name in names.merger {
            let is_last = merger.len() + 1 == names.merger.len();
            let layer = scope.linear((name, if is_last { config.output_size } else { merged }), merged, is_qwen)?;
            merger.push(if is_last { layer } else { layer.then(Activation::Gelu) });
        }
        let inputs = [3, config.frames];
        Ok(Self {
            patches: scope.convolution(
                (names.patches, hidden),
                &inputs[..=(is_qwen && !is_gguf).into()],
                config.patch,
            )?,
            positions: scope.table((names.positions, config.positions_across().pow(2)), hidden, None)?,
            final_norm: scope.layer_norm((names.final_norm, hidden), config.eps)?,
            config: config.clone(),
            second_frame,
            layers,
            merger,
        })
    }

    pub fn forward(&self, program: &mut Program, input: &TowerInput) -> Result<()> {
        let x = self.patches.forward(program, &input.patches, Output::New)?;
        if let Some(filters) = &self.second_frame {
            program.linear(&input.patches, &Linear::new(filters), Output::Onto(&x))?;
        }
        for corner in 0..NEIGHBOURS {
            let entries = Ids::Each(input.entries.slice_rows(corner, 1)?);
            let entries = Strided::of(&program.embed(&self.positions, entries, 1.0, Output::New)?, &x.shape())?;
            let shares = Strided::of(&input.shares.slice_rows(corner, 1)?, &[x.rows(), 1])?.broadcast(&x.shape())?;
            program.pairwise(Pairwise::Multiply, &entries, &shares, Output::Onto(&x))?;
        }
        for layer in &self.layers {
            layer.forward(&self.config, program, &x, &input.angles)?;
        }
        let normed = program.norm(&x, &self.final_norm, Output::New)?;
        let mut x = normed.reshape(input.tokens.rows(), self.merger[0].inputs())?;
        for layer in &self.merger {
            x = layer.forward(program, &x, Output::New)?;
        }
        program.copy(&x, Output::Into(&input.tokens)).map(drop)
    }
}

impl TowerLayer {
    fn new(config: &TowerConfig, names: &TowerNames, scope: &mut WeightScope) -> Result<Self> {
        let TowerConfig { heads, intermediate_size: inner, eps, .. } = *config;
        let (hidden, [mut up, mut down]) = (heads.query_cols(), names.mlp);
        // The first GGUF files of SmolVLM have these two names the wrong way round.
        if inner != hidden && scope.is_gguf() && scope.has_rows((up, hidden)) {
            (up, down) = (down, up);
        }
        let qkv: Vec<_> = names.qkv.iter().map(|&name| (name, 3 * hidden / names.qkv.len() as u32)).collect();
        Ok(Self {
            attention_norm: scope.layer_norm((names.norms[0], hidden), eps)?,
            qkv: scope.stacked(&qkv, hidden, heads.head_dim, true)?,
            attention_out: scope.linear((names.attention_out, hidden), hidden, true)?,
            mlp_norm: scope.layer_norm((names.norms[1], hidden), eps)?,
            mlp: Mlp {
                inner: scope.linear((up, inner), hidden, true)?.then(config.activation),
                separate_up: None,
                down: scope.linear((down, hidden), inner, true)?,
            },
        })
    }

    /// A large picture's rows go in blocks, so that each fits a binding and no launch runs for long.
    fn forward(&self, config: &TowerConfig, program: &mut Program, x: &View, angles: &View) -> Result<()> {
        let ([rows, hidden], shape) = (x.shape(), config.heads);
        let widest = u64::from(config.intermediate_size.max(3 * hidden));
        let (keys, values) = (program.scratch(rows, hidden)?, program.scratch(rows, hidden)?);
        let mut waiting = Vec::new();
        for block in program.blocks(rows, widest, u64::from(hidden) * widest.max(2 * u64::from(rows))) {
            let own = |view: &View| view.slice_rows(block.start, block.len() as u32);
            let (x, angles, keys_and_values) = (own(x)?, own(angles)?, Some((own(&keys)?, own(&values)?)));
            let rotation =
                config.rope.as_ref().map(|_| Rotation { angles, pairing: Pairing::Halves, side_by_side: true });
            let heads = Heads { shape, norm: None, rotation, query_scaling: None, keys_and_values, pages: None };
            let linear = self.qkv.linear_on(program, &x, Some(&self.attention_norm))?;
            waiting.push((program.project_heads(&x, &linear, &heads, Output::New)?, x));
        }
        let attention = Attention { shape, keys, values, scale: shape.default_scale(), mask: Mask::All };
        for (queries, x) in waiting {
            let mixed = program.attention(&queries, &attention, Output::New)?;
            self.attention_out.forward(program, &mixed, Output::Onto(&x))?;
            self.mlp.forward(program, &x, Some(&self.mlp_norm), Output::Onto(&x))?;
        }
        Ok(())
    }
}
