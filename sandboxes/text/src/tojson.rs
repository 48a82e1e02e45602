//! The `tojson` filter of transformers, which is Python's `json.dumps`. Jinja's own sorts keys and escapes HTML.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use super::MAX_TEXT_BYTES;

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

struct JsonWriter {
    text: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<usize>,
    comma: String,
    colon: String,
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("tojson: {}", message.into()))
}

pub fn tojson(value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|width| width.min(MAX_INDENT));
    let (comma, colon) = match options.get::<Option<Value>>("separators")?.filter(|pair| !pair.is_none()) {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let ensure_ascii =
        options.get::<Option<Value>>("ensure_ascii")?.or(ensure_ascii).is_some_and(|flag| flag.is_true());
    let sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    options.assert_all_used()?;
    let mut writer = JsonWriter { text: String::new(), ensure_ascii, sort_keys, indent, comma, colon };
    writer.value(value, 0)?;
    Ok(writer.text)
}

impl JsonWriter {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > MAX_DEPTH || self.text.len() > MAX_TEXT_BYTES {
            return Err(failure(format!("expected at most {MAX_DEPTH} levels and {MAX_TEXT_BYTES} bytes")));
        }
        match value.kind() {
            ValueKind::None => self.text += "null",
            ValueKind::Bool => self.text += if value.is_true() { "true" } else { "false" },
            ValueKind::Number if value.is_integer() => self.text += &value.to_string(),
            ValueKind::Number => self.text += &python_float(f64::try_from(value.clone())?),
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable => {
                self.container(['[', ']'], value.try_iter()?, depth, |writer, item| writer.value(&item, depth + 1))?;
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.container(['{', '}'], keys.into_iter(), depth, |writer, key| {
                    writer.string(&key.to_string());
                    writer.text += &writer.colon;
                    writer.value(&value.get_item(&key)?, depth + 1)
                })?;
            }
            other => return Err(failure(format!("expected JSON data, found {other}"))),
        }
        Ok(())
    }

    fn container(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.text.push(open);
        let mut empty = true;
        for item in items {
            if !std::mem::take(&mut empty) {
                self.text += &self.comma;
            }
            self.new_line(depth + 1);
            write(self, item)?;
        }
        if !empty {
            self.new_line(depth);
        }
        self.text.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(width) = self.indent {
            self.text.push('\n');
            self.text += &" ".repeat(width * depth);
        }
    }

    fn string(&mut self, string: &str) {
        for letter in serde_json::Value::from(string).to_string().chars() {
            if letter <= '~' || !self.ensure_ascii {
                self.text.push(letter);
            } else {
                self.text.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
        }
    }
}

/// Rust's `{:?}` turns to an exponent at the same sizes as Python, which gives it a sign and two digits.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text.replace("inf", "Infinity"),
    }
}
