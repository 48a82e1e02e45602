//! What a language model's checkpoint holds, in transformers' files or in GGUF.

use futures::try_join;
use serde_json::Value;

use super::model_text::{ModelText, TextFiles};
use crate::base::{Result, json};
use crate::models::config::Config;
use crate::models::decoder::DecoderConfig;
use crate::models::gguf::read_decoder;
use crate::source::{Checkpoint, Gguf, TensorIndex};
use crate::text::GgufText;

pub struct LanguageFiles {
    pub config: DecoderConfig,
    pub tensors: TensorIndex,
    pub text: TextSource,
}

/// Where the tokenizer and the chat template are.
pub enum TextSource {
    /// Beside the `config.json` with these bytes.
    Files(Vec<u8>),
    Embedded(Gguf),
}

impl LanguageFiles {
    /// Reads the config and the headers alone.
    pub async fn read(checkpoint: &Checkpoint) -> Result<Self> {
        if let Some(path) = checkpoint.gguf_file() {
            let mut gguf = Gguf::open(checkpoint, path).await?;
            let (config, tensors) = read_decoder(&mut gguf).await?;
            return Ok(Self { config, tensors, text: TextSource::Embedded(gguf) });
        }
        let bytes = checkpoint.read("config.json").await?;
        let config = DecoderConfig::read(Config::new("config.json", &json::parse::<Value>("config.json", &bytes)?))?;
        Ok(Self { config, tensors: checkpoint.tensors("", "model").await?, text: TextSource::Files(bytes) })
    }
}

impl TextSource {
    pub async fn read(self, checkpoint: &Checkpoint) -> Result<ModelText> {
        match self {
            Self::Files(config) => read_files(checkpoint, &config).await,
            Self::Embedded(Gguf { path, metadata, .. }) => {
                let text = GgufText::read(&path, &metadata)?;
                let files = TextFiles {
                    tokenizer_json: &text.tokenizer,
                    tokenizer_config: Some(&text.tokenizer_config),
                    generation_config: Some(&text.generation_config),
                    ..TextFiles::default()
                };
                ModelText::from_files(files).map_err(|error| error.context(path))
            }
        }
    }
}

async fn read_files(checkpoint: &Checkpoint, config: &[u8]) -> Result<ModelText> {
    let (tokenizer_json, tokenizer_config, template, generation_config) = try_join!(
        checkpoint.read("tokenizer.json"),
        checkpoint.read_optional("tokenizer_config.json"),
        checkpoint.read_optional("chat_template.jinja"),
        checkpoint.read_optional("generation_config.json"),
    )?;
    ModelText::from_files(TextFiles {
        tokenizer_json: &tokenizer_json,
        tokenizer_config: tokenizer_config.as_deref(),
        chat_template_jinja: template.as_deref(),
        generation_config: generation_config.as_deref(),
        config: Some(config),
    })
}
