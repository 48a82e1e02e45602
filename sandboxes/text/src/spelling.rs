//! The bytes that a vocabulary entry stands for.
//!
//! A `tokenizers` decoder works on a whole sequence and replaces partial characters. Streaming, log probabilities and
//! token masks need each token's own bytes, so the decoder is read here as a list of per-token steps.

use tokenizers::decoders::wordpiece::cleanup;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{Decoder, DecoderWrapper};

use crate::{Failure, Result};

enum DecodeStep {
    ReplaceText { from: String, to: String },
    ReplacePattern(DecoderWrapper),
    Metaspace(char),
    WordPiece { prefix: String, cleanup: bool },
    ByteFallback,
    ByteLevel,
}

#[derive(Default)]
pub struct Spelling {
    steps: Vec<DecodeStep>,
    /// Whether the tokens are one string by now, so that a `Strip` applies to the text and not to each token.
    fused: bool,
    /// Whether the first token of a text carries a space that is not part of the text.
    pub pads_start: bool,
}

impl Spelling {
    pub fn new(decoder: Option<&DecoderWrapper>) -> Result<Self> {
        let mut spelling = Self::default();
        match decoder {
            Some(decoder) => spelling.add(decoder)?,
            // Without a decoder, tokens are joined by spaces.
            None => {
                spelling.pads_start = true;
                spelling.steps.push(DecodeStep::WordPiece { prefix: String::new(), cleanup: false });
            }
        }
        Ok(spelling)
    }

    fn add(&mut self, decoder: &DecoderWrapper) -> Result<()> {
        match decoder {
            DecoderWrapper::Sequence(sequence) => sequence.get_decoders().iter().try_for_each(|step| self.add(step))?,
            // The library runs a regex even for plain text, which is slow over a whole vocabulary.
            DecoderWrapper::Replace(replace) => {
                self.steps.push(match serde_json::to_value(replace)?["pattern"]["String"].as_str() {
                    Some(from) if !from.is_empty() => {
                        DecodeStep::ReplaceText { from: from.into(), to: replace.content.clone() }
                    }
                    _ => DecodeStep::ReplacePattern(decoder.clone()),
                })
            }
            DecoderWrapper::ByteFallback(_) => self.steps.push(DecodeStep::ByteFallback),
            DecoderWrapper::Fuse(_) => self.fused = true,
            DecoderWrapper::ByteLevel(_) => {
                self.fused = true;
                self.steps.push(DecodeStep::ByteLevel);
            }
            DecoderWrapper::Metaspace(metaspace) => {
                self.pads_start = metaspace.get_prepend_scheme() != PrependScheme::Never;
                self.steps.push(DecodeStep::Metaspace(metaspace.get_replacement()));
            }
            DecoderWrapper::WordPiece(pieces) => {
                self.pads_start = true;
                self.steps.push(DecodeStep::WordPiece { prefix: pieces.prefix.clone(), cleanup: pieces.cleanup });
            }
            DecoderWrapper::Strip(strip)
                if self.fused && strip.content == ' ' && strip.start <= 1 && strip.stop == 0 =>
            {
                self.pads_start |= strip.start == 1;
            }
            other => {
                let expected = "expected a byte-level, SentencePiece or WordPiece decoder";
                return Err(Failure::Unsupported(format!("{expected}, found {other:?}")));
            }
        }
        Ok(())
    }

    /// The bytes of `token` in the middle of a text.
    pub fn bytes(&self, mut token: String) -> Vec<u8> {
        for step in &self.steps {
            match step {
                DecodeStep::ReplaceText { from, to } => token = token.replace(from, to),
                DecodeStep::ReplacePattern(decoder) => token = decoder.decode(vec![token]).unwrap_or_default(),
                DecodeStep::Metaspace(space) => token = token.replace(*space, " "),
                DecodeStep::WordPiece { prefix, cleanup: clean } => {
                    let continued = token.strip_prefix(prefix).filter(|_| !prefix.is_empty());
                    let piece = continued.map_or_else(|| format!(" {token}"), str::to_owned);
                    token = if *clean { cleanup(&piece) } else { piece };
                }
                DecodeStep::ByteFallback => {
                    if let Some(byte) = fallback_byte(&token) {
                        return vec![byte];
                    }
                }
                DecodeStep::ByteLevel => {
                    if let Some(bytes) = token.chars().map(alphabet_byte).collect() {
                        return bytes;
                    }
                }
            }
        }
        token.into_bytes()
    }
}

/// Reads SentencePiece's `<0xE2>`.
fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}

/// Inverts GPT-2's alphabet: a printable Latin-1 byte is itself, and the 68 others follow in order from U+0100.
fn alphabet_byte(letter: char) -> Option<u8> {
    let byte = match u32::from(letter) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    };
    u8::try_from(byte).ok()
}
