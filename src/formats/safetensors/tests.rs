use serde_json::json;

use super::*;
use crate::base::Code;
use crate::base::ranges::Span;
use crate::formats::tensor_info::{StoredType, TensorInfo};

fn entry(name: &str, dtype: &str, shape: &str, start: u64, end: u64) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}}"#)
}

fn parse(entries: &[String], data_bytes: u64) -> Result<BTreeMap<String, TensorInfo>> {
    let header = format!("{{{}}}  ", entries.join(","));
    parse_header("m.safetensors", header.as_bytes(), PREFIX + header.len() as u64 + data_bytes)
}

#[test]
fn reads_offsets_past_four_gibibytes_and_keeps_unknown_types() {
    let entries = [
        r#""__metadata__":{"format":"pt \" [[[[[[[[[[[[[[[[[[[["}"#.into(),
        entry("big", "BF16", "[65536,49152]", 0, 6 << 30),
        entry("ids", "I64", "[1]", 6 << 30, (6 << 30) + 8),
        entry("empty", "F32", "[0,3]", 4, 4),
    ];
    let tensors = parse(&entries, (6 << 30) + 8).unwrap();
    assert_eq!(ranges::length(&tensors["big"].bytes), 6 << 30);
    assert_eq!(tensors["ids"].bytes.start, tensors["big"].bytes.end);
    assert_eq!(tensors["ids"].stored, StoredType::Other("I64".into()));
    assert_eq!(tensors.len(), 3);
}

#[test]
fn refuses_bad_headers_by_their_cause() {
    let many = (0..=MAX_TENSORS).map(|index| entry(&index.to_string(), "U8", "[0]", 0, 0)).collect();
    let cases = [
        (vec![entry("a", "F32", "[26]", 0, 104)], "is cut off"),
        (vec![entry("a", "F32", "[2,3]", 0, 20)], "tensor a: expected 24 bytes"),
        (vec![entry("a", "F32", "[2]", 8, 0)], "found 8 to 0"),
        (vec![entry("a", "F8", "[2]", 0, u64::MAX)], "expected a range"),
        (vec![entry("a", "F32", "[4294967296,4294967296]", 0, 0)], "more than 2^64"),
        (vec![entry("a", "F32", "[-1]", 0, 0)], "invalid value"),
        (vec![entry("a", "F32", "[1,1,1,1,1,1,1,1,1]", 0, 4)], "at most 8 dimensions"),
        (vec![entry("a", "F32", "[2]", 0, 8), entry("b", "F32", "[2]", 4, 12)], "overlap"),
        (vec![entry("a", "F32", "[1]", 0, 4), entry("a", "F32", "[1]", 4, 8)], "listed twice"),
        (vec![format!(r#""__metadata__":{}"#, "[".repeat(100_000))], "levels of nesting"),
        (many, "at most 100000 tensors"),
    ];
    for (entries, cause) in cases {
        let error = parse(&entries, 100).unwrap_err();
        assert!(error.code == Code::InvalidModel && error.message.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn refuses_bad_header_lengths() {
    let cases: [(&[u8], &str); 5] = [
        (b"", "an empty file"),
        (b"abc", "expected a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (&(MAX_HEADER_BYTES + 1).to_le_bytes(), "at most 16777216 bytes"),
        (&93_u64.to_le_bytes(), "cut off: expected at least 101 bytes, found 100"),
    ];
    for (start, cause) in cases {
        let error = locate_header("m", start, 100).unwrap_err();
        assert!(error.message.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn shards_stay_in_their_folder() {
    let parse = |map| parse_shards("index.json", json!({"metadata": {}, "weight_map": map}).to_string().as_bytes());
    assert_eq!(parse(json!({"a": "1", "b": "2", "c": "1"})).unwrap()["1"], ["a", "c"]);
    for map in [json!({}), json!({"a": "../x"}), json!({"a": "/x"}), json!({"a": "http://h.test/x"}), json!({"a": 1})] {
        assert_eq!(parse(map).unwrap_err().code, Code::InvalidModel);
    }
}

#[test]
fn random_headers_parse_and_their_mutations_stay_in_bounds() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..300 {
        let (mut entries, mut end) = (Vec::new(), 0);
        for index in 0..random.usize(1..6) {
            let shape: Vec<u64> = (0..random.usize(0..4)).map(|_| random.u64(0..50)).collect();
            let start = end;
            end += 2 * shape.iter().product::<u64>();
            entries.push(entry(&format!("t{index}"), "F16", &format!("{shape:?}"), start, end));
        }
        random.shuffle(&mut entries);
        assert_eq!(parse(&entries, end).unwrap().len(), entries.len());

        for _ in 0..30 {
            let mut header = format!("{{{}}}", entries.join(",")).into_bytes();
            let size = PREFIX + header.len() as u64 + end;
            let at = random.usize(..header.len());
            header[at] = if random.bool() { random.u8(b'0'..=b'9') } else { random.u8(..) };
            let Ok(tensors) = parse_header("m", &header, size) else { continue };
            accepted += 1;
            let spans: Vec<Span> = tensors.values().map(|info| info.bytes.clone()).collect();
            assert!(spans.iter().all(|span| span.start >= size - end && span.end <= size));
            assert_eq!(ranges::total(&ranges::merge(spans.clone())), ranges::total(&spans));
        }
    }
    assert!(accepted > 100, "only {accepted} mutations were valid");
}
