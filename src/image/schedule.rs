//! The noise levels that an image passes through, and the noise that it starts as.

use std::f64::consts::TAU;

use serde_json::Value;

use crate::base::Result;
use crate::base::fields::Fields;

/// Above this many tokens, the shift does not depend on the number of steps.
const LONG_SEQUENCE: f64 = 4300.0;

/// How diffusers' flow-matching Euler scheduler shifts evenly spaced levels towards noise.
#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    /// By the size of the image and the number of steps.
    Dynamic,
    Fixed(f64),
}

impl Schedule {
    pub fn read(config: &Fields) -> Result<Self> {
        let supported: [(&str, Value); 9] = [
            ("_class_name", "FlowMatchEulerDiscreteScheduler".into()),
            ("time_shift_type", "exponential".into()),
            ("num_train_timesteps", 1000.into()),
            ("shift_terminal", Value::Null),
            ("invert_sigmas", false.into()),
            ("stochastic_sampling", false.into()),
            ("use_beta_sigmas", false.into()),
            ("use_exponential_sigmas", false.into()),
            ("use_karras_sigmas", false.into()),
        ];
        if let Some((key, only)) = supported.iter().find(|(key, only)| config.get(key).is_some_and(|set| set != only)) {
            return Err(config.unsupported(key, &only.to_string()));
        }
        let dynamic = config.flag("use_dynamic_shifting")?.unwrap_or(false);
        Ok(if dynamic { Self::Dynamic } else { Self::Fixed(config.non_negative("shift")?.unwrap_or(1.0)) })
    }

    /// `steps + 1` levels, from 1 down to 0.
    pub fn sigmas(self, tokens: u32, steps: u32) -> Vec<f32> {
        let shift = match self {
            Self::Dynamic => mu(tokens.into(), steps.into()).exp(),
            Self::Fixed(shift) => shift,
        };
        let even = (0..=steps).rev().map(|left| f64::from(left) / f64::from(steps));
        even.map(|sigma| (shift * sigma / (1.0 + (shift - 1.0) * sigma)) as f32).collect()
    }
}

/// FLUX.2's fit of the best shift, which is linear between its values at 10 and at 200 steps.
fn mu(tokens: f64, steps: f64) -> f64 {
    let (at_10, at_200) = (8.738_095_24e-5 * tokens + 1.898_333_33, 1.6927e-4 * tokens + 0.456_666_66);
    if tokens > LONG_SEQUENCE { at_200 } else { at_200 + (at_200 - at_10) * (steps - 200.0) / 190.0 }
}

/// Standard normal numbers, by SplitMix64 and the Box-Muller transform.
pub fn noise(seed: u64, count: usize) -> Vec<f32> {
    let mut state = seed;
    let mut uniform = move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (((mixed ^ (mixed >> 31)) >> 11) + 1) as f64 / (1u64 << 53) as f64
    };
    let pair = || {
        let (radius, (sin, cos)) = ((-2.0 * uniform().ln()).sqrt(), (TAU * uniform()).sin_cos());
        [(radius * cos) as f32, (radius * sin) as f32]
    };
    std::iter::repeat_with(pair).flatten().take(count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigmas_are_those_of_diffusers() {
        let rows = [
            (256, [1.0, 0.95539, 0.87713, 0.70411, 0.0]),
            (1024, [1.0, 0.95809, 0.88398, 0.71750, 0.0]),
            (4096, [1.0, 0.96738, 0.90814, 0.76720, 0.0]),
        ];
        for (tokens, expected) in rows {
            let found = Schedule::Dynamic.sigmas(tokens, 4);
            assert_eq!(found.len(), expected.len());
            assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5), "{found:?}");
        }
    }

    #[test]
    fn noise_is_standard_normal_and_unrelated_between_seeds() {
        let [first, second] = [0, 1].map(|seed| noise(seed, 100_001));
        let mean = |of: &dyn Fn(usize) -> f32| (0..100_000).map(|at| f64::from(of(at))).sum::<f64>() / 1e5;
        assert!(mean(&|at| first[at]).abs() < 0.01);
        assert!((mean(&|at| first[at].powi(2)) - 1.0).abs() < 0.02);
        assert!((mean(&|at| first[at].powi(4)) - 3.0).abs() < 0.1);
        assert!(mean(&|at| first[at] * first[at + 1]).abs() < 0.01);
        assert!(mean(&|at| first[at] * second[at]).abs() < 0.01);
    }
}
