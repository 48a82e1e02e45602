//! Rotary position embeddings, and the ways in which they are stretched to longer sequences.

use std::f64::consts::TAU;
use std::ops::Range;

use crate::base::Result;
use crate::ensure;
use crate::models::config::{Config, positive};

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Radians a position, for each pair of dimensions.
    frequencies: Vec<f32>,
    /// The factor of each cosine and sine.
    magnitude: f32,
    pub(super) long: Option<LongRope>,
}

/// The frequencies of all positions in a sequence of more than `after` tokens.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LongRope {
    pub after: u32,
    frequencies: Vec<f32>,
}

/// Where one RoPE's settings are: in `rope_parameters`, or in the older `rope_scaling` and the model's own fields.
#[derive(Clone, Copy)]
pub(super) struct RopeFields<'a> {
    pub kind: &'a str,
    model: Config<'a>,
    /// The model's config if it has neither section.
    section: Config<'a>,
    theta: f64,
}

impl<'a> RopeFields<'a> {
    pub fn of(model: Config<'a>) -> Result<Self> {
        let section = model.section("rope_scaling")?.or(model.section("rope_parameters")?);
        if let Some(section) = section {
            section.refuse(&["full_attention", "sliding_attention"])?;
        }
        Self::new(model, section, "rope_theta")
    }

    /// Gemma's two: for layers with full attention, and for those with a window.
    pub fn global_and_local(model: Config<'a>) -> Result<[Self; 2]> {
        let both = model.section("rope_parameters")?;
        if both.is_some_and(|both| ["rope_type", "type", "rope_theta"].iter().any(|key| both.get(key).is_some())) {
            return Err(model.invalid("rope_parameters", "an object for each type of layer"));
        }
        let both = both.unwrap_or(model);
        let mut global = Self::new(model, both.section("full_attention")?, "rope_theta")?;
        if let Some(scaling) = model.section("rope_scaling")? {
            let theta = scaling.positive("rope_theta")?.unwrap_or(global.theta);
            global = Self { theta, ..Self::new(model, Some(scaling), "rope_theta")? };
        }
        Ok([global, Self::new(model, both.section("sliding_attention")?, "rope_local_base_freq")?])
    }

    fn new(model: Config<'a>, section: Option<Config<'a>>, theta_key: &str) -> Result<Self> {
        let Some(section) = section else {
            return Ok(Self { kind: "default", model, section: model, theta: model.required_positive(theta_key)? });
        };
        let kind = section.text("rope_type")?.or(section.text("type")?).unwrap_or("default");
        let theta = section.positive("rope_theta")?.map_or_else(|| model.required_positive(theta_key), Ok)?;
        Ok(Self { kind, model, section, theta })
    }

    /// The config that has `key`, if either does.
    fn holder(&self, key: &str) -> Config<'a> {
        if self.section.get(key).is_some() { self.section } else { self.model }
    }

    /// The length that the model was trained on before it was stretched.
    fn original_length(&self) -> Result<u32> {
        const KEY: &str = "original_max_position_embeddings";
        let stated = self.model.optional_size(KEY)?.or(self.section.optional_size(KEY)?);
        stated.map_or_else(|| self.model.size("max_position_embeddings"), Ok)
    }

    fn stretch(&self) -> Result<f64> {
        let implied = f64::from(self.model.size("max_position_embeddings")?) / f64::from(self.original_length()?);
        Ok(self.section.positive("factor")?.unwrap_or(implied))
    }
}

const PARTIAL: &str = "partial_rotary_factor";

impl Rope {
    /// For a family that always turns the whole of a head.
    pub(super) fn whole(fields: RopeFields, head_dim: u32) -> Result<Self> {
        let holder = fields.holder(PARTIAL);
        if holder.number(PARTIAL)?.is_some_and(|share| share != 1.0) {
            return Err(holder.unsupported(PARTIAL, "1 in this family"));
        }
        Self::read(fields, head_dim)
    }

    pub(super) fn partial(fields: RopeFields, head_dim: u32) -> Result<Self> {
        let holder = fields.holder(PARTIAL);
        let width = (f64::from(head_dim) * holder.number(PARTIAL)?.unwrap_or(1.0)) as u32;
        if !(2..=head_dim).contains(&width) || !width.is_multiple_of(2) {
            return Err(holder.invalid(PARTIAL, &format!("a share of the {head_dim} dimensions that is even")));
        }
        Self::read(fields, width)
    }

    fn read(fields: RopeFields, width: u32) -> Result<Self> {
        let frequency = |pair: u32| 1.0 / (fields.theta as f32).powf((2 * pair) as f32 / width as f32);
        let mut rope = Self { frequencies: (0..width / 2).map(frequency).collect(), magnitude: 1.0, long: None };
        match fields.kind {
            // Dynamic scaling starts past max_position_embeddings, where a context ends.
            "default" | "dynamic" => {}
            "linear" => rope.slow_down(fields.section.required_positive("factor")?, |_, _| 1.0),
            "llama3" => rope.llama3(fields)?,
            "yarn" => rope.yarn(fields)?,
            "longrope" => rope.longrope(fields)?,
            _ => {
                let key = if fields.section.get("rope_type").is_some() { "rope_type" } else { "type" };
                return Err(fields.section.unsupported(key, "default, linear, dynamic, llama3, yarn or longrope"));
            }
        }
        let finite = rope.frequencies.iter().chain([&rope.magnitude]).all(|value| value.is_finite());
        ensure!(finite, InvalidModel, "config.json: expected {} RoPE settings with a finite result", fields.kind);
        Ok(rope)
    }

