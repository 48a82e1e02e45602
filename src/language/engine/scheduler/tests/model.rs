//! A toy model and a toy grammar, and the reply that they define with no scheduler at all.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::super::{Layout, StateKind};

pub const VOCAB: u32 = 50;

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What a layer stores for a position. It is a digest of all that the layer knew there, so a wrong page shows in every
/// later row.
pub fn key(before: u64, token: u32, angles: u32) -> u64 {
    hash((before, token, angles))
}

/// The keys that a row at the end of `keys` reads.
pub fn seen(keys: impl DoubleEndedIterator<Item = u64>, window: Option<u32>) -> u64 {
    keys.rev().take(window.unwrap_or(u32::MAX) as usize).fold(0, |sum: u64, key| sum.rotate_left(1) ^ key)
}

/// What a slot's sampler holds.
#[derive(Clone, Default)]
pub struct Sampler {
    pub seed: u64,
    /// The sum of the reply's tokens, if there are penalties.
    pub history: Option<u64>,
}

impl Sampler {
    /// Mostly the token after `token`, so that drafts hit. Even seeds stray more often.
    pub fn draw(&self, hidden: u64, token: u32, step: u32, allows: impl Fn(u32) -> bool) -> u32 {
        let noise = hash((hidden, self.seed, step, self.history));
        let rarity = if self.seed.is_multiple_of(2) { 8 } else { 60 };
        let first = if noise.is_multiple_of(rarity) { (noise >> 32) as u32 % VOCAB } else { token + 1 };
        (first..first + VOCAB).map(|token| token % VOCAB).find(|&token| allows(token)).unwrap()
    }
}

/// Stands in for a log probability, so that the listener sees any difference in the hidden state.
pub fn witness(hidden: u64) -> f32 {
    -((hidden % (1 << 24)) as f32)
}

/// Of each 40 tokens of a constrained reply, twelve are forced.
pub fn forced(step: usize) -> Option<u32> {
    matches!(step % 40, 0..2 | 20..30).then_some(step as u32 % VOCAB)
}

/// The rest depends on the token before, so that a mask from a wrong guess shows. The model's favourite is often barred.
pub fn allows(step: usize, before: u32, token: u32) -> bool {
    forced(step).map_or(!hash((before, token)).is_multiple_of(2), |forced| forced == token)
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub prompt: Vec<u32>,
    pub max_tokens: u32,
    /// The listener stops after this many, which the scheduler cannot foresee.
    pub stop_after: u32,
    pub seed: u64,
    pub has_penalties: bool,
    pub is_constrained: bool,
}

impl Request {
    pub fn new(prompt: &[u32], tokens: u32) -> Self {
        Self { prompt: prompt.into(), max_tokens: tokens, stop_after: tokens, seed: 1, ..Self::default() }
    }

    /// Each token with its witness, which is 0 for a forced one.
    pub fn reply(&self, layout: &Layout) -> Vec<(u32, f32)> {
        let (mut tokens, mut reply) = (self.prompt.clone(), Vec::new());
        let mut sampler = Sampler { seed: self.seed, history: self.has_penalties.then_some(0) };
        let (mut layers, mut hidden, mut offset) = (vec![Vec::new(); layout.groups.len()], 0, 0);
        for step in 0..self.max_tokens.min(self.stop_after) as usize {
            if let Some(switch) = layout.rope_switch.filter(|&switch| offset == 0 && tokens.len() > switch as usize) {
                (layers, offset) = (vec![Vec::new(); layout.groups.len()], switch);
            }
            for (position, &token) in tokens.iter().enumerate().skip(layers[0].len()) {
                hidden = 0;
                for (keys, group) in layers.iter_mut().zip(&layout.groups) {
                    let own = key(hidden, token, position as u32 + offset);
                    let (stored, read) = match group.kind {
                        StateKind::Keys { window } => (own, seen(keys.iter().copied().chain([own]), window)),
                        StateKind::Recurrent => [hash((keys.last().unwrap_or(&0), own)); 2].into(),
                    };
                    keys.push(stored);
                    hidden = read;
                }
            }
            let allows = |token| !self.is_constrained || allows(step, tokens[tokens.len() - 1], token);
            let token = sampler.draw(hidden, tokens[tokens.len() - 1], step as u32, allows);
            reply.push((token, if self.is_constrained && forced(step).is_some() { 0.0 } else { witness(hidden) }));
            sampler.history = sampler.history.map(|sum| sum + u64::from(token) + 1);
            tokens.push(token);
        }
        reply
    }
}
