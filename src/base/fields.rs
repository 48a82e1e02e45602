//! The one reader of objects from outside: requests and model files in JSON, and options from JavaScript.
//!
//! It reads field by field, so that every error names its field, what was expected and what was found. A field that is
//! `null` or `undefined` counts as absent.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use js_sys::Reflect;
use serde_json::Value;
use wasm_bindgen::JsValue;

use super::error::{Error, Result, alternatives};
use super::js_host::{MAX_NAME_UNITS, property, start_of_string, string_within, warn};
use crate::{bail, error};

/// How much of a wrong value an error quotes.
const QUOTED_CHARACTERS: usize = 80;
/// The most options that are looked at for a warning, and the most warnings.
const MAX_OPTIONS: usize = 64;

/// A value whose fields can be read.
pub trait Data: Clone {
    /// The field `key`, unless it is absent.
    fn field(&self, key: &str) -> Option<Self>;
    fn number(&self) -> Option<f64>;
    fn flag(&self) -> Option<bool>;
    /// The value as an error shows it.
    fn show(&self) -> String;
}

impl Data for &Value {
    fn field(&self, key: &str) -> Option<Self> {
        self.get(key).filter(|value| !value.is_null())
    }

    fn number(&self) -> Option<f64> {
        self.as_f64()
    }

    fn flag(&self) -> Option<bool> {
        self.as_bool()
    }

    fn show(&self) -> String {
        if self.is_null() { "nothing".into() } else { self.to_string() }
    }
}

impl Data for JsValue {
    fn field(&self, key: &str) -> Option<Self> {
        Some(property(self, key)).filter(|value| !value.is_null_or_undefined())
    }

    fn number(&self) -> Option<f64> {
        self.as_f64()
    }

    fn flag(&self) -> Option<bool> {
        self.as_bool()
    }

    /// Of an object only the type: showing it would run the app's code, and it may hold an access token.
    fn show(&self) -> String {
        match (self.as_f64(), start_of_string(self, QUOTED_CHARACTERS)) {
            (Some(number), _) => number.to_string(),
            (_, Some(text)) => format!("{text:?}"),
            _ if self.is_null() => "null".into(),
            _ => format!("a value of type {}", self.js_typeof().as_string().unwrap_or_default()),
        }
    }
}

/// Whose mistake a wrong field is, which decides the error's code and form.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    Caller,
    ModelFile,
}

#[derive(Clone)]
pub struct FieldReader<D> {
    author: Author,
    /// The name of the file, or where the object is within an argument.
    path: String,
    pub(super) object: D,
    /// The keys that have been looked up in an argument.
    asked: RefCell<Vec<String>>,
}

/// A JSON object: a request, a part of one, or a model's file.
pub type Fields<'a> = FieldReader<&'a Value>;
/// The options of a call from JavaScript.
pub type Options = FieldReader<JsValue>;

impl<D: Data> FieldReader<D> {
    pub fn get(&self, key: &str) -> Option<D> {
        if self.author == Author::Caller {
            self.asked.borrow_mut().push(key.into());
        }
        self.object.field(key)
    }

    /// Reads a field with `convert`, which gives `None` for anything but what is `expected`.
    pub fn optional<T>(&self, key: &str, expected: &str, convert: impl FnOnce(D) -> Option<T>) -> Result<Option<T>> {
        self.get(key).map(|value| convert(value).ok_or_else(|| self.invalid(key, expected))).transpose()
    }

    pub fn required<T>(&self, key: &str, expected: &str, convert: impl FnOnce(D) -> Option<T>) -> Result<T> {
        self.optional(key, expected, convert)?.ok_or_else(|| self.invalid(key, expected))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.optional(key, "true or false", |value| value.flag())
    }

    pub fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.flag(key)? == Some(true))
    }

    /// A number for which `valid` holds.
    pub fn number_where(&self, key: &str, expected: &str, valid: impl Fn(f64) -> bool) -> Result<Option<f64>> {
        self.optional(key, expected, |value| value.number().filter(|&number| valid(number)))
    }

    pub fn number(&self, key: &str, range: RangeInclusive<f64>) -> Result<Option<f32>> {
        let expected = format!("a number from {:?} to {:?}", range.start(), range.end());
        Ok(self.number_where(key, &expected, |number| range.contains(&number))?.map(|number| number as f32))
    }

    /// A whole number in `range`. A range that ends at `u32::MAX` has no upper bound: the value saturates.
    pub fn count(&self, key: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let expected = match range.end() {
            &u32::MAX => format!("an integer of at least {}", range.start()),
            end => format!("an integer from {} to {end}", range.start()),
        };
        let valid = |number: f64| number.fract() == 0.0 && number >= 0.0 && range.contains(&(number as u32));
        Ok(self.number_where(key, &expected, valid)?.map(|number| number as u32))
    }

    /// The error for a field that is not what was `expected`.
    pub fn invalid(&self, key: &str, expected: &str) -> Error {
        let found = self.object.field(key).map(|value| quote(&value));
        match self.author {
            Author::Caller => mismatch(&self.path(key), expected, found.as_deref().unwrap_or("nothing")),
            Author::ModelFile => {
                let found = found.as_deref().unwrap_or("none");
                error!(InvalidModel, "{}: expected {key} to be {expected}, found {found}", self.path)
            }
        }
    }

    /// How errors name a field of an argument.
    pub fn path(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }

    fn by(author: Author, path: &str, object: D) -> Self {
        Self { author, path: path.into(), object, asked: RefCell::default() }
    }
}

