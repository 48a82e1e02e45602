//! The part of a layer that looks at other tokens, up to the projection of its output.

use super::config::{AttentionSpec, KeySource, MixerSpec, NormSpec, OutputGates};
use super::layer::LayerModules;
use super::names::Role;
use super::{LayerState, PassState};
use crate::base::Result;
use crate::nn::{ALIGN, AttentionContext, Placement, Projection, SelfAttention};
use crate::ops::{DeltaNet, DeltaShape, HeadNorm, Norm, Output, Pairing, Program, RecurrentState, ShortConv, View};
use crate::weights::{Axis, Map};
use crate::{bail, error};

pub enum Mixer {
    Attention { attention: SelfAttention, rope: Option<usize>, keys: KeySource },
    ShortConv { input: Projection, taps: View, bias: Option<View> },
    DeltaNet { input: Projection, shape: DeltaShape, taps: View, rates: View, step_bias: View, gains: View, eps: f32 },
}

impl Mixer {
    /// Mixes `norm(x)` into the state of the layer at `index`. The result has all rows, or `only_last`.
    pub fn forward(
        &self,
        program: &mut Program,
        x: &View,
        norm: &Norm,
        (state, index): (&PassState, usize),
        only_last: bool,
    ) -> Result<View> {
        let owner = if let Self::Attention { keys: KeySource::Layer(owner), .. } = self { *owner } else { index };
        let own = state.layers.get(&owner).ok_or_else(|| error!(Internal, "layer {owner} has no state"))?;
        let mixed = match self {
            Self::Attention { attention, rope, .. } => {
                let [keys, values] = &own.tensors[..] else { bail!(Internal, "layer {owner} has no keys") };
                let (angles, placement) = (rope.map(|rope| &state.angles[rope]), own.placement.clone());
                let mut context = AttentionContext { keys, values, angles, placement };
                if x.rows() < context.placement.rows() {
                    context.placement = context.placement.last_row()?;
                }
                return attention.forward(program, (x, norm), &context, only_last);
            }
            Self::ShortConv { input, taps, bias } => {
                let joint = input.forward_normed(program, x, Some(norm), Output::New)?;
                let conv = ShortConv { taps: taps.clone(), bias: bias.clone(), state: recurrent(own)? };
                program.short_conv(&joint, &conv, Output::New)?
            }
            Self::DeltaNet { input, shape, taps, rates, step_bias, gains, eps } => {
                let joint = input.forward_normed(program, x, Some(norm), Output::New)?;
                let [taps, rates, step_bias, gains] = [taps, rates, step_bias, gains].map(View::clone);
                let net = DeltaNet { shape: *shape, taps, rates, step_bias, gains, eps: *eps, state: recurrent(own)? };
                program.delta_net(&joint, &net, Output::New)?
            }
        };
        if only_last { mixed.last_row() } else { Ok(mixed) }
    }
}

fn recurrent(state: &LayerState) -> Result<RecurrentState> {
    let ([pool], Placement::Paged { pages, is_chunk }) = (&state.tensors[..], &state.placement) else {
        bail!(Internal, "expected a pool of recurrent states");
    };
    Ok(RecurrentState { pool: pool.clone(), pages: pages.clone(), is_chunk: *is_chunk })
}

impl LayerModules<'_, '_> {
    /// With the projection of its output.
    pub(super) fn mixer(&mut self, spec: &MixerSpec) -> Result<(Mixer, Projection)> {
        let hidden = self.config.hidden_size;
        Ok(match *spec {
            MixerSpec::Attention(spec) => (
                Mixer::Attention { attention: self.attention(&spec)?, rope: spec.rope, keys: spec.keys },
                self.linear(Role::AttentionOutput, [hidden, spec.heads.query_cols()], spec.output_bias)?,
            ),
            MixerSpec::ShortConv { taps, bias } => {
                let (input, conv) =
                    (self.linear(Role::MixerInput, [3 * hidden, hidden], bias)?, self.module(Role::Taps, hidden));
                let (taps, conv_bias) = (self.taps([hidden, taps])?, bias.then(|| self.scope.vector(&[conv], "bias")));
                let mixer = Mixer::ShortConv { input, taps, bias: conv_bias.transpose()? };
                (mixer, self.linear(Role::MixerOutput, [hidden, hidden], bias)?)
            }
            MixerSpec::DeltaNet(shape) => {
                (self.delta_net(shape)?, self.linear(Role::MixerOutput, [hidden, shape.value_cols()], false)?)
            }
        })
    }

