//! What a language model's checkpoint holds, in transformers' files or in GGUF.

use futures::try_join;
use serde_json::Value;

use super::model_text::{ModelText, TEMPLATE, TOOL_TEMPLATE, TextFiles};
use crate::base::bytes::Bytes;
use crate::base::fields::Fields;
use crate::base::{Result, json};
use crate::error;
use crate::models::decoder::{DecoderConfig, read_gguf};
use crate::source::{Checkpoint, GgufHeader, Part, TensorIndex};
use crate::text::{GgufText, TokenizerFile, load_engine};

const CONFIG: &str = "config.json";
const OLDER_TEMPLATE: &str = "chat_template.json";

pub struct LanguageFiles {
    pub config: DecoderConfig,
    pub tensors: TensorIndex,
    pub text: TextSource,
}

/// Where the tokenizer and the chat template are.
pub enum TextSource {
    /// Beside the `config.json` with these bytes.
    Files(Vec<u8>),
    Embedded(GgufHeader),
}

impl LanguageFiles {
    /// Reads the config and the headers alone.
    pub async fn read(checkpoint: &Checkpoint) -> Result<Self> {
        // The config comes first, since it tells best what is wrong with a checkpoint of another kind.
        let mut from_json = None;
        if checkpoint.gguf_file().is_none() {
            let bytes = checkpoint.read(CONFIG).await?;
            let json: Value = json::parse(CONFIG, &bytes)?;
            let config = DecoderConfig::read(&Fields::of_file(CONFIG, &json))?;
            from_json = Some((config, bytes));
        }
        match (checkpoint.tensors(Part::MODEL).await?, from_json) {
            ((tensors, Some(gguf)), _) => {
                let (config, tensors) = read_gguf(&gguf, tensors).await?;
                Ok(Self { config, tensors, text: TextSource::Embedded(gguf) })
            }
            ((tensors, None), Some((config, bytes))) => Ok(Self { config, tensors, text: TextSource::Files(bytes) }),
            ((_, None), None) => Err(error!(Internal, "a GGUF file was read without its metadata")),
        }
    }
}

impl TextSource {
    /// For a checkpoint of any architecture, with or without a config and weights.
    pub async fn find(checkpoint: &Checkpoint) -> Result<Self> {
        if checkpoint.gguf_file().is_some()
            && let (_, Some(header)) = checkpoint.tensors(Part::MODEL).await?
        {
            return Ok(Self::Embedded(header));
        }
        Ok(Self::Files(checkpoint.read_optional(CONFIG).await?.unwrap_or_else(|| b"{}".into())))
    }

    pub async fn read(self, checkpoint: &Checkpoint) -> Result<ModelText> {
        match self {
            Self::Files(config) => read_files(checkpoint, &config).await,
            Self::Embedded(GgufHeader { path, metadata }) => {
                let (engine, text) = (load_engine().await?, GgufText::read(&path, &metadata)?);
                let files = TextFiles {
                    tokenizer_config: Some(&text.tokenizer_config),
                    generation_config: Some(&text.generation_config),
                    ..TextFiles::default()
                };
                let text = ModelText::from_files(&engine, Bytes::Wasm(&text.tokenizer), files);
                text.map(ModelText::with_start_token_in_chats).map_err(|error| error.context(path))
            }
        }
    }
}

async fn read_files(checkpoint: &Checkpoint, config: &[u8]) -> Result<ModelText> {
    let (tokenizer, tokenizer_config, template, tool_template, generation_config) = try_join!(
        TokenizerFile::read(checkpoint, "tokenizer.json"),
        checkpoint.read_optional("tokenizer_config.json"),
        checkpoint.read_optional(TEMPLATE),
        checkpoint.read_if_known(TOOL_TEMPLATE),
        checkpoint.read_optional("generation_config.json"),
    )?;
    // Before there were `.jinja` files, a processor kept its template in one of its own.
    let mut older = Value::Null;
    let model: Value = json::parse(CONFIG, config)?;
    if template.is_none() && matches!(model["model_type"].as_str(), Some("idefics3" | "smolvlm")) {
        older = checkpoint.read_json(OLDER_TEMPLATE).await?;
    }
    ModelText::from_files(
        &tokenizer.engine,
        tokenizer.bytes(),
        TextFiles {
            tokenizer_config: tokenizer_config.as_deref(),
            chat_template_jinja: template.as_deref().or(older["chat_template"].as_str().map(str::as_bytes)),
            tool_template_jinja: tool_template.as_deref(),
            generation_config: generation_config.as_deref(),
            config: Some(config),
        },
    )
}
