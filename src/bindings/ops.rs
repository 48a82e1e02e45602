//! `runtime.ops`. Each method takes tickets, and returns that of its result.

use wasm_bindgen::prelude::*;

use super::argument::{given, integer, mismatch};
use super::runtime::RuntimeHandle;
use crate::base::Result;
use crate::base::js_host::property;
use crate::eager::{AttentionOptions, Ops, RopeOptions};
use crate::ops::{Activation, Pairing, Pairwise};
use crate::runtime::Tensor;

#[wasm_bindgen]
impl RuntimeHandle {
    pub fn linear(&self, x: f64, weight: f64, bias: Option<f64>) -> Result<f64> {
        let (x, weight, bias) = (self.tensor(x)?, self.tensor(weight)?, self.optional_tensor(bias)?);
        self.produce(|runtime| Ops(runtime).linear(&x, &weight, bias.as_ref()))
    }

    pub fn embedding(&self, table: f64, ids: f64) -> Result<f64> {
        let (table, ids) = (self.tensor(table)?, self.tensor(ids)?);
        self.produce(|runtime| Ops(runtime).embedding(&table, &ids))
    }

    pub fn norm(&self, x: f64, weight: f64, bias: Option<f64>, eps: &JsValue, centred: bool) -> Result<f64> {
        let (x, weight, bias) = (self.tensor(x)?, self.tensor(weight)?, self.optional_tensor(bias)?);
        let eps = number("eps", "a number from 0", eps, |eps| eps >= 0.0)? as f32;
        self.produce(|runtime| Ops(runtime).norm(&x, &weight, bias.as_ref(), eps, centred))
    }

    pub fn softmax(&self, x: f64) -> Result<f64> {
        let x = self.tensor(x)?;
        self.produce(|runtime| Ops(runtime).softmax(&x))
    }

    /// `op` is `silu`, `relu` or `gelu`, which alone has options.
    pub fn activate(&self, op: &str, x: f64, options: &JsValue) -> Result<f64> {
        let form = given(options, "approximate").unwrap_or("none".into());
        let activation = match (op, form.as_string().as_deref()) {
            ("silu", _) => Activation::Silu,
            ("relu", _) => Activation::Relu,
            (_, Some("none")) => Activation::Gelu,
            (_, Some("tanh")) => Activation::GeluTanh,
            _ => return Err(mismatch("gelu: approximate", "'none' or 'tanh'", &form)),
        };
        let x = self.tensor(x)?;
        self.produce(|runtime| Ops(runtime).activate(op, &x, activation))
    }

    pub fn pairwise(&self, x: f64, y: f64, multiply: bool) -> Result<f64> {
        let (x, y) = (self.tensor(x)?, self.tensor(y)?);
        let op = if multiply { Pairwise::Multiply } else { Pairwise::Add };
        self.produce(|runtime| Ops(runtime).pairwise(op, &x, &y))
    }

    pub fn rope(&self, x: f64, options: &JsValue) -> Result<f64> {
        let count = |key| given(options, key).map(|value| integer(&format!("rope: {key}"), "a count", &value));
        let theta = given(options, "theta").map(|theta| number("rope: theta", "a number above 0", &theta, |n| n > 0.0));
        let rope = RopeOptions {
            position: count("position").unwrap_or(Ok(0))?,
            theta: theta.unwrap_or(Ok(10_000.0))?,
            pairing: if property(options, "interleaved").is_truthy() { Pairing::Neighbours } else { Pairing::Halves },
            rotary_dim: count("rotaryDim").transpose()?,
        };
        let x = self.tensor(x)?;
        self.produce(|runtime| Ops(runtime).rope(&x, &rope))
    }

    pub fn attention(&self, q: f64, k: f64, v: f64, options: &JsValue) -> Result<f64> {
        let is_count = |number: f64| number >= 1.0 && number.fract() == 0.0;
        let window =
            given(options, "window").map(|size| number("attention: window", "a count from 1", &size, is_count));
        let scale =
            given(options, "scale").map(|scale| number("attention: scale", "a finite number", &scale, |_| true));
        let attend = AttentionOptions {
            causal: property(options, "causal").is_truthy(),
            window: window.transpose()?.map(|size| size as u32),
            scale: scale.transpose()?.map(|scale| scale as f32),
        };
        let (q, k, v) = (self.tensor(q)?, self.tensor(k)?, self.tensor(v)?);
        self.produce(|runtime| Ops(runtime).attention(&q, &k, &v, &attend))
    }
}

impl RuntimeHandle {
    fn optional_tensor(&self, tensor: Option<f64>) -> Result<Option<Tensor>> {
        tensor.map(|tensor| self.tensor(tensor)).transpose()
    }
}

fn number(name: &str, expected: &str, value: &JsValue, valid: impl Fn(f64) -> bool) -> Result<f64> {
    value.as_f64().filter(|&number| number.is_finite() && valid(number)).ok_or_else(|| mismatch(name, expected, value))
}
