//! A checkpoint's tokenizer and chat template without its weights, for an app that runs a model of its own.

use futures::FutureExt;
use serde_json::Value;

use super::files::TextSource;
use super::model_text::ModelText;
use super::openai::chat::Chat;
use super::openai::prompt::token_ids;
use super::openai::tools::Tools;
use crate::base::Result;
use crate::base::fields::Fields;
use crate::error;
use crate::source::Checkpoint;

/// Each method takes an object with its input and its options, whose names are transformers'.
pub struct StandaloneTokenizer(ModelText);

impl StandaloneTokenizer {
    pub async fn load(checkpoint: &Checkpoint) -> Result<Self> {
        TextSource::find(checkpoint).await?.read(checkpoint).await.map(Self::new)
    }

    pub fn new(mut text: ModelText) -> Self {
        text.tokenizer.never_pause();
        Self(text)
    }

    pub fn encode(&self, call: &Value) -> Result<Value> {
        let (fields, tokenizer) = (Fields::of_argument("", call)?, &self.0.tokenizer);
        let (text, surrounds) =
            (fields.required("text", "a string", Value::as_str)?, fields.flag("add_special_tokens")?);
        fields.finish()?;
        let ids = tokenizer.encode_short(text)?;
        Ok(if surrounds == Some(false) { ids } else { tokenizer.surround(&ids) }.into())
    }

    pub fn decode(&self, call: &Value) -> Result<Value> {
        let (fields, tokenizer) = (Fields::of_argument("", call)?, &self.0.tokenizer);
        let mut ids = token_ids("ids", fields.get("ids").unwrap_or(&Value::Null))?;
        if fields.is_on("skip_special_tokens")? {
            ids.retain(|&id| !tokenizer.is_special(id));
        }
        fields.finish().map(|()| tokenizer.decode(&ids).into())
    }

    /// The ids that a language model would be given for these messages, or with `tokenize: false` their text.
    pub fn apply_chat_template(&self, call: &Value, local_time: u64) -> Result<Value> {
        let fields = Fields::of_argument("", call)?;
        let (tools, tokenize) = (Tools::read(&fields)?, fields.flag("tokenize")?);
        let chat = Chat::read(&fields, &self.0, tools.as_ref(), local_time)?;
        fields.finish()?;
        let text = chat.render()?;
        if tokenize == Some(false) {
            return Ok(text.into());
        }
        let encoded = chat.encode(&text, usize::MAX).now_or_never();
        Ok(encoded.ok_or_else(|| error!(Internal, "the tokenizer paused"))??.ids.into())
    }
}
