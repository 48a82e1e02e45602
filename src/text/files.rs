//! Reads the files of a tokenizer from a checkpoint.

use futures::try_join;
use js_sys::Uint8Array;

use super::config::TokenizerConfig;
use super::engine::{TextEngine, load_engine};
use super::tokenizer::Tokenizer;
use crate::base::Result;
use crate::base::bytes::{Bytes, free};
use crate::source::Checkpoint;

/// `tokenizer.json`, and the engine that will run it. The file stays out of this instance's memory, which never shrinks.
pub struct TokenizerFile {
    pub engine: TextEngine,
    bytes: Uint8Array,
}

impl TokenizerFile {
    /// The engine is fetched and compiled while the file arrives.
    pub async fn read(checkpoint: &Checkpoint, path: &str) -> Result<Self> {
        let (engine, bytes) = try_join!(load_engine(), async { checkpoint.file(path).await?.read_into_js().await })?;
        Ok(Self { engine, bytes })
    }

    pub fn bytes(&self) -> Bytes<'_> {
        Bytes::Js(&self.bytes)
    }

    pub fn tokenizer(&self, config: &TokenizerConfig) -> Result<Tokenizer> {
        Tokenizer::new(&self.engine, self.bytes(), config)
    }
}

impl Drop for TokenizerFile {
    fn drop(&mut self) {
        free(&self.bytes);
    }
}
