//! Parses the header of one GGUF file.

use std::collections::BTreeMap;

use super::metadata::{MAX_KEYS, Metadata};
use super::reader::{HeaderReader, Stop};
use crate::base::{Result, alternatives, json};
use crate::formats::BlockType;
use crate::formats::safetensors::{MAX_TENSORS, check_layout};
use crate::formats::tensor_info::{StoredType, TensorInfo};
use crate::tensor::DType;
use crate::{bail, ensure, error};

/// The largest tokenizers make headers of about 16 MB.
pub const MAX_HEADER_BYTES: u64 = 64 << 20;
const MAX_NAME_BYTES: u64 = 256;
const MAX_RANK: u32 = 4;
const DEFAULT_ALIGNMENT: u64 = 32;

/// The name of each tensor type, by its code. Codes that are no longer in use have a dash.
const TYPE_NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
    IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 - - - MXFP4 NVFP4 Q1_0 \
    Q2_0";

#[derive(Debug, PartialEq)]
pub struct Header {
    pub metadata: Metadata,
    pub tensors: BTreeMap<String, TensorInfo>,
}

#[derive(Debug, PartialEq)]
pub enum ParsedHeader {
    Whole(Header),
    /// The header has at least this many bytes: more than were given, and within the file and [`MAX_HEADER_BYTES`].
    Needs(u64),
}

/// Parses what it can from the `start` of a file of `size` bytes.
pub fn parse_header(file: &str, start: &[u8], size: u64) -> Result<ParsedHeader> {
    let is_gguf = start.iter().zip(b"GGUF").all(|(found, expected)| found == expected) && size >= 4;
    ensure!(is_gguf, InvalidModel, "{file}: expected a GGUF file, found {}", json::preview(start));
    match read(&mut HeaderReader::new(start, size)) {
        Ok(header) => check_layout(file, &header.tensors, size).map(|()| ParsedHeader::Whole(header)),
        Err(Stop::Needs(bytes)) => Ok(ParsedHeader::Needs(bytes)),
        Err(Stop::Invalid(error)) => Err(error.context(file)),
    }
}

fn read(reader: &mut HeaderReader) -> Result<Header, Stop> {
    reader.take(4)?;
    check_version(reader.u32()?)?;
    let (tensor_count, key_count) = (reader.count("tensors", MAX_TENSORS as u64)?, reader.count("keys", MAX_KEYS)?);
    let metadata = Metadata::read(reader, key_count)?;
    let mut entries = Vec::new();
    for _ in 0..tensor_count {
        let name = String::from_utf8_lossy(reader.string(MAX_NAME_BYTES)?).into_owned();
        entries.push((GgufTensor::read(reader).map_err(|stop| stop.context(format_args!("tensor {name}")))?, name));
    }
    let alignment = alignment(&metadata)?;
    let data_start = (reader.position() as u64).next_multiple_of(alignment);
    let mut tensors = BTreeMap::new();
    for (entry, name) in entries {
        let info = entry.check(data_start, alignment).map_err(|error| error.context(format_args!("tensor {name}")))?;
        if tensors.insert(name.clone(), info).is_some() {
            return Err(error!(InvalidModel, "tensor {name} is listed twice").into());
        }
    }
    Ok(Header { metadata, tensors })
}

fn check_version(version: u32) -> Result<()> {
    let is_known = |version| matches!(version, 2 | 3);
    ensure!(!is_known(version.swap_bytes()), UnsupportedModel, "expected a little-endian file, found a big-endian one");
    ensure!(is_known(version), UnsupportedModel, "expected GGUF version 2 or 3, found {version}");
    Ok(())
}

fn alignment(metadata: &Metadata) -> Result<u64> {
    let Some(stated) = metadata.scalars().get("general.alignment") else { return Ok(DEFAULT_ALIGNMENT) };
    let alignment = stated.as_u64().filter(|bytes| bytes.is_power_of_two() && *bytes <= u32::MAX.into());
    alignment.ok_or_else(|| error!(InvalidModel, "expected general.alignment to be a power of two below 2^32"))
}

struct GgufTensor {
    /// Outermost first, which is the reverse of the file's order.
    shape: Vec<u64>,
    code: u32,
    offset: u64,
}

impl GgufTensor {
    fn read(reader: &mut HeaderReader) -> Result<Self, Stop> {
        let rank = reader.u32()?;
        if rank > MAX_RANK {
            return Err(error!(InvalidModel, "expected at most {MAX_RANK} dimensions, found {rank}").into());
        }
        let shape = (0..rank).map(|_| reader.fixed().map(u64::from_le_bytes));
        let mut shape = shape.collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        Ok(Self { shape, code: reader.u32()?, offset: u64::from_le_bytes(reader.fixed()?) })
    }

    fn check(self, data_start: u64, alignment: u64) -> Result<TensorInfo> {
        let Self { shape, code, offset } = self;
        let stored = stored_type(code)?;
        let [unit, unit_bytes] = stored.unit();
        let cols = shape.last().copied().unwrap_or(1);
        ensure!(
            cols.is_multiple_of(unit),
            InvalidModel,
            "expected rows of whole {stored} blocks, found {cols} weights"
        );
        ensure!(
            offset.is_multiple_of(alignment),
            InvalidModel,
            "expected an offset of n * {alignment}, found {offset}"
        );
        let locate = || {
            let elements = shape.iter().try_fold(1_u64, |count, &extent| count.checked_mul(extent))?;
            let start = data_start.checked_add(offset)?;
            Some(start..start.checked_add((elements / unit).checked_mul(unit_bytes)?)?)
        };
        let bytes =
            locate().ok_or_else(|| error!(InvalidModel, "the shape {shape:?} at {offset} ends past 2^64 bytes"))?;
        Ok(TensorInfo { bytes, shape, stored })
    }
}

fn stored_type(code: u32) -> Result<StoredType> {
    let name = TYPE_NAMES.split(' ').nth(code as usize).filter(|name| *name != "-");
    let floats = [("F32", DType::F32), ("F16", DType::F16), ("BF16", DType::Bf16)];
    let mut known = floats.map(|(name, dtype)| (name, StoredType::Dense(dtype))).to_vec();
    known.extend(BlockType::ALL.map(|blocks| (blocks.name(), StoredType::Blocks(blocks))));
    if let Some((_, stored)) = known.iter().find(|(known, _)| Some(*known) == name) {
        return Ok(stored.clone());
    }
    let expected = alternatives(known.iter().map(|(name, _)| *name));
    bail!(UnsupportedModel, "expected {expected}, found {}", name.map_or_else(|| format!("type {code}"), Into::into))
}
