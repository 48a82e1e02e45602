//! The parser must not panic, must ask only for bytes that exist, and must keep tensors inside the file. Nor may a
//! header that it accepts panic the tokenizer.
#![no_main]

use holdfast::text::{GgufText, Tokenizer, TokenizerConfig};
use holdfast::formats::gguf::{MAX_HEADER_BYTES, ParsedHeader, parse_header};

/// Large enough for offsets that need more than 32 bits.
const FILE_SIZE: u64 = 1 << 40;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let header = match parse_header("file", bytes, FILE_SIZE) {
        Ok(ParsedHeader::Whole(header)) => header,
        Ok(ParsedHeader::Needs(needed)) => return assert!(bytes.len() < needed as usize && needed <= MAX_HEADER_BYTES),
        Err(_) => return,
    };
    assert!(header.tensors.values().all(|info| info.bytes.start <= info.bytes.end && info.bytes.end <= FILE_SIZE));
    let Ok(text) = GgufText::read("file", &header.metadata) else { return };
    if let Ok(tokenizer) = Tokenizer::from_json(&text.tokenizer, &TokenizerConfig::default()) {
        tokenizer.decode(&tokenizer.encode_input("<s> The tide's in, 海藻").unwrap_or_default());
    }
});
