//! A config's RoPE, with the ways in which it is stretched to longer sequences.

use std::f64::consts::TAU;

use serde_json::Value;

use crate::base::Result;
use crate::base::config::as_positive;
use crate::base::fields::Fields;
use crate::ensure;
use crate::nn::Rope;
use crate::ops::QueryScaling;

#[derive(Clone, Debug, PartialEq)]
pub struct ScaledRope {
    rope: Rope,
    /// LongRoPE's: a length, and the RoPE of all positions in a sequence of more tokens than that.
    long: Option<(u32, Rope)>,
}

/// Where one RoPE's settings are: in `rope_parameters`, or in the older `rope_scaling` and the model's own fields.
pub struct RopeFields<'a> {
    pub kind: &'a str,
    model: Fields<'a>,
    /// The model's config if it has neither section.
    section: Fields<'a>,
    theta: f64,
}

impl<'a> RopeFields<'a> {
    pub fn of(model: &Fields<'a>) -> Result<Self> {
        let section = model.section("rope_scaling")?.or(model.section("rope_parameters")?);
        if let Some(section) = &section {
            section.refuse(&["full_attention", "sliding_attention"])?;
        }
        Self::new(model, section, "rope_theta")
    }

    /// The two of a family that has one for layers with full attention, and one for those with a window.
    pub fn global_and_local(model: &Fields<'a>) -> Result<[Self; 2]> {
        let both = model.section("rope_parameters")?;
        if both
            .as_ref()
            .is_some_and(|both| ["rope_type", "type", "rope_theta"].iter().any(|key| both.get(key).is_some()))
        {
            return Err(model.invalid("rope_parameters", "an object for each type of layer"));
        }
        let both = both.as_ref().unwrap_or(model);
        let mut global = Self::new(model, both.section("full_attention")?, "rope_theta")?;
        if let Some(scaling) = model.section("rope_scaling")? {
            let theta = scaling.positive("rope_theta")?.unwrap_or(global.theta);
            global = Self { theta, ..Self::new(model, Some(scaling), "rope_theta")? };
        }
        Ok([global, Self::new(model, both.section("sliding_attention")?, "rope_local_base_freq")?])
    }

    fn new(model: &Fields<'a>, section: Option<Fields<'a>>, theta_key: &str) -> Result<Self> {
        let Some(section) = section else {
            let theta = model.required_positive(theta_key)?;
            return Ok(Self { kind: "default", model: model.clone(), section: model.clone(), theta });
        };
        let kind = section.string("rope_type")?.or(section.string("type")?).unwrap_or("default");
        let theta = section.positive("rope_theta")?.map_or_else(|| model.required_positive(theta_key), Ok)?;
        Ok(Self { kind, model: model.clone(), section, theta })
    }

    /// Ministral's, whose settings are among those of its RoPE.
    pub fn query_scaling(&self) -> Result<Option<QueryScaling>> {
        let Some(rate) = self.section.number("llama_4_scaling_beta", 0.0..=1e3)? else { return Ok(None) };
        Ok(Some(QueryScaling { rate, period: self.original_length()? }))
    }

    /// Qwen's [`picture_axes`](super::DecoderConfig::picture_axes).
    pub fn picture_axes(&self) -> Result<[u32; 2]> {
        let count = |value: &Value| u16::try_from(value.as_u64()?).ok().map(u32::from);
        Ok(self.section.list("mrope_section", 3, "counts", count)?.map_or([11, 10], |counts| [counts[1], counts[2]]))
    }

    /// The config that has `key`, if either does.
    fn holder(&self, key: &str) -> &Fields<'a> {
        if self.section.get(key).is_some() { &self.section } else { &self.model }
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

impl ScaledRope {
    /// For a family that always turns the whole of a head.
    pub(super) fn whole(fields: &RopeFields, head_dim: u32) -> Result<Self> {
        let holder = fields.holder(PARTIAL);
        if fields.kind == "proportional" {
            return Self::proportional(fields, head_dim);
        }
        if holder.non_negative(PARTIAL)?.is_some_and(|share| share != 1.0) {
            return Err(holder.unsupported(PARTIAL, "1 in this family"));
        }
        Self::read(fields, head_dim)
    }

    pub(super) fn partial(fields: &RopeFields, head_dim: u32) -> Result<Self> {
        let holder = fields.holder(PARTIAL);
        let width = (f64::from(head_dim) * holder.non_negative(PARTIAL)?.unwrap_or(1.0)) as u32;
        if !(2..=head_dim).contains(&width) || !width.is_multiple_of(2) {
            return Err(holder.invalid(PARTIAL, &format!("a share of the {head_dim} dimensions that is even")));
        }
        Self::read(fields, width)
    }

