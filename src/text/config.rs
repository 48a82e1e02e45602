//! What `tokenizer_config.json` says: special tokens and chat templates.

use serde_json::Value;
use tokenizers::AddedToken;

use crate::bail;
use crate::base::Result;

#[derive(Clone, Debug, Default)]
pub struct TokenizerConfig {
    /// Such as `("bos_token", "<s>")`. A template sees each as a variable.
    pub special_tokens: Vec<(String, String)>,
    /// Tokens that the tokenizer must match whole, in order of id.
    pub added_tokens: Vec<AddedToken>,
    /// Name and source. A lone template is named `default`.
    pub templates: Vec<(String, String)>,
}

impl TokenizerConfig {
    pub fn from_json(json: &Value) -> Result<Self> {
        let Some(fields) = json.as_object() else {
            bail!(InvalidModel, "tokenizer_config.json: expected an object");
        };
        let extra = json["extra_special_tokens"].as_object().into_iter().flatten();
        let special_tokens = (fields.iter().chain(extra))
            .filter(|(name, _)| name.ends_with("_token"))
            .filter_map(|(name, token)| Some((name.clone(), content(token)?.to_owned())))
            .collect();
        Ok(Self { special_tokens, added_tokens: added_tokens(json), templates: templates(&json["chat_template"])? })
    }

    pub fn special_token(&self, name: &str) -> Option<&str> {
        self.special_tokens.iter().find(|(key, _)| key == name).map(|(_, token)| token.as_str())
    }

    pub fn set_default_template(&mut self, source: &str) {
        self.templates.retain(|(name, _)| name != "default");
        self.templates.push(("default".into(), source.into()));
    }
}

/// A token is saved as its text, or as an object with `content`.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

fn added_tokens(json: &Value) -> Vec<AddedToken> {
    let mut entries: Vec<_> = json["added_tokens_decoder"].as_object().into_iter().flatten().collect();
    entries.sort_by_key(|(id, _)| id.parse::<u32>().ok());
    let read = |token: &Value| {
        let flag = |name: &str| token[name] == true;
        let added = AddedToken::from(content(token)?, flag("special")).normalized(flag("normalized"));
        Some(added.lstrip(flag("lstrip")).rstrip(flag("rstrip")).single_word(flag("single_word")))
    };
    entries.into_iter().filter_map(|(_, token)| read(token)).collect()
}

fn templates(json: &Value) -> Result<Vec<(String, String)>> {
    let named = |entry: &Value| Some((entry["name"].as_str()?.to_owned(), entry["template"].as_str()?.to_owned()));
    let templates = match json {
        Value::Null => Some(Vec::new()),
        Value::String(source) => Some(vec![("default".into(), source.clone())]),
        Value::Array(entries) => entries.iter().map(named).collect(),
        _ => None,
    };
    match templates {
        Some(templates) => Ok(templates),
        None => bail!(
            InvalidModel,
            "tokenizer_config.json: expected chat_template to be a string or a list of names and templates"
        ),
    }
}
