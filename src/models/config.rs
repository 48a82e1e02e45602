//! Typed reading of a model's JSON config, with errors that name the field.

use serde_json::Value;

use crate::base::{Error, Result};
use crate::ops::{Activation, HeadShape};
use crate::{bail, ensure, error};

/// No dimension of a model is larger, so a product of two that a tensor's header confirms fits 32 bits.
const MAX_SIZE: u64 = 1 << 24;
const MAX_LAYERS: u32 = 1024;
const MAX_HEADS: u32 = 1024;
const MAX_HEAD_DIM: u32 = 1024;
const EPSILON: &str = "a number from 0 to 1";

/// A JSON object of a checkpoint. A field that is `null` counts as absent.
#[derive(Clone, Copy)]
pub struct Config<'a> {
    file: &'a str,
    json: &'a Value,
}

impl<'a> Config<'a> {
    pub fn new(file: &'a str, json: &'a Value) -> Self {
        Self { file, json }
    }

    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.json.get(key).filter(|value| !value.is_null())
    }

    /// This object, with `defaults` for the fields that it leaves out. A field that is `null` stays so, as in Python.
    pub fn with_defaults(&self, mut defaults: Value) -> Value {
        if let (Some(merged), Some(own)) = (defaults.as_object_mut(), self.json.as_object()) {
            merged.extend(own.clone());
        }
        defaults
    }

    /// Another object of the same file.
    pub fn beside<'b>(&self, json: &'b Value) -> Config<'b>
    where
        'a: 'b,
    {
        Config { file: self.file, json }
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        self.read(key, "an object", |json| json.is_object().then_some(Self { json, ..*self }))
    }

    pub fn size(&self, key: &str) -> Result<u32> {
        self.optional_size(key)?.ok_or_else(|| self.invalid(key, "a positive integer"))
    }

    /// A size that Holdfast supports up to `most`.
    pub fn size_to(&self, key: &str, most: u32) -> Result<u32> {
        let size = self.size(key)?;
        if size <= most { Ok(size) } else { Err(self.unsupported(key, &format!("at most {most}"))) }
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<u32>> {
        self.read(key, "an integer from 1 to 2^24", as_size)
    }

    pub fn sizes(&self, key: &str) -> Result<Option<Vec<u32>>> {
        self.read(key, "a list of integers from 1 to 2^24", |value| value.as_array()?.iter().map(as_size).collect())
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, "a number that is not negative", |value| value.as_f64().filter(|number| *number >= 0.0))
    }

    /// A number that can be divided by, also in f32.
    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        self.read(key, "a positive number", positive)
    }

    pub fn required_positive(&self, key: &str) -> Result<f64> {
        self.positive(key)?.ok_or_else(|| self.invalid(key, "a positive number"))
    }

    /// A list of at least `len` items, of which the first `len` go through `convert`.
    pub fn list<T>(
        &self,
        key: &str,
        len: u32,
        items: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let convert = |list: &'a Value| list.as_array()?.get(..len as usize)?.iter().map(&convert).collect();
        self.read(key, &format!("a list of {len} {items}"), convert)
    }

    /// Refuses each of these options unless it is off.
    pub fn refuse(&self, keys: &[&str]) -> Result<()> {
        let is_off = |value: &Value| *value == false || value.as_object().is_some_and(|object| object.is_empty());
        match keys.iter().find(|key| !self.get(key).is_none_or(is_off)) {
            Some(key) => Err(self.unsupported(key, "absent or off")),
            None => Ok(()),
        }
    }

    /// Refuses any other value than `supported`.
    pub fn expect_text(&self, key: &str, supported: &str) -> Result<()> {
        match self.text(key)? {
            Some(found) if found != supported => Err(self.unsupported(key, supported)),
            _ => Ok(()),
        }
    }

    pub fn layers(&self, key: &str) -> Result<u32> {
        self.size_to(key, MAX_LAYERS)
    }

    /// Checks that the kernels can run these heads.
    pub fn heads(&self, shape: HeadShape) -> Result<HeadShape> {
        let HeadShape { heads, kv_heads, head_dim } = shape;
        if !heads.is_multiple_of(kv_heads) {
            return Err(self.invalid("num_key_value_heads", &format!("a divisor of the {heads} attention heads")));
        }
        ensure!(
            (2..=MAX_HEAD_DIM).contains(&head_dim) && head_dim.is_multiple_of(2) && heads <= MAX_HEADS,
            UnsupportedModel,
            "{}: expected at most {MAX_HEADS} heads with an even head_dim of at most {MAX_HEAD_DIM}, found {heads} \
             with {head_dim}",
            self.file
        );
        Ok(shape)
    }

    /// Heads that divide `hidden_size` among them, each with keys and values of its own.
    pub fn plain_heads(&self, key: &str, hidden_size: u32) -> Result<HeadShape> {
        let heads = self.size(key)?;
        if !hidden_size.is_multiple_of(heads) {
            return Err(self.invalid(key, &format!("a divisor of the hidden size {hidden_size}")));
        }
        self.heads(HeadShape { heads, kv_heads: heads, head_dim: hidden_size / heads })
    }

    pub fn epsilon(&self, key: &str) -> Result<f32> {
        let eps = self.read(key, EPSILON, |value| value.as_f64().filter(|eps| (0.0..=1.0).contains(eps)))?;
        Ok(eps.ok_or_else(|| self.invalid(key, EPSILON))? as f32)
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", Value::as_bool)
    }

    pub fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.flag(key)? == Some(true))
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>> {
        self.read(key, "a string", Value::as_str)
    }

    /// An activation by its name in transformers.
    pub fn activation(&self, key: &str) -> Result<Activation> {
        Ok(match self.text(key)? {
            None => return Err(self.invalid(key, "the name of an activation")),
            Some("silu" | "swish") => Activation::Silu,
            Some("gelu") => Activation::Gelu,
            Some("gelu_new" | "gelu_fast" | "gelu_pytorch_tanh") => Activation::GeluTanh,
            Some("relu") => Activation::Relu,
            Some(_) => bail!(UnsupportedModel, "{}", self.describe(key, "silu, gelu, gelu_new or relu")),
        })
    }

    /// The field through `convert`, which gives `None` for a value that is not `expected`.
    pub fn read<T>(&self, key: &str, expected: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        self.get(key).map(|value| convert(value).ok_or_else(|| self.invalid(key, expected))).transpose()
    }

    pub fn invalid(&self, key: &str, expected: &str) -> Error {
        error!(InvalidModel, "{}", self.describe(key, expected))
    }

    /// For a value that is valid, but would need what Holdfast lacks.
    pub fn unsupported(&self, key: &str, expected: &str) -> Error {
        error!(UnsupportedModel, "{}", self.describe(key, expected))
    }

    fn describe(&self, key: &str, expected: &str) -> String {
        let found = self.get(key).map_or("none".into(), |value| value.to_string().chars().take(80).collect::<String>());
        format!("{}: expected {key} to be {expected}, found {found}", self.file)
    }
}

pub fn positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| (1e-12..=1e18).contains(number))
}

fn as_size(value: &Value) -> Option<u32> {
    value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size)).map(|size| size as u32)
}
