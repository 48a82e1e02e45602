//! One decoder layer: declares the weights that its spec calls for, and adds its two branches to the stream.

use super::PassState;
use super::config::{AttentionSpec, DecoderConfig, LayerNorms, LayerSpec, MixerSpec, MlpSpec, NormSpec};
use super::names::{Role, TensorNames};
use crate::base::Result;
use crate::nn::{AttentionContext, Mlp, Projection, SelfAttention, WeightScope};
use crate::ops::{HeadNorm, Norm, Output, Program, View};

pub struct DecoderLayer {
    mixer: Mixer,
    mixer_norms: BranchNorms,
    ffn: Mlp,
    ffn_norms: BranchNorms,
}

enum Mixer {
    /// With the index of its RoPE.
    Attention(SelfAttention, Option<usize>),
}

struct BranchNorms {
    input: Norm,
    output: Option<Norm>,
}

impl BranchNorms {
    /// Adds what `branch` computes to `x`. Without a norm between, the branch's last matmul does the adding.
    fn add(
        &self,
        program: &mut Program,
        x: &View,
        branch: impl FnOnce(&mut Program, Output) -> Result<View>,
    ) -> Result<()> {
        let Some(norm) = &self.output else { return branch(program, Output::Onto(x)).map(drop) };
        let result = branch(program, Output::New)?;
        program.norm(&result, norm, Output::Onto(x)).map(drop)
    }
}

impl DecoderLayer {
    pub fn new(config: &DecoderConfig, spec: &LayerSpec, scope: &mut WeightScope) -> Result<Self> {
        let mut modules = LayerModules { names: config.names, hidden: config.hidden_size, norms: spec.norms, scope };
        Ok(Self {
            mixer_norms: modules.norms(Role::MixerNorm, Role::MixerOutputNorm)?,
            mixer: match &spec.mixer {
                MixerSpec::Attention(attention) => Mixer::Attention(modules.attention(attention)?, attention.rope),
            },
            ffn_norms: modules.norms(Role::FfnNorm, Role::FfnOutputNorm)?,
            ffn: modules.mlp(&spec.ffn)?,
        })
    }

    /// Adds the work of the layer at `index` to `x [rows, hidden]`.
    ///
    /// With `last`, every row still gets its keys and values, but only the last row goes on, in `last`.
    pub fn forward(
        &self,
        program: &mut Program,
        x: &View,
        state: &PassState,
        index: usize,
        last: Option<&View>,
    ) -> Result<()> {
        let Mixer::Attention(attention, rope) = &self.mixer;
        let (keys, values, placement) = &state.layers[index];
        let angles = rope.map(|rope| &state.angles[rope]);
        let mut context = AttentionContext { keys, values, angles, placement: placement.clone() };
        let mut queries = attention.project(program, x, &self.mixer_norms.input, &context)?;
        if let Some(last) = last {
            (queries, context.placement) = (queries.slice_rows(x.rows() - 1, 1)?, placement.last_row()?);
            program.copy(&x.slice_rows(x.rows() - 1, 1)?, Output::Into(last))?;
        }
        let x = last.unwrap_or(x);
        self.mixer_norms.add(program, x, |program, output| attention.attend(program, &queries, &context, output))?;
        self.ffn_norms
            .add(program, x, |program, output| self.ffn.forward(program, x, Some(&self.ffn_norms.input), output))
    }
}

/// Declares the modules of one layer under the names that its family gives them.
struct LayerModules<'a, 'b> {
    names: &'static TensorNames,
    hidden: u32,
    norms: LayerNorms,
    scope: &'a mut WeightScope<'b>,
}

impl LayerModules<'_, '_> {
    fn norms(&mut self, input: Role, output: Role) -> Result<BranchNorms> {
        let LayerNorms { norm, after_branches } = self.norms;
        let mut declare = |role| norm.declare(self.scope, (self.names.of(role), self.hidden));
        Ok(BranchNorms { input: declare(input)?, output: after_branches.then(|| declare(output)).transpose()? })
    }

    fn attention(&mut self, spec: &AttentionSpec) -> Result<SelfAttention> {
        let AttentionSpec { heads: shape, scale, window, pairing, .. } = *spec;
        let (names, queries, keys) = (self.names, shape.query_cols(), shape.kv_cols());
        let apart =
            [(Role::Query, queries), (Role::Key, keys), (Role::Value, keys)].map(|(role, rows)| (names.of(role), rows));
        let fused = (names.of(Role::Qkv), queries + 2 * keys);
        // Parts of whole heads let the matmul rotate and store its own results.
        let qkv = match (names.transposed, self.scope.has(fused.0)) {
            (true, _) => self.scope.conv1d(fused, self.hidden, shape.head_dim)?,
            (false, true) => self.scope.stacked(&[fused], self.hidden, shape.head_dim, spec.qkv_bias)?,
            (false, false) => self.scope.stacked(&apart, self.hidden, shape.head_dim, spec.qkv_bias)?,
        };
        let output = self.linear(Role::AttentionOutput, [self.hidden, queries], spec.output_bias)?;
        let NormSpec { eps, gain_offset, .. } = self.norms.norm;
        let modules = [Role::QueryNorm, Role::KeyNorm].map(|role| (names.of(role), shape.head_dim));
        let gains = spec.head_norm.then(|| self.scope.gains(&modules, gain_offset)).transpose()?;
        Ok(SelfAttention {
            qkv,
            output,
            shape,
            head_norm: gains.map(|gains| HeadNorm { gains, eps }),
            pairing,
            scale,
            window,
        })
    }

    fn mlp(&mut self, spec: &MlpSpec) -> Result<Mlp> {
        let MlpSpec { width, gated, activation, bias } = *spec;
        let [fused, gate, up] = [Role::GateUp, Role::Gate, Role::Up].map(|role| (self.names.of(role), width));
        let up = match gated {
            false => self.linear(Role::Up, [width, self.hidden], bias)?,
            true if self.scope.has(fused.0) => self.scope.fused_gated(fused, self.hidden, bias)?,
            true => self.scope.gated([gate, up], self.hidden, bias)?,
        };
        Ok(Mlp { up, activation, down: self.linear(Role::Down, [self.hidden, width], bias)? })
    }

    fn linear(&mut self, role: Role, [outputs, inputs]: [u32; 2], bias: bool) -> Result<Projection> {
        let module = (self.names.of(role), outputs);
        if self.names.transposed {
            self.scope.conv1d(module, inputs, 1)
        } else {
            self.scope.linear(module, inputs, bias)
        }
    }
}