    /// Pairs and frequencies are those of a whole head, but only the first pairs turn.
    fn proportional(fields: &RopeFields, head_dim: u32) -> Result<Self> {
        let share = fields.holder(PARTIAL).number(PARTIAL, 0.0..=1.0)?.unwrap_or(1.0);
        let mut scaled = Self { rope: Rope::in_f32(fields.theta as f32, head_dim), long: None };
        scaled.rope.frequencies[(share * head_dim as f32) as usize / 2..].fill(0.0);
        scaled.slow_down(fields.section.positive("factor")?.unwrap_or(1.0), |_, _| 1.0);
        Ok(scaled)
    }

    fn read(fields: &RopeFields, width: u32) -> Result<Self> {
        let mut rope = Self { rope: Rope::in_f32(fields.theta as f32, width), long: None };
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
        let finite = [false, true].iter().all(|&long| rope.at(long).table(1..2).all(f32::is_finite));
        ensure!(finite, InvalidModel, "config.json: expected {} RoPE settings with a finite result", fields.kind);
        Ok(rope)
    }

    /// Moves each frequency towards its `factor`th part, by the share that `share(pair, frequency)` gives.
    fn slow_down(&mut self, factor: f64, share: impl Fn(f64, f64) -> f64) {
        for (pair, frequency) in self.rope.frequencies.iter_mut().enumerate() {
            let plain = *frequency;
            let share = share(pair as f64, plain).clamp(0.0, 1.0);
            *frequency = plain / factor * share + plain * (1.0 - share);
        }
    }

    /// Slows the pairs that turn few times within the original length.
    fn llama3(&mut self, fields: &RopeFields) -> Result<()> {
        let [factor, low, high] =
            ["factor", "low_freq_factor", "high_freq_factor"].map(|key| fields.section.required_positive(key));
        let (low, high, length) = (low?, high?, f64::from(fields.original_length()?));
        self.slow_down(factor?, |_, frequency| (high - length * frequency / TAU) / (high - low));
        Ok(())
    }

    fn yarn(&mut self, fields: &RopeFields) -> Result<()> {
        let (section, factor) = (&fields.section, fields.stretch()?);
        let (width, length) = (f64::from(self.rope.width()), f64::from(fields.original_length()?));
        // Zero stands for a setting's default.
        let setting = |key| Result::Ok(section.non_negative(key)?.filter(|number| *number > 0.0));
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
        self.rope.magnitude = section.positive("attention_factor")?.unwrap_or(implied) as f32;
        Ok(())
    }

    fn longrope(&mut self, fields: &RopeFields) -> Result<()> {
        let (section, after, pairs) = (&fields.section, fields.original_length()?, self.rope.width() / 2);
        let implied = (1.0 + fields.stretch()?.max(1.0).ln() / f64::from(after).ln()).sqrt();
        self.rope.magnitude = section.positive("attention_factor")?.unwrap_or(implied) as f32;
        let divided = |key| {
            let factors = section.list(key, pairs, "positive numbers", as_positive)?;
            let factors = factors.ok_or_else(|| section.invalid(key, "a list of positive numbers"))?;
            let mut rope = self.rope.clone();
            rope.frequencies
                .iter_mut()
                .zip(factors)
                .for_each(|(frequency, factor)| *frequency /= f64::from(factor as f32));
            Result::Ok(rope)
        };
        *self = Self { rope: divided("short_factor")?, long: Some((after, divided("long_factor")?)) };
        Ok(())
    }

    /// Divides each pair's frequency by its own number, which is how GGUF stores llama3's scaling.
    pub fn divide(&mut self, divisors: &[f32]) -> Result<()> {
        let (pairs, found) = (self.rope.frequencies.len(), divisors.len());
        ensure!(found == pairs, InvalidModel, "expected {pairs} factors of RoPE frequencies, found {found}");
        for (frequency, divisor) in self.rope.frequencies.iter_mut().zip(divisors) {
            ensure!(*divisor >= 1e-12, InvalidModel, "expected positive factors of RoPE frequencies, found {divisor}");
            *frequency /= f64::from(*divisor);
        }
        Ok(())
    }

    /// The length past which a sequence is long.
    pub fn switch(&self) -> Option<u32> {
        self.long.as_ref().map(|(after, _)| *after)
    }

    /// The RoPE of a sequence that is `long` or not.
    pub fn at(&self, long: bool) -> &Rope {
        self.long.as_ref().filter(|_| long).map_or(&self.rope, |(_, rope)| rope)
    }
}
