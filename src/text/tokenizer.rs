//! Text to token ids and back.

use std::collections::HashSet;

use tokenizers::{AddedToken, Encoding};

use super::config::TokenizerConfig;
use super::detokenizer::Detokenizer;
use super::spelling::Spelling;
use super::tokenizer_file;
use crate::base::Result;
use crate::{ensure, error};

/// The longest text that is tokenized: about a million tokens. `tokenizers` needs a few hundred times its size.
pub const MAX_TEXT_BYTES: usize = 4 << 20;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    spelling: Spelling,
    special: HashSet<u32>,
}

impl Tokenizer {
    /// Reads the bytes of `tokenizer.json`.
    pub fn from_json(bytes: &[u8], config: &TokenizerConfig) -> Result<Self> {
        Self::new(tokenizer_file::parse(bytes)?, config).map_err(|error| error.context(tokenizer_file::NAME))
    }

    pub fn new(mut inner: tokenizers::Tokenizer, config: &TokenizerConfig) -> Result<Self> {
        let invalid = |cause| error!(InvalidModel, "{cause}");
        // These are whatever the last training run left behind; transformers ignores them too.
        inner.with_padding(None).with_truncation(None).map_err(invalid)?;

        let named = config.special_tokens.iter().map(|(_, token)| AddedToken::from(token, true));
        let mut known: HashSet<_> = inner.get_added_vocabulary().get_vocab().keys().cloned().collect();
        let missing: Vec<_> = config
            .added_tokens
            .iter()
            .cloned()
            .chain(named)
            .filter(|token| known.insert(token.content.clone()))
            .collect();
        if !missing.is_empty() {
            inner.add_tokens(missing).map_err(invalid)?;
        }

        let added = inner.get_added_vocabulary().get_added_tokens_decoder();
        let special = added.iter().filter(|(_, token)| token.special).map(|(id, _)| *id).collect();
        Ok(Self { spelling: Spelling::new(inner.get_decoder())?, special, inner })
    }

    /// The ids of `text` and nothing else.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.run(text, false)
    }

    /// The ids of `text` with the tokens that the model expects around an input. A text that itself begins with the
    /// start token does not get a second one.
    pub fn encode_input(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = self.run(text, true)?;
        if matches!(ids[..], [first, second, ..] if first == second && self.run("", true)?.first() == Some(&first)) {
            ids.remove(0);
        }
        Ok(ids)
    }

    /// The ids of `text` with the tokens that the model expects around an input. Its own last ones are left out, as far
    /// as that brings the whole down to `most`.
    pub fn encode_cut(&self, text: &str, most: usize) -> Result<Vec<u32>> {
        let encoding = self.encoding(text, true)?;
        let added = encoding.get_special_tokens_mask();
        let mut room = 0..most.saturating_sub(added.iter().filter(|&&flag| flag != 0).count());
        let kept = encoding.get_ids().iter().zip(added).filter(|&(_, &flag)| flag != 0 || room.next().is_some());
        Ok(kept.map(|(&id, _)| id).collect())
    }

    fn run(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        Ok(self.encoding(text, add_special_tokens)?.get_ids().to_vec())
    }

    fn encoding(&self, text: &str, add_special_tokens: bool) -> Result<Encoding> {
        let length = text.len();
        ensure!(
            length <= MAX_TEXT_BYTES,
            InvalidArgument,
            "expected at most {MAX_TEXT_BYTES} bytes of text, found {length}"
        );
        self.inner
            .encode_fast(text, add_special_tokens)
            .map_err(|cause| error!(InvalidModel, "the tokenizer failed: {cause}"))
    }

    /// The text of `ids`, special tokens included.
    pub fn decode(&self, ids: &[u32]) -> String {
        let mut detokenizer = self.start_text();
        let text: String = ids.iter().map(|&id| detokenizer.push(&self.token_bytes(id))).collect();
        text + &detokenizer.finish()
    }

    /// Whether a text's first token carries a space that is not part of the text.
    pub fn pads_start(&self) -> bool {
        self.spelling.pads_start
    }

    /// A detokenizer for tokens that begin a text. [`Detokenizer::default`] is for tokens that continue one.
    pub fn start_text(&self) -> Detokenizer {
        Detokenizer::new(self.spelling.pads_start)
    }

    /// What a token adds to a text, which may be part of a character. An id that the tokenizer lacks adds nothing:
    /// models pad their vocabulary.
    pub fn token_bytes(&self, id: u32) -> Vec<u8> {
        self.inner.id_to_token(id).map(|token| self.spelling.bytes(token)).unwrap_or_default()
    }

    pub fn token_id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// Whether a token is markup, such as the end of a turn, and not text.
    pub fn is_special(&self, id: u32) -> bool {
        self.special.contains(&id)
    }
}