impl<'a> Fields<'a> {
    /// An object that the caller passed. `path` is where it is: empty for the request itself.
    pub fn of_argument(path: &str, value: &'a Value) -> Result<Self> {
        match value.is_object() {
            true => Ok(Self::by(Author::Caller, path, value)),
            false => Err(wrong(if path.is_empty() { "the top level" } else { path }, "an object", value)),
        }
    }

    /// An object in a checkpoint's file.
    pub fn of_file(name: &str, value: &'a Value) -> Self {
        Self::by(Author::ModelFile, name, value)
    }

    /// The name that was given to [`of_file`](Self::of_file).
    pub fn file(&self) -> &str {
        &self.path
    }

    pub fn string(&self, key: &str) -> Result<Option<&'a str>> {
        self.optional(key, "a string", Value::as_str)
    }

    /// An object within an argument.
    pub fn object(&self, key: &str) -> Result<Self> {
        Self::of_argument(&self.path(key), self.get(key).unwrap_or(&Value::Null))
    }

    /// Refuses a field of an argument that we cannot honour, unless its value is one of those that ask for nothing.
    pub fn refuse_unless(&self, key: &str, harmless: &[Value]) -> Result<()> {
        let Some(value) = self.get(key).filter(|value| !harmless.contains(value)) else { return Ok(()) };
        let allowed: String = harmless.iter().map(|value| format!("{value} or ")).collect();
        Err(wrong(&format!("{} is not supported", self.path(key)), &format!("{allowed}nothing"), value))
    }

    /// Refuses whatever field of an argument was not read.
    pub fn finish(self) -> Result<()> {
        let (asked, mut fields) = (self.asked.borrow(), self.object.as_object().into_iter().flatten());
        match fields.find(|(key, value)| !value.is_null() && !asked.contains(key)) {
            Some((key, _)) => bail!(InvalidArgument, "{}: unknown or unsupported field", self.path(key)),
            None => Ok(()),
        }
    }
}

impl Options {
    /// Anything but an object has no fields.
    pub fn of(options: &JsValue) -> Self {
        Self::by(Author::Caller, "", options.clone())
    }

    pub fn string(&self, key: &str) -> Result<Option<String>> {
        self.optional(key, "a string", |value| string_within(&value, MAX_NAME_UNITS))
    }

    /// Warns of each option that was not read and is not among `also_known`. Releases have accepted any, so it is no
    /// error. `call` names the function.
    pub fn warn_of_unknown(&self, call: &str, also_known: &[&str]) {
        let asked = self.asked.borrow();
        let known: Vec<&str> = asked.iter().map(String::as_str).chain(also_known.iter().copied()).collect();
        let names = Reflect::own_keys(&self.object).unwrap_or_default();
        let is_set = |key: &JsValue| Reflect::get(&self.object, key).is_ok_and(|value| !value.is_null_or_undefined());
        warn_of_unknown(call, names.iter().take(MAX_OPTIONS).filter(is_set), &known);
    }

    /// The value that goes with the name which the option holds.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
        let expected = alternatives(names.iter().map(String::as_str));
        self.optional(key, &expected, |value| Some(choices.iter().find(|(name, _)| value == *name)?.1))
    }
}

/// Warns once of each of `names` that is not `known`.
pub fn warn_of_unknown(call: &str, names: impl Iterator<Item = JsValue>, known: &[&str]) {
    thread_local!(static WARNED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });
    for name in names
        .filter_map(|name| start_of_string(&name, QUOTED_CHARACTERS))
        .filter(|name| !known.contains(&name.as_str()))
    {
        let nearest = known.iter().min_by_key(|known| strsim::levenshtein(known, &name)).unwrap_or(&"none");
        let message = format!("Holdfast: {call} ignores the unknown option `{name}`. The nearest one is `{nearest}`");
        if WARNED.with_borrow(|warned| warned.len() < MAX_OPTIONS && !warned.contains(&message)) {
            warn(&message);
            WARNED.with_borrow_mut(|warned| warned.push(message));
        }
    }
}

/// The error for a wrong value at `path` of an argument.
pub fn wrong(path: &str, expected: &str, found: impl Data) -> Error {
    mismatch(path, expected, &quote(&found))
}

fn mismatch(path: &str, expected: &str, found: &str) -> Error {
    error!(InvalidArgument, "{path}: expected {expected}, found {found}")
}

fn quote(value: &impl Data) -> String {
    let mut shown = value.show();
    if let Some((cut, _)) = shown.char_indices().nth(QUOTED_CHARACTERS) {
        shown.replace_range(cut.., "…");
    }
    shown
}

/// A whole number, however JSON spells it.
pub fn integer(value: &Value) -> Option<i128> {
    let number = value.as_number()?;
    number.as_i128().or_else(|| number.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i128))
}

/// Reads every object of a list, and refuses the fields that `read` leaves.
pub fn each<'a, T>(path: &str, items: &'a [Value], read: impl Fn(&Fields<'a>) -> Result<T>) -> Result<Vec<T>> {
    let read_one = |(index, item)| {
        let fields = Fields::of_argument(&format!("{path}[{index}]"), item)?;
        let result = read(&fields)?;
        fields.finish().map(|()| result)
    };
    items.iter().enumerate().map(read_one).collect()
}
