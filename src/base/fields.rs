//! Reads a JSON object field by field, so that every error names its field and no field goes unread.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::error::{Error, Result};
use crate::{bail, error};

/// How much of a wrong value an error quotes.
const QUOTED_CHARACTERS: usize = 60;

/// `null` counts as absent.
pub struct Fields<'a> {
    path: String,
    object: &'a Map<String, Value>,
    read: Vec<&'static str>,
}

/// The error for a wrong value.
pub fn wrong(path: &str, expected: &str, found: &Value) -> Error {
    let mut found = if found.is_null() { "nothing".into() } else { found.to_string() };
    if let Some((cut, _)) = found.char_indices().nth(QUOTED_CHARACTERS) {
        found.replace_range(cut.., "…");
    }
    error!(InvalidArgument, "{path}: expected {expected}, found {found}")
}

/// A whole number, however JSON spells it.
pub fn integer(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    number.as_i128().or_else(|| number.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128))
}

/// Reads every object of a list, and refuses the fields that `read` leaves.
pub fn each<'a, T>(path: &str, items: &'a [Value], read: impl Fn(&mut Fields<'a>) -> Result<T>) -> Result<Vec<T>> {
    let read_one = |(index, item)| {
        let mut fields = Fields::new(&format!("{path}[{index}]"), item)?;
        let result = read(&mut fields)?;
        fields.finish().map(|()| result)
    };
    items.iter().enumerate().map(read_one).collect()
}

impl<'a> Fields<'a> {
    /// `path` is where the object is: empty for the request itself.
    pub fn new(path: &str, value: &'a Value) -> Result<Self> {
        match value.as_object() {
            Some(object) => Ok(Self { path: path.into(), object, read: Vec::new() }),
            None => Err(wrong(if path.is_empty() { "the top level" } else { path }, "an object", value)),
        }
    }

    pub fn path(&self, name: &str) -> String {
        if self.path.is_empty() { name.into() } else { format!("{}.{name}", self.path) }
    }

    pub fn get(&mut self, name: &'static str) -> Option<&'a Value> {
        self.read.push(name);
        self.object.get(name).filter(|value| !value.is_null())
    }

    /// Reads a field with `convert`, which gives `None` for anything but what is `expected`.
    pub fn optional<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.get(name).map(|value| convert(value).ok_or_else(|| wrong(&self.path(name), expected, value))).transpose()
    }

    pub fn required<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T> {
        self.optional(name, expected, convert)?.ok_or_else(|| wrong(&self.path(name), expected, &Value::Null))
    }

    pub fn object(&mut self, name: &'static str) -> Result<Self> {
        Self::new(&self.path(name), self.get(name).unwrap_or(&Value::Null))
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.optional(name, "true or false", Value::as_bool)
    }

    pub fn string(&mut self, name: &'static str) -> Result<Option<&'a str>> {
        self.optional(name, "a string", Value::as_str)
    }

    pub fn number(&mut self, name: &'static str, range: RangeInclusive<f64>) -> Result<Option<f32>> {
        let expected = format!("a number from {:?} to {:?}", range.start(), range.end());
        self.optional(name, &expected, |value| {
            value.as_f64().filter(|number| range.contains(number)).map(|number| number as f32)
        })
    }

    /// A whole number in `range`. A range that ends at `u32::MAX` has no upper bound: the value saturates.
    pub fn count(&mut self, name: &'static str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let expected = match range.end() {
            &u32::MAX => format!("an integer of at least {}", range.start()),
            end => format!("an integer from {} to {end}", range.start()),
        };
        let saturate = |value| u32::try_from(integer(value)?.min(u32::MAX.into())).ok();
        self.optional(name, &expected, |value| saturate(value).filter(|count| range.contains(count)))
    }

    /// Refuses a field that we cannot honour, unless its value is one of those that ask for nothing.
    pub fn unsupported(&mut self, name: &'static str, harmless: &[Value]) -> Result<()> {
        let Some(value) = self.get(name).filter(|value| !harmless.contains(value)) else { return Ok(()) };
        let allowed: String = harmless.iter().map(|value| format!("{value} or ")).collect();
        Err(wrong(&format!("{} is not supported", self.path(name)), &format!("{allowed}nothing"), value))
    }

    /// Refuses whatever was not read.
    pub fn finish(self) -> Result<()> {
        match self.object.iter().find(|(name, value)| !value.is_null() && !self.read.contains(&name.as_str())) {
            Some((name, _)) => bail!(InvalidArgument, "{}: unknown or unsupported field", self.path(name)),
            None => Ok(()),
        }
    }
}
