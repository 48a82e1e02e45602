//! All that a request needs of a checkpoint besides its weights.

use std::cell::OnceCell;

use serde_json::Value;

use super::engine::Sampling;
use super::openai::past_reasoning::PastReasoning;
use super::openai::reasoning::ReasoningTags;
use super::openai::request::read_shared_sampling;
use super::openai::tools::{CallFormat, Convention};
use crate::base::bytes::Bytes;
use crate::base::fields::Fields;
use crate::base::js_host::warn;
use crate::base::{Code, Result, json};
use crate::models::vit::TowerFamily;
use crate::text::{ChatTemplate, TextEngine, Tokenizer, TokenizerConfig};
use crate::{bail, error};

pub const TEMPLATE: &str = "chat_template.jinja";
pub const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

/// Gemma 4 writes this after its calls, and goes on in the same turn once it has their results.
const AWAITS_RESULTS: &str = "<|tool_response>";

/// The contents of a checkpoint's small files, beside `tokenizer.json`.
#[derive(Clone, Copy, Default)]
pub struct TextFiles<'a> {
    pub tokenizer_config: Option<&'a [u8]>,
    pub chat_template_jinja: Option<&'a [u8]>,
    /// `additional_chat_templates/tool_use.jinja`.
    pub tool_template_jinja: Option<&'a [u8]>,
    pub generation_config: Option<&'a [u8]>,
    pub config: Option<&'a [u8]>,
}

pub struct ModelText {
    pub(super) tokenizer: Tokenizer,
    pub(super) template: ChatTemplate,
    pub(super) sampling: Sampling,
    pub(super) end_tokens: Vec<u32>,
    /// Those of a model that may reason before it answers.
    pub(super) reasoning: Option<ReasoningTags>,
    /// A token that every chat begins with, whether or not the template writes it.
    pub(super) chat_start: Option<u32>,
    /// In a model that takes pictures.
    pub(super) sight: Option<TowerFamily>,
    convention: OnceCell<Convention>,
    past_reasoning: OnceCell<PastReasoning>,
}

impl ModelText {
    pub fn from_files(engine: &TextEngine, tokenizer_json: Bytes, files: TextFiles) -> Result<Self> {
        let mut config = TokenizerConfig::from_json(&parse("tokenizer_config.json", files.tokenizer_config)?)?;
        let templates =
            [("default", TEMPLATE, files.chat_template_jinja), ("tool_use", TOOL_TEMPLATE, files.tool_template_jinja)];
        for (name, path, bytes) in templates {
            if let Some(bytes) = bytes {
                config.set_template(
                    name,
                    str::from_utf8(bytes).map_err(|cause| error!(InvalidModel, "{path}: {cause}"))?,
                );
            }
        }
        let tokenizer = Tokenizer::new(engine, tokenizer_json, &config)?;
        let generation = parse("generation_config.json", files.generation_config)?;
        let model = parse("config.json", files.config)?;

        let mut ends = end_tokens("generation_config.json", &generation)?;
        ends.extend(end_tokens("config.json", &model)?);
        ends.extend(end_tokens("config.json", &model["text_config"])?);
        let sampling = default_sampling(&generation)
            .map_err(|error| error.with_code(Code::InvalidModel).context("generation_config.json"))?;
        if let Some(token) = config.special_token("eos_token") {
            ends.extend(tokenizer.token_id(token)?);
        }
        ends.extend(tokenizer.token_id(AWAITS_RESULTS)?);
        let template = ChatTemplate::new(engine, &config);
        let mentioned =
            ReasoningTags::ALL.into_iter().find(|tags| template.mentions(tags.open) || template.mentions(tags.close));
        let reasoning =
            mentioned.or_else(|| ReasoningTags::ALL.into_iter().find(|tags| tokenizer.has_token(tags.close)));
        Ok(Self {
            tokenizer,
            template,
            sampling,
            end_tokens: ends,
            reasoning,
            chat_start: None,
            sight: None,
            convention: OnceCell::new(),
            past_reasoning: OnceCell::new(),
        })
    }

    /// transformers leaves a chat's start token to the template. llama.cpp adds it where the tokenizer has one, and so
    /// some GGUF files have it taken out of their template.
    pub fn with_start_token_in_chats(self) -> Self {
        Self { chat_start: self.tokenizer.start_token(), ..self }
    }

    /// Runs the template and the tokenizer once, since their code is compiled at its first use. What fails here is left
    /// for a request to report.
    pub(super) fn warmed_up(self) -> Self {
        const SAMPLE: &str = "It's 12:30, so let us begin.\n";
        let prompt = self.template.probe(&[serde_json::json!({ "role": "user", "content": SAMPLE })], None);
        _ = self.tokenizer.encode_short(&format!("{prompt:.1000}{SAMPLE}"));
        self
    }

    /// How the model writes a call of a tool.
    pub(super) fn convention(&self) -> Convention {
        *self.convention.get_or_init(|| {
            let convention = Convention::of(&self.template, |tag| self.tokenizer.has_token(tag));
            if convention.is_foreign {
                warn(
                    "Holdfast does not know this model's format of tool calls. Unless one is required, they stay text",
                );
            }
            convention
        })
    }

    pub(super) fn past_reasoning(&self) -> PastReasoning {
        *self.past_reasoning.get_or_init(|| PastReasoning::of(&self.template, self.reasoning.unwrap_or_default()))
    }

    /// Whether a token is a tag that gives a reply its structure. Some tokenizers mark these as special.
    pub(super) fn is_tag(bytes: &[u8]) -> bool {
        ReasoningTags::ALL.iter().any(|tags| tags.has(bytes))
            || CallFormat::markers().any(|tag| tag.as_bytes() == bytes)
    }
}

/// A file that is absent reads as an empty object.
fn parse(name: &str, bytes: Option<&[u8]>) -> Result<Value> {
    json::parse(name, bytes.unwrap_or(b"{}"))
}

fn end_tokens(file: &str, config: &Value) -> Result<Vec<u32>> {
    let field = &config["eos_token_id"];
    let ids = field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice);
    if !ids.iter().all(|id| id.is_null() || id.is_i64()) {
        bail!(InvalidModel, "{file}: expected eos_token_id to be a token id or a list of them, found {field}");
    }
    // Some checkpoints write -1 for none.
    Ok(ids.iter().filter_map(|id| u32::try_from(id.as_i64()?).ok()).collect())
}

fn default_sampling(generation: &Value) -> Result<Sampling> {
    let fields = Fields::of_argument("", generation)?;
    let mut sampling = Sampling::default();
    read_shared_sampling(&fields, &mut sampling, f64::from(f32::MAX))?;
    if fields.flag("do_sample")? == Some(false) {
        sampling.temperature = 0.0;
    }
    Ok(sampling)
}