    fn attention(&mut self, spec: &AttentionSpec) -> Result<SelfAttention> {
        let AttentionSpec { heads: shape, scale, window, pairing, query_scaling, .. } = *spec;
        let has_keys = !matches!(spec.keys, KeySource::Layer(_));
        let input = self.attention_input(spec)?;
        let NormSpec { eps, from_one, .. } = self.norms.norm;
        let modules = [Role::QueryNorm, Role::KeyNorm].map(|role| self.module(role, shape.head_dim));
        let gains = spec.head_norm.then(|| self.scope.gains(&modules[..=has_keys.into()], from_one)).transpose()?;
        let head_norm = gains.map(|gains| HeadNorm { gains, eps, of_values: spec.value_norm });
        Ok(SelfAttention { input, shape, has_keys, query_scaling, head_norm, pairing, scale, window })
    }

    /// Its parts are whole heads, which lets the matmul rotate and store its own results.
    fn attention_input(&mut self, spec: &AttentionSpec) -> Result<Projection> {
        let (shape, hidden, size) = (spec.heads, self.config.hidden_size, spec.heads.head_dim);
        let fused = self.module(Role::Qkv, shape.query_cols() + 2 * shape.kv_cols());
        if self.config.names.transposed {
            return self.scope.conv1d(fused, hidden, size);
        } else if self.scope.has(fused.0) {
            return self.scope.stacked(&[fused], hidden, size, spec.qkv_bias);
        }
        let query = self.module(Role::Query, shape.query_cols());
        let [key, value] = [Role::Key, Role::Value].map(|role| self.module(role, shape.kv_cols()));
        if spec.pairing == Pairing::Neighbours {
            for (module, _) in [query, key] {
                let from_halves = move |row: u32| row / size * size + row % 2 * (size / 2) + row % size / 2;
                self.scope.reordered(module, Axis::Outputs, from_halves);
            }
        }
        let halves = |half: u32| {
            let rows = |head: u32| (2 * head + half) * size..(2 * head + half + 1) * size;
            (0..shape.heads).map(|head| self.scope.some_rows((query.0, 2 * query.1), rows(head))).collect()
        };
        let (mut rows, gates) = match spec.gates {
            Some(OutputGates::BesideQueries) => (halves(0), halves(1)),
            Some(OutputGates::ByHead) => {
                let gates = (self.config.names.stored(Role::AttentionGate, self.scope), shape.heads);
                (vec![self.scope.rows(query)], vec![self.scope.rows(gates)])
            }
            None => (vec![self.scope.rows(query)], Vec::new()),
        };
        match spec.keys {
            KeySource::Own => rows.extend([key, value].map(|module| self.scope.rows(module))),
            KeySource::Joint => rows.extend([key, key].map(|module| self.scope.rows(module))),
            KeySource::Layer(_) => {}
        }
        self.scope.stacked_rows(&[rows, gates].concat(), hidden, size, spec.qkv_bias)
    }

    fn delta_net(&mut self, shape: DeltaShape) -> Result<Mixer> {
        let (names, heads, is_gguf) = (self.config.names, shape.value_heads, self.scope.is_gguf());
        let shape = DeltaShape { is_tiled: is_gguf, ..shape };
        // Each module, the row of its first value head, and the rows of one.
        let parts = [
            (Role::MixerInput, 2 * shape.key_cols(), shape.value_dim),
            (Role::DeltaGate, 0, shape.value_dim),
            (Role::DeltaStrength, 0, 1),
            (Role::DeltaStep, 0, 1),
        ];
        if shape.is_tiled {
            for (role, start, size) in parts {
                self.scope.reordered(names.of(role), Axis::Outputs, untiled(shape, start, size));
            }
            self.scope.reordered(names.of(Role::MixerOutput), Axis::Inputs, untiled(shape, 0, shape.value_dim));
        }
        let modules = parts.map(|(role, start, size)| self.module(role, start + heads * size));
        // transformers stores the logarithm of each rate's size.
        let to_rate: Map = (!is_gguf).then_some(|stored| -stored.exp());
        Ok(Mixer::DeltaNet {
            input: self.scope.stacked(&modules, self.config.hidden_size, ALIGN, false)?,
            shape,
            taps: self.taps([shape.conv_cols(), shape.taps])?,
            rates: self.scope.parameter(names.of(Role::DeltaRates), [1, heads], to_rate)?,
            step_bias: self.scope.parameter(names.of(Role::DeltaStepBias), [1, heads], None)?,
            gains: self.scope.gains(&[(names.of(Role::DeltaNorm), shape.value_dim)], false)?,
            eps: self.norms.norm.eps,
        })
    }

    fn taps(&mut self, shape: [u32; 2]) -> Result<View> {
        self.scope.parameter(&format!("{}.weight", self.config.names.of(Role::Taps)), shape, None)
    }
}

/// From a place in GGUF's order of value heads to that in transformers'. Heads of `size` begin at `start`.
fn untiled(shape: DeltaShape, start: u32, size: u32) -> impl Fn(u32) -> u32 {
    move |place| {
        let Some(head) = place.checked_sub(start).map(|offset| offset / size) else { return place };
        let original = head % shape.key_heads * (shape.value_heads / shape.key_heads) + head / shape.key_heads;
        place - head * size + original * size
    }
}
