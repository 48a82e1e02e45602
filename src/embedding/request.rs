//! OpenAI's request for embeddings, and its response.

use base64::Engine;
use js_sys::Array;
use serde::Serialize;
use serde_json::Value;

use super::model::EmbeddingText;
use super::session::{Input, Job};
use crate::base::Result;
use crate::base::fields::{Fields, wrong};
use crate::base::pause::Pause;
use crate::language::token_ids;
use crate::{bail, ensure, error};

pub(super) const MAX_INPUTS: usize = 2048;

/// Its fields and its lists of ids are checked at once. Its texts are tokenized as their batches come up.
pub struct EmbeddingRequest<'a> {
    model: &'a EmbeddingText,
    items: &'a [Value],
    is_list: bool,
    texts: &'a Array,
    prompt: &'a str,
    dimensions: Option<u32>,
    base64: bool,
}

#[derive(Serialize)]
struct EmbeddingResponse<'a> {
    object: &'static str,
    data: Vec<EmbeddingItem>,
    model: &'a str,
    usage: EmbeddingUsage,
}

#[derive(Serialize)]
struct EmbeddingItem {
    object: &'static str,
    index: usize,
    embedding: Encoded,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Encoded {
    Floats(Vec<f32>),
    Base64(String),
}

#[derive(Serialize)]
struct EmbeddingUsage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl<'a> EmbeddingRequest<'a> {
    pub async fn read(body: &'a Value, texts: &'a Array, model: &'a EmbeddingText) -> Result<Self> {
        let fields = Fields::of_argument("", body)?;
        fields.string("model")?;
        fields.string("user")?;
        let dimensions = fields.count("dimensions", 1..=model.recipe.dimensions())?;
        let prompt = model.recipe.prompt(&fields)?;
        let is_base64 = |format: &Value| (format == "float" || format == "base64").then(|| format == "base64");
        let base64 = fields.optional("encoding_format", "float or base64", is_base64)?.unwrap_or(false);
        let input = fields.get("input").unwrap_or(&Value::Null);
        fields.finish()?;
        let list = input.as_array().filter(|list| !list.first().is_none_or(Value::is_number));
        let items = list.map_or(std::slice::from_ref(input), Vec::as_slice);
        let count = items.len();
        ensure!(count <= MAX_INPUTS, InvalidArgument, "input: expected at most {MAX_INPUTS} items, found {count}");
        let request = Self { model, items, is_list: list.is_some(), texts, prompt, dimensions, base64 };
        let mut pause = Pause::start();
        for index in (0..count).filter(|&index| !items[index].is_string()) {
            request.input(index).await?;
            pause.if_due().await;
        }
        Ok(request)
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    /// A text is cut to fit. Token ids are used as they are.
    pub async fn input(&self, index: usize) -> Result<Input> {
        let path = if self.is_list { format!("input[{index}]") } else { "input".into() };
        let ids = match &self.items[index] {
            Value::String(written) => {
                let (text, most) = (self.texts.get(index as u32), self.model.recipe.max_length as usize);
                self.model.encode(&path, self.prompt, (written, text), most).await?
            }
            list @ Value::Array(_) => token_ids(&path, list)?,
            other => return Err(wrong(&path, "a string or a list of token ids", other)),
        };
        Ok(Input { ids: check_ids(&path, ids, self.model)?, types: Vec::new() })
    }

    /// The response as JSON text.
    pub fn to_response(&self, job: Job) -> Result<String> {
        let (tokens, mut embeddings) = (job.tokens(), job.vectors);
        embeddings.iter_mut().for_each(|vector| self.model.recipe.finish(vector, self.dimensions));
        check_finite("embedding", &embeddings)?;
        let encode = |vector: Vec<f32>| match self.base64 {
            true => Encoded::Base64(base64::prelude::BASE64_STANDARD.encode(bytemuck::cast_slice::<_, u8>(&vector))),
            false => Encoded::Floats(vector),
        };
        let item = |(index, vector)| EmbeddingItem { object: "embedding", index, embedding: encode(vector) };
        let response = EmbeddingResponse {
            object: "list",
            data: embeddings.into_iter().enumerate().map(item).collect(),
            model: &self.model.name,
            usage: EmbeddingUsage { prompt_tokens: tokens, total_tokens: tokens },
        };
        serde_json::to_string(&response).map_err(|cause| error!(Internal, "could not write a response: {cause}"))
    }
}

pub(super) fn check_ids(path: &str, ids: Vec<u32>, model: &EmbeddingText) -> Result<Vec<u32>> {
    let (most, vocab_size) = (model.recipe.max_length as usize, model.vocab_size);
    ensure!(!ids.is_empty(), InvalidArgument, "{path}: expected at least one token, found none");
    let count = ids.len();
    if count > most {
        let expected = format!("expected at most {most} tokens, the maximum context length");
        return Err(error!(ContextOverflow, "{path}: {expected}, found {count}").with_sizes(count, most as u32));
    }
    match ids.iter().find(|&&id| id >= vocab_size) {
        Some(id) => bail!(InvalidArgument, "{path}: expected token ids below {vocab_size}, found {id}"),
        None => Ok(ids),
    }
}

pub(super) fn check_finite(what: &str, vectors: &[Vec<f32>]) -> Result<()> {
    match vectors.iter().position(|vector| !vector.iter().all(|value| value.is_finite())) {
        Some(index) => bail!(InvalidModel, "expected a finite {what} of input {index}, found NaN or infinity in it"),
        None => Ok(()),
    }
}
