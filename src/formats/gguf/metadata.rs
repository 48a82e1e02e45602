//! The keys and values of a GGUF header.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::header::MAX_HEADER_BYTES;
use super::reader::{HeaderReader, Stop};
use crate::base::Result;
use crate::{bail, error};

pub const MAX_KEYS: u64 = 1 << 14;
pub const MAX_KEY_BYTES: u64 = 1024;
/// The largest vocabularies have about 260,000 tokens and 450,000 merges.
pub const MAX_ARRAY_LENGTH: u64 = 1 << 21;

// The format's codes for the types of values.
const U32: u32 = 4;
const I32: u32 = 5;
const F32: u32 = 6;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

#[derive(Debug, PartialEq)]
pub struct Metadata {
    scalars: Value,
    /// The type and the bytes of each array's elements, which are decoded on demand.
    arrays: BTreeMap<String, (u32, Vec<u8>)>,
}

impl Metadata {
    pub(super) fn read(reader: &mut HeaderReader, count: u64) -> Result<Self, Stop> {
        let (mut scalars, mut arrays) = (Map::new(), BTreeMap::new());
        for _ in 0..count {
            let key = String::from_utf8_lossy(reader.string(MAX_KEY_BYTES)?).into_owned();
            let value = match reader.u32()? {
                ARRAY => read_array(reader).map(|(kind, length, bytes)| {
                    arrays.insert(key.clone(), (kind, bytes.to_vec()));
                    json!([format!("{length} values")])
                }),
                kind => read_scalar(reader, kind),
            };
            if scalars.insert(key.clone(), value.map_err(|stop| stop.context(&key))?).is_some() {
                return Err(error!(InvalidModel, "the key {key} is listed twice").into());
            }
        }
        Ok(Self { scalars: scalars.into(), arrays })
    }

    /// An object of every key. An array is there only as a note of its length.
    pub fn scalars(&self) -> &Value {
        &self.scalars
    }

    /// The first `count` elements of an array of any type, or all if there are fewer. `None` if the key is no array.
    pub fn values(&self, key: &str, count: usize) -> Option<Vec<Value>> {
        let (kind, bytes) = self.arrays.get(key)?;
        let mut reader = HeaderReader::new(bytes, bytes.len() as u64);
        Some(std::iter::from_fn(|| read_scalar(&mut reader, *kind).ok()).take(count).collect())
    }

    pub fn strings(&self, key: &str) -> Result<Option<Vec<Cow<'_, str>>>> {
        let Some(bytes) = self.array(key, &[STRING], "strings")? else { return Ok(None) };
        let mut reader = HeaderReader::new(bytes, bytes.len() as u64);
        let each = std::iter::from_fn(|| reader.string(MAX_HEADER_BYTES).ok());
        Ok(Some(each.map(String::from_utf8_lossy).collect()))
    }

    pub fn floats(&self, key: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.array(key, &[F32], "32-bit floats")?.map(bytemuck::pod_collect_to_vec))
    }

    pub fn integers(&self, key: &str) -> Result<Option<Vec<i32>>> {
        Ok(self.array(key, &[I32, U32], "32-bit integers")?.map(bytemuck::pod_collect_to_vec))
    }

    fn array(&self, key: &str, kinds: &[u32], elements: &str) -> Result<Option<&[u8]>> {
        match (self.arrays.get(key), self.scalars.get(key)) {
            (Some((kind, bytes)), _) if kinds.contains(kind) => Ok(Some(bytes)),
            (_, None) => Ok(None),
            _ => bail!(InvalidModel, "expected {key} to be an array of {elements}, found another type"),
        }
    }

    #[cfg(all(test, not(target_arch = "wasm32")))]
    pub fn set(&mut self, key: &str, value: Value) {
        self.scalars[key] = value;
    }
}

fn read_scalar(reader: &mut HeaderReader, kind: u32) -> Result<Value, Stop> {
    // JSON's null, which stands for these, would read as an absent key.
    let float = |value: f64| if value.is_finite() { value.into() } else { Value::from(value.to_string()) };
    Ok(match kind {
        0 => u8::from_le_bytes(reader.fixed()?).into(),
        1 => i8::from_le_bytes(reader.fixed()?).into(),
        2 => u16::from_le_bytes(reader.fixed()?).into(),
        3 => i16::from_le_bytes(reader.fixed()?).into(),
        U32 => reader.u32()?.into(),
        I32 => i32::from_le_bytes(reader.fixed()?).into(),
        F32 => float(f32::from_le_bytes(reader.fixed()?).into()),
        7 => (reader.fixed()? != [0]).into(),
        STRING => String::from_utf8_lossy(reader.string(MAX_HEADER_BYTES)?).into(),
        10 => u64::from_le_bytes(reader.fixed()?).into(),
        11 => i64::from_le_bytes(reader.fixed()?).into(),
        12 => float(f64::from_le_bytes(reader.fixed()?)),
        _ => return Err(unknown_type(kind)),
    })
}

/// The elements' type, their number and their bytes.
fn read_array<'a>(reader: &mut HeaderReader<'a>) -> Result<(u32, u64, &'a [u8]), Stop> {
    let (kind, length) = (reader.u32()?, reader.count("elements", MAX_ARRAY_LENGTH)?);
    let start = reader.position();
    match kind {
        0 | 1 | 7 => _ = reader.take(length)?,
        2 | 3 => _ = reader.take(2 * length)?,
        U32 | I32 | F32 => _ = reader.take(4 * length)?,
        10..=12 => _ = reader.take(8 * length)?,
        STRING => (0..length).try_for_each(|_| reader.string(MAX_HEADER_BYTES).map(drop))?,
        ARRAY => return Err(error!(InvalidModel, "expected an array of plain values, found nested arrays").into()),
        _ => return Err(unknown_type(kind)),
    }
    Ok((kind, length, reader.since(start)))
}

fn unknown_type(kind: u32) -> Stop {
    error!(InvalidModel, "expected a type of value from 0 to 12, found {kind}").into()
}
