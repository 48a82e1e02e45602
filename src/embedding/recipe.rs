//! What a repository's sentence-transformers files say happens before and after the encoder.

use serde::Deserialize;
use serde_json::Value;

use super::pooling::{Pooling, normalize};
use crate::base::Result;
use crate::base::fields::Fields;
use crate::models::encoder::EncoderConfig;
use crate::{bail, ensure};

pub const MODULES: &str = "modules.json";
pub const TRANSFORMER: &str = "sentence_bert_config.json";
pub const SETTINGS: &str = "config_sentence_transformers.json";

/// Longer inputs would not fit the scratch memory of a device with the default limits.
const MAX_TOKENS: u32 = 8192;

/// An entry of `modules.json`.
#[derive(Deserialize)]
pub struct ModuleEntry {
    r#type: String,
    path: String,
}

/// The modules of a repository that Holdfast can run.
pub struct ModuleList {
    /// The path of the pooling module's config.
    pub pooling_file: String,
    pub normalizes: bool,
}

impl ModuleList {
    pub fn new(modules: &[ModuleEntry]) -> Result<Self> {
        const ORDER: [&str; 3] = ["Transformer", "Pooling", "Normalize"];
        const EXPECTED: &str = "expected a Transformer, a Pooling and at most a Normalize module";
        for (index, ModuleEntry { r#type: class, .. }) in modules.iter().enumerate() {
            let name = class.strip_prefix("sentence_transformers.").and_then(|path| path.rsplit('.').next());
            let known = name.is_some() && name == ORDER.get(index).copied();
            ensure!(known, UnsupportedModel, "{MODULES}: {EXPECTED}, found {class:.80} as module {index}");
        }
        let [ModuleEntry { path, .. }, pooling, rest @ ..] = modules else {
            bail!(UnsupportedModel, "{MODULES}: {EXPECTED}, found no Pooling");
        };
        ensure!(
            path.is_empty(),
            UnsupportedModel,
            "{MODULES}: expected the Transformer's path to be empty, found {path:.80}"
        );
        Ok(Self { pooling_file: format!("{}/config.json", pooling.path), normalizes: !rest.is_empty() })
    }
}

/// The JSON files that make a recipe. One that is absent is an empty object.
pub struct RecipeFiles<'a> {
    pub transformer: Fields<'a>,
    pub pooling: Fields<'a>,
    pub settings: Fields<'a>,
    pub tokenizer: Fields<'a>,
}

pub struct Recipe {
    /// What goes before each text.
    prompt: String,
    lower_case: bool,
    /// The tokens of an input, special ones included.
    pub max_length: u32,
    poolings: Vec<Pooling>,
    normalizes: bool,
    hidden_size: usize,
    /// The length of an embedding.
    pub dimensions: u32,
}

impl Recipe {
    pub fn new(encoder: &EncoderConfig, files: RecipeFiles, normalizes: bool) -> Result<Self> {
        let RecipeFiles { transformer, pooling, settings, tokenizer } = &files;
        transformer.expect_string("transformer_task", "feature-extraction")?;
        transformer.expect_string("module_output_name", "token_embeddings")?;
        transformer.refuse(&["processing_kwargs", "query_expansion", "tokenizer_args", "config_args"])?;
        settings.expect_string("model_type", "SentenceTransformer")?;
        tokenizer.expect_string("truncation_side", "right")?;

        let prompt = default_prompt(settings)?;
        if !prompt.is_empty() && pooling.flag("include_prompt")? == Some(false) {
            return Err(pooling.unsupported("include_prompt", "true in a model with a default prompt"));
        }
        // A tokenizer with no limit writes 1e30, which saturates.
        let tokenizer_limit =
            tokenizer.non_negative("model_max_length")?.filter(|most| *most >= 1.0).map(|most| most as u32);
        let max_length = transformer.optional_size("max_seq_length")?.or(tokenizer_limit).unwrap_or(u32::MAX);
        let poolings = Pooling::read(pooling)?;
        let pooled = encoder.hidden_size * poolings.len() as u32;
        Ok(Self {
            prompt: prompt.into(),
            lower_case: transformer.is_on("do_lower_case")?,
            max_length: max_length.min(encoder.max_length()).min(MAX_TOKENS),
            poolings,
            normalizes,
            hidden_size: encoder.hidden_size as usize,
            dimensions: settings.optional_size("truncate_dim")?.map_or(pooled, |kept| kept.min(pooled)),
        })
    }

    /// The text that the tokenizer gets.
    pub fn prepare(&self, text: &str) -> String {
        let text = format!("{}{text}", self.prompt);
        if self.lower_case { text.chars().flat_map(char::to_lowercase).collect() } else { text }
    }

    /// The embedding of `states [tokens, hidden]`. One that a request cuts to its `dimensions` is normalised after that,
    /// and one that the repository's `truncate_dim` alone cuts before, as sentence-transformers does.
    pub fn finish(&self, states: &[f32], dimensions: Option<u32>) -> Vec<f32> {
        let mut vector: Vec<f32> = self.poolings.iter().flat_map(|mode| mode.apply(states, self.hidden_size)).collect();
        if let Some(dimensions) = dimensions {
            vector.truncate(dimensions as usize);
        }
        if self.normalizes {
            normalize(&mut vector);
        }
        vector.truncate(self.dimensions as usize);
        vector
    }
}

fn default_prompt<'a>(settings: &Fields<'a>) -> Result<&'a str> {
    let Some(name) = settings.string("default_prompt_name")? else { return Ok("") };
    let prompt = settings.get("prompts").and_then(|prompts| prompts.get(name)).and_then(Value::as_str);
    prompt.ok_or_else(|| settings.invalid("default_prompt_name", "the name of one of the prompts"))
}
