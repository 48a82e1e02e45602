//! From a prompt to the tokens that the text encoder reads.

use futures::try_join;
use serde_json::{Map, Value, json};

use crate::base::{Result, json};
use crate::source::Checkpoint;
use crate::text::{ChatTemplate, Conversation, Tokenizer, TokenizerConfig, TokenizerFile};
use crate::{ensure, error};

/// More text than the most tokens can spell. What follows is not tokenized.
const MAX_CHARACTERS: usize = 1 << 17;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PromptTokens {
    /// With the padding.
    pub ids: Vec<u32>,
    /// How many come before it.
    pub used: u32,
}

impl PromptTokens {
    /// For each token, the first key that it sees and one past the last: its own and earlier ones, but no padding.
    pub fn ranges(&self) -> Vec<u32> {
        (1..=self.ids.len() as u32).flat_map(|end| [0, end.min(self.used)]).collect()
    }
}

pub struct PromptReader {
    tokenizer: Tokenizer,
    template: ChatTemplate,
    padding: u32,
    vocab_size: u32,
}

impl PromptReader {
    pub async fn read(checkpoint: &Checkpoint, vocab_size: u32) -> Result<Self> {
        const CONFIG: &str = "tokenizer/tokenizer_config.json";
        let (file, config, template) = try_join!(
            TokenizerFile::read(checkpoint, "tokenizer/tokenizer.json"),
            checkpoint.read(CONFIG),
            checkpoint.read_optional("tokenizer/chat_template.jinja"),
        )?;
        let mut config = TokenizerConfig::from_json(&json::parse::<Value>(CONFIG, &config)?)?;
        if let Some(source) = template {
            config.set_template("default", &String::from_utf8_lossy(&source));
        }
        let tokenizer = file.tokenizer(&config)?;
        let padding = config.special_token("pad_token").map(|token| tokenizer.token_id(token)).transpose()?.flatten();
        let padding =
            padding.ok_or_else(|| error!(InvalidModel, "{CONFIG}: expected a known pad_token, found none"))?;
        let reader = Self { tokenizer, template: ChatTemplate::new(&file.engine, &config), padding, vocab_size };
        // A template that fails should do so before the weights are fetched.
        reader.tokens("", 1).await.map(|_| reader)
    }

    /// One turn of a user, cut or padded to `length`. Control tokens in it stay text.
    pub async fn tokens(&self, prompt: &str, length: u32) -> Result<PromptTokens> {
        let mut content: String = prompt.chars().take(MAX_CHARACTERS).collect();
        let render = |content: &str| {
            self.template.render(&Conversation {
                messages: &[json!({"role": "user", "content": content})],
                tools: None,
                variables: &Map::from_iter([("enable_thinking".into(), false.into())]),
                local_time: 0,
            })
        };
        let unmarked = render(&content)?;
        let marker = self.tokenizer.protect(vec![&mut content], &unmarked)?;
        let encoded = self.tokenizer.encode_start(&render(&content)?, length as usize, marker).await?;
        let mut ids = self.tokenizer.surround(&encoded.ids);
        let used = length.min(ids.len() as u32);
        ids.resize(length as usize, self.padding);
        let (last, known) = (ids.iter().copied().max().unwrap_or(0), self.vocab_size);
        ensure!(last < known, InvalidModel, "tokenizer: expected ids below the text encoder's {known}, found {last}");
        Ok(PromptTokens { ids, used })
    }
}
