//! From the states of a text's tokens to one vector.

use serde_json::Value;

use crate::base::Result;
use crate::base::fields::Fields;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    First,
    Max,
    Mean,
    /// The sum over the square root of the length.
    RootMean,
    /// Each token counts as much as its place, from 1.
    WeightedMean,
    Last,
}

/// Each with its name in `pooling_mode`, and the flag that older files have for it.
const MODES: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::RootMean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

impl Pooling {
    /// The modes whose results, end to end, make an embedding.
    pub fn read(config: &Fields) -> Result<Vec<Self>> {
        if let Some(value) = config.get("pooling_mode") {
            let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let mode = |name: &Value| Some(MODES.iter().find(|(_, known, _)| name == known)?.0);
            let modes: Option<Vec<_>> = names.iter().map(mode).collect();
            let expected = || format!("one or more of {}", MODES.map(|(_, name, _)| name).join(", "));
            let modes = modes.filter(|modes| (1..=MODES.len()).contains(&modes.len()));
            return modes.ok_or_else(|| config.unsupported("pooling_mode", &expected()));
        }
        let mut modes = Vec::new();
        for (mode, _, flag) in MODES {
            modes.extend(config.is_on(flag)?.then_some(mode));
        }
        Ok(if modes.is_empty() { vec![Self::Mean] } else { modes })
    }

    /// `states [tokens, width]` to `[width]`.
    pub fn apply(self, states: &[f32], width: usize) -> Vec<f32> {
        let tokens = states.len() / width;
        let count = tokens as f32;
        match self {
            Self::First => states[..width].to_vec(),
            Self::Last => states[states.len() - width..].to_vec(),
            Self::Max => fold(states, width, f32::MIN, |most, value, _| most.max(value)),
            Self::Mean => fold(states, width, 0.0, |sum, value, _| sum + value / count),
            Self::RootMean => fold(states, width, 0.0, |sum, value, _| sum + value / count.sqrt()),
            Self::WeightedMean => {
                let total = count * (count + 1.0) / 2.0;
                fold(states, width, 0.0, |sum, value, place| sum + value * place / total)
            }
        }
    }
}

/// Runs `step(so far, value, the token's place from 1)` down each column.
fn fold(states: &[f32], width: usize, start: f32, step: impl Fn(f32, f32, f32) -> f32) -> Vec<f32> {
    let mut pooled = vec![start; width];
    for (index, state) in states.chunks_exact(width).enumerate() {
        for (so_far, &value) in pooled.iter_mut().zip(state) {
            *so_far = step(*so_far, value, (index + 1) as f32);
        }
    }
    pooled
}

/// Scales a vector to length 1. Zeros stay zeros.
pub fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}
