//! The kinds of field that a model's config files have.

use serde_json::Value;

use super::error::{Code, Error, Result};
use super::fields::Fields;

/// No dimension of a model is larger, so a product of two that a tensor's header confirms fits 32 bits.
const MAX_SIZE: u64 = 1 << 24;

impl<'a> Fields<'a> {
    /// This object, with `defaults` for the fields that it leaves out. A field that is `null` stays so, as in Python.
    pub fn with_defaults(&self, mut defaults: Value) -> Value {
        if let (Some(merged), Some(own)) = (defaults.as_object_mut(), self.object.as_object()) {
            merged.extend(own.clone());
        }
        defaults
    }

    /// Another object of the same file.
    pub fn beside<'b>(&self, json: &'b Value) -> Fields<'b> {
        Fields::of_file(self.file(), json)
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        self.optional(key, "an object", |json| json.is_object().then(|| self.beside(json)))
    }

    /// For a section whose fields all have defaults.
    pub fn section_or_empty(&self, key: &str) -> Result<Self> {
        Ok(self.section(key)?.unwrap_or_else(|| self.beside(&Value::Null)))
    }

    pub fn size(&self, key: &str) -> Result<u32> {
        self.optional_size(key)?.ok_or_else(|| self.invalid(key, "a positive integer"))
    }

    /// A size that Holdfast supports up to `max`.
    pub fn size_to(&self, key: &str, max: u32) -> Result<u32> {
        let size = self.size(key)?;
        if size <= max { Ok(size) } else { Err(self.unsupported(key, &format!("at most {max}"))) }
    }

    pub fn optional_size(&self, key: &str) -> Result<Option<u32>> {
        self.optional(key, "an integer from 1 to 2^24", as_size)
    }

    pub fn sizes(&self, key: &str) -> Result<Option<Vec<u32>>> {
        self.optional(key, "a list of integers from 1 to 2^24", |value| value.as_array()?.iter().map(as_size).collect())
    }

    pub fn non_negative(&self, key: &str) -> Result<Option<f64>> {
        self.number_where(key, "a number that is not negative", |number| number >= 0.0)
    }

    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        self.optional(key, "a positive number", as_positive)
    }

    pub fn required_positive(&self, key: &str) -> Result<f64> {
        self.required(key, "a positive number", as_positive)
    }

    /// A list of at least `len` items, of which the first `len` go through `convert`.
    pub fn list<T>(
        &self,
        key: &str,
        len: u32,
        items: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let convert = |list: &'a Value| list.as_array()?.get(..len as usize)?.iter().map(convert).collect();
        self.optional(key, &format!("a list of {len} {items}"), convert)
    }

    /// Refuses each of these settings unless it is off.
    pub fn refuse(&self, keys: &[&str]) -> Result<()> {
        let is_off = |value: &Value| *value == false || value.as_object().is_some_and(|object| object.is_empty());
        match keys.iter().find(|key| !self.get(key).is_none_or(is_off)) {
            Some(key) => Err(self.unsupported(key, "absent or off")),
            None => Ok(()),
        }
    }

    /// Refuses any other value than `supported`.
    pub fn expect_string(&self, key: &str, supported: &str) -> Result<()> {
        match self.string(key)? {
            Some(found) if found != supported => Err(self.unsupported(key, supported)),
            _ => Ok(()),
        }
    }

    /// The error for a value that is valid, but would need what Holdfast lacks.
    pub fn unsupported(&self, key: &str, expected: &str) -> Error {
        self.invalid(key, expected).with_code(Code::UnsupportedModel)
    }
}

/// A number that can be divided by, also in f32.
pub fn as_positive(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| (1e-12..=1e18).contains(number))
}

pub fn as_size(value: &Value) -> Option<u32> {
    value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size)).map(|size| size as u32)
}
