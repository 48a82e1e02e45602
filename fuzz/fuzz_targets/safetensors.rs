//! The parsers must not panic, and what they accept must lie inside the file and fit its shape.
#![no_main]

use holdfast::formats::{StoredType, safetensors};

/// Large enough for offsets that need more than 32 bits.
const FILE_SIZE: u64 = 1 << 40;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(header) = safetensors::locate_header("file", bytes, FILE_SIZE) {
        assert!(header.end - header.start <= safetensors::MAX_HEADER_BYTES);
    }
    for shard in safetensors::parse_shards("index", bytes).unwrap_or_default().keys() {
        assert!(!shard.starts_with('/') && shard.split('/').all(|segment| segment != ".."));
    }
    let mut tensors: Vec<_> =
        safetensors::parse_header("file", bytes, FILE_SIZE).unwrap_or_default().into_values().collect();
    tensors.sort_by_key(|tensor| tensor.bytes.start);
    let mut end = safetensors::PREFIX + bytes.len() as u64;
    for tensor in tensors {
        assert!(tensor.bytes.end <= FILE_SIZE);
        if let StoredType::Dense(dtype) = tensor.stored {
            assert_eq!(tensor.bytes.end - tensor.bytes.start, tensor.elements() * dtype.size());
        }
        if !tensor.bytes.is_empty() {
            assert!(tensor.bytes.start >= end);
            end = tensor.bytes.end;
        }
    }
});
