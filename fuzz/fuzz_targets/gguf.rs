//! The parser must not panic, must ask only for bytes that exist, and must keep tensors inside the file. Nor may a
//! header that it accepts panic the code that describes its tokenizer. The tokenizer itself runs in a sandbox.
#![no_main]

use holdfast::formats::gguf::{MAX_HEADER_BYTES, ParsedHeader, parse_header};
use holdfast::text::GgufText;

/// Large enough for offsets that need more than 32 bits.
const FILE_SIZE: u64 = 1 << 40;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let header = match parse_header("file", bytes, FILE_SIZE) {
        Ok(ParsedHeader::Whole(header)) => header,
        Ok(ParsedHeader::Needs(needed)) => return assert!(bytes.len() < needed as usize && needed <= MAX_HEADER_BYTES),
        Err(_) => return,
    };
    assert!(header.tensors.values().all(|info| info.bytes.start <= info.bytes.end && info.bytes.end <= FILE_SIZE));
    drop(GgufText::read("file", &header.metadata));
});
