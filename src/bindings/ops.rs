//! `runtime.ops`. Each method takes tickets, and returns that of its result.

use wasm_bindgen::prelude::*;

use super::argument::as_integer;
use super::runtime::RuntimeHandle;
use crate::base::Result;
use crate::base::fields::{Options, wrong};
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
        let valid = eps.as_f64().filter(|eps| eps.is_finite() && *eps >= 0.0);
        let eps = valid.ok_or_else(|| wrong("eps", "a number from 0", eps.clone()))? as f32;
        self.produce(|runtime| Ops(runtime).norm(&x, &weight, bias.as_ref(), eps, centred))
    }

    pub fn softmax(&self, x: f64) -> Result<f64> {
        let x = self.tensor(x)?;
        self.produce(|runtime| Ops(runtime).softmax(&x))
    }

    /// `op` is `silu`, `relu` or `gelu`, which alone has options.
    pub fn activate(&self, op: &str, x: f64, options: &JsValue) -> Result<f64> {
        let forms = [("none", Activation::Gelu), ("tanh", Activation::GeluTanh)];
        let activation = match op {
            "silu" => Activation::Silu,
            "relu" => Activation::Relu,
            _ => {
                read_options(op, options, |options| options.choice("approximate", &forms))?.unwrap_or(Activation::Gelu)
            }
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
        let rope = read_options("rope", options, |options| {
            let count = |key| options.optional(key, "a count", |value| as_integer(&value));
            let theta = options.number_where("theta", "a number above 0", |theta| theta.is_finite() && theta > 0.0)?;
            Ok(RopeOptions {
                position: count("position")?.unwrap_or(0),
                theta: theta.unwrap_or(10_000.0),
                pairing: if is_truthy(options, "interleaved") { Pairing::Neighbours } else { Pairing::Halves },
                rotary_dim: count("rotaryDim")?,
            })
        })?;
        let x = self.tensor(x)?;
        self.produce(|runtime| Ops(runtime).rope(&x, &rope))
    }

    pub fn attention(&self, q: f64, k: f64, v: f64, options: &JsValue) -> Result<f64> {
        let attend = read_options("attention", options, |options| {
            Ok(AttentionOptions {
                causal: is_truthy(options, "causal"),
                window: options.count("window", 1..=u32::MAX)?,
                scale: options.number_where("scale", "a finite number", f64::is_finite)?.map(|scale| scale as f32),
            })
        })?;
        let (q, k, v) = (self.tensor(q)?, self.tensor(k)?, self.tensor(v)?);
        self.produce(|runtime| Ops(runtime).attention(&q, &k, &v, &attend))
    }
}

impl RuntimeHandle {
    fn optional_tensor(&self, tensor: Option<f64>) -> Result<Option<Tensor>> {
        tensor.map(|tensor| self.tensor(tensor)).transpose()
    }
}

fn read_options<T>(op: &str, options: &JsValue, read: impl FnOnce(&Options) -> Result<T>) -> Result<T> {
    let options = Options::of(options);
    read(&options).inspect(|_| options.warn_of_unknown(op, &[])).map_err(|error| error.context(op))
}

fn is_truthy(options: &Options, key: &str) -> bool {
    options.get(key).is_some_and(|value| value.is_truthy())
}