    /// Moves each frequency towards its `factor`th part, by the share that `share(pair, frequency)` gives.
    fn slow_down(&mut self, factor: f64, share: impl Fn(f64, f64) -> f64) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let plain = f64::from(*frequency);
            let share = share(pair as f64, plain).clamp(0.0, 1.0);
            *frequency = (plain / factor * share + plain * (1.0 - share)) as f32;
        }
    }

    /// Slows the pairs that turn few times within the original length.
    fn llama3(&mut self, fields: RopeFields) -> Result<()> {
        let [factor, low, high] =
            ["factor", "low_freq_factor", "high_freq_factor"].map(|key| fields.section.required_positive(key));
        let (low, high, length) = (low?, high?, f64::from(fields.original_length()?));
        self.slow_down(factor?, |_, frequency| (high - length * frequency / TAU) / (high - low));
        Ok(())
    }

    fn yarn(&mut self, fields: RopeFields) -> Result<()> {
        let (section, factor) = (fields.section, fields.stretch()?);
        let (width, length) = (f64::from(self.width()), f64::from(fields.original_length()?));
        // Zero stands for a setting's default.
        let setting = |key| Result::Ok(section.number(key)?.filter(|number| *number > 0.0));
        let pair_that_turns = |times: f64| width * (length / (times * TAU)).ln() / (2.0 * fields.theta.ln());
        let mut low = pair_that_turns(setting("beta_fast")?.unwrap_or(32.0));
        let mut high = pair_that_turns(setting("beta_slow")?.unwrap_or(1.0));
        if section.flag("truncate")?.unwrap_or(true) {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(width - 1.0));
        self.slow_down(factor, |pair, _| (pair - low) / if high == low { 0.001 } else { high - low });

        let growth = |rate: f64| 1.0 + 0.1 * rate * factor.max(1.0).ln();
        let rates = setting("mscale")?.zip(setting("mscale_all_dim")?);
        let implied = rates.map_or(growth(1.0), |(own, all)| growth(own) / growth(all));
        self.magnitude = section.positive("attention_factor")?.unwrap_or(implied) as f32;
        Ok(())
    }

    fn longrope(&mut self, fields: RopeFields) -> Result<()> {
        let (section, after, pairs) = (fields.section, fields.original_length()?, self.width() / 2);
        let divided = |key| {
            let factors = section.list(key, pairs, "positive numbers", positive)?;
            let factors = factors.ok_or_else(|| section.invalid(key, "a list of positive numbers"))?;
            Result::Ok(self.frequencies.iter().zip(factors).map(|(plain, factor)| plain / factor as f32).collect())
        };
        let (short, long) = (divided("short_factor")?, divided("long_factor")?);
        let implied = (1.0 + fields.stretch()?.max(1.0).ln() / f64::from(after).ln()).sqrt();
        let magnitude = section.positive("attention_factor")?.unwrap_or(implied) as f32;
        *self = Self { frequencies: short, magnitude, long: Some(LongRope { after, frequencies: long }) };
        Ok(())
    }

    /// Divides each pair's frequency by its own number, which is how GGUF stores llama3's scaling.
    pub fn divide(&mut self, divisors: &[f32]) -> Result<()> {
        let (pairs, found) = (self.frequencies.len(), divisors.len());
        ensure!(found == pairs, InvalidModel, "expected {pairs} factors of RoPE frequencies, found {found}");
        for (frequency, divisor) in self.frequencies.iter_mut().zip(divisors) {
            ensure!(*divisor >= 1e-12, InvalidModel, "expected positive factors of RoPE frequencies, found {divisor}");
            *frequency /= divisor;
        }
        Ok(())
    }

    /// How many dimensions of a head rotate.
    pub fn width(&self) -> u32 {
        2 * self.frequencies.len() as u32
    }

    /// `[length, width]`: the cosine and the sine of each pair. WGSL's own are too rough past a few radians.
    pub fn angles(&self, length: u32) -> Vec<f32> {
        self.angles_at(0..length, self.long.as_ref().is_some_and(|long| length > long.after))
    }

    /// Some rows of [`angles`](Self::angles), for a sequence that is `long` or not.
    pub fn angles_at(&self, positions: Range<u32>, long: bool) -> Vec<f32> {
        let frequencies = self.long.as_ref().filter(|_| long).map_or(&self.frequencies, |long| &long.frequencies);
        let row = |position: u32| frequencies.iter().map(move |frequency| position as f32 * frequency);
        positions.flat_map(row).flat_map(|angle| [angle.cos(), angle.sin()]).map(|part| part * self.magnitude).collect()
    }
}
