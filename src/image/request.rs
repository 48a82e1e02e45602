//! The settings of one image, checked.

use serde_json::Value;

use crate::base::Result;
use crate::base::fields::{Fields, each, integer, wrong};
use crate::ensure;
use crate::media::Size;

const MAX_SIDE: u32 = 2048;
pub(super) const DEFAULT_SIDE: u32 = 1024;
const MAX_STEPS: u32 = 1000;
pub(super) const MAX_TEXT_TOKENS: u32 = 512;
const DEFAULT_STRENGTH: f64 = 0.8;
/// The last integer that JavaScript holds exactly.
const MAX_SEED: i128 = (1 << 53) - 1;

/// What a model asks of requests.
#[derive(Clone, Copy)]
pub struct ImageRules {
    /// Whether the model needs few steps and no guidance.
    pub distilled: bool,
    /// The pixels along the side of a token.
    pub token_side: u32,
}

#[derive(Debug)]
pub struct ImageRequest {
    pub prompt: String,
    pub negative_prompt: String,
    pub text_tokens: u32,
    pub steps: u32,
    /// The first ones, which an edit leaves out.
    pub skipped_steps: u32,
    pub seed: u64,
    /// Absent when the negative prompt plays no part.
    pub guidance: Option<f32>,
    pub lora_scales: Vec<f32>,
    pub wants_previews: bool,
    width: Option<u32>,
    height: Option<u32>,
}

impl ImageRequest {
    pub fn read(body: &Value, rules: ImageRules, has_init: bool, random_seed: u32) -> Result<Self> {
        let fields = Fields::of_argument("", body)?;
        let seed = |value| integer(value).filter(|seed| (0..=MAX_SEED).contains(seed)).map(|seed| seed as u64);
        let guidance = fields.number("guidance", 0.0..=100.0)?.unwrap_or(4.0);
        let steps = fields.count("steps", 1..=MAX_STEPS)?.unwrap_or(if rules.distilled { 4 } else { 50 });
        let strength =
            fields.number_where("strength", "a number above 0 and up to 1", |share| share > 0.0 && share <= 1.0)?;
        let needs_init = strength.is_some() && !has_init;
        ensure!(!needs_init, InvalidArgument, "strength: expected init, the picture to start from, found none");
        let kept_steps = f64::from(steps) * if has_init { strength.unwrap_or(DEFAULT_STRENGTH) } else { 1.0 };
        let loras = fields.optional("loras", "a list", Value::as_array)?.map_or(&[][..], Vec::as_slice);
        let request = Self {
            prompt: fields.required("prompt", "a string", Value::as_str)?.into(),
            text_tokens: fields.count("maxSequenceLength", 1..=MAX_TEXT_TOKENS)?.unwrap_or(MAX_TEXT_TOKENS),
            negative_prompt: fields.string("negativePrompt")?.unwrap_or_default().into(),
            steps,
            skipped_steps: ((f64::from(steps) - kept_steps) as u32).min(steps - 1),
            lora_scales: each("loras", loras, |lora| Ok(lora.number("scale", -100.0..=100.0)?.unwrap_or(1.0)))?,
            wants_previews: fields.is_on("preview")?,
            seed: fields.optional("seed", "an integer from 0 to 2^53 - 1", seed)?.unwrap_or(random_seed.into()),
            guidance: (guidance > 1.0 && !rules.distilled).then_some(guidance),
            width: side(&fields, "width", rules.token_side)?,
            height: side(&fields, "height", rules.token_side)?,
        };
        fields.finish().map(|()| request)
    }

    /// A side that was not asked for is that of the first picture, which is first reduced to fit.
    pub fn size(&self, reference: Option<Size>, rules: ImageRules) -> Size {
        let default = reference.map_or(Size { width: DEFAULT_SIDE, height: DEFAULT_SIDE }, |size| {
            let long = size.width.max(size.height).max(MAX_SIDE);
            size.map(|side| side * MAX_SIDE / long / rules.token_side * rules.token_side)
        });
        Size { width: self.width.unwrap_or(default.width), height: self.height.unwrap_or(default.height) }
    }
}

fn side(fields: &Fields, name: &'static str, multiple: u32) -> Result<Option<u32>> {
    let Some(value) = fields.get(name) else { return Ok(None) };
    let expected = format!("a multiple of {multiple} from {multiple} to {MAX_SIDE}");
    let asked = value.as_f64().ok_or_else(|| wrong(name, &expected, value))?;
    let tokens = asked.clamp(multiple.into(), MAX_SIDE.into()) / f64::from(multiple);
    let [below, above] = [tokens.floor(), tokens.ceil()].map(|tokens| tokens as u32 * multiple);
    if f64::from(below) == asked {
        return Ok(Some(below));
    }
    let nearest = if below == above { format!("is {below}") } else { format!("are {below} and {above}") };
    Err(wrong(name, &format!("{expected} (the nearest {nearest})"), value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const RULES: ImageRules = ImageRules { distilled: false, token_side: 16 };

    #[test]
    fn a_wrong_side_names_the_nearest() {
        let rows = [(500.0, "are 496 and 512"), (512.5, "are 512 and 528"), (-3.0, "is 16"), (2064.0, "is 2048")];
        for (width, nearest) in rows {
            let error = ImageRequest::read(&json!({"prompt": "", "width": width}), RULES, false, 0).unwrap_err();
            assert!(error.message.starts_with("width: ") && error.message.contains(nearest), "{error}");
        }
    }

    #[test]
    fn defaults_follow_the_model_and_the_first_reference() {
        let read = |rules| ImageRequest::read(&json!({"prompt": ""}), rules, false, 7).unwrap();
        let (base, distilled) = (read(RULES), read(ImageRules { distilled: true, ..RULES }));
        assert_eq!((base.steps, base.guidance, base.seed), (50, Some(4.0), 7));
        assert_eq!((distilled.steps, distilled.guidance), (4, None));
        let size = |width, height| Size { width, height };
        assert_eq!(base.size(None, RULES), size(1024, 1024));
        assert_eq!(base.size(Some(size(80, 64)), RULES), size(80, 64));
        assert_eq!(base.size(Some(size(2896, 352)), RULES), size(2048, 240));
    }
}
