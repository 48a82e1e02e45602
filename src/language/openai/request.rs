//! Checks an OpenAI request and turns it into prompts and sampling settings.

use std::rc::Rc;

use serde_json::{Value, json};

use super::chat::Chat;
use super::grammar::Grammar;
use super::prompt::{self, Prompt};
use super::schema::Schema;
use super::tools::Tools;
use super::truncation;
use crate::base::Result;
use crate::base::fields::{Fields, integer, wrong};
use crate::ensure;
use crate::language::engine::{MAX_TOP_LOGPROBS, Sampling};
use crate::language::model_text::ModelText;
use crate::vision::ChatPictures;

/// The most choices in one response, over all its prompts.
pub const MAX_CHOICES: u32 = 128;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Chat,
    Completions,
}

/// What the host knows when a request arrives.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arrival {
    /// Seconds since 1970.
    pub unix_time: u64,
    /// The same moment on the user's wall clock.
    pub local_time: u64,
    /// Random bits, for the response's id and for a request without a seed.
    pub entropy: u64,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub context_length: u32,
    /// The most tokens of a prompt.
    pub max_prompt: u32,
    pub vocab_size: u32,
}

pub struct CompletionRequest {
    pub endpoint: Endpoint,
    pub prompts: Vec<Prompt>,
    /// For each prompt.
    pub choices: u32,
    pub max_tokens: u32,
    pub sampling: Sampling,
    pub stops: Rc<[String]>,
    pub ignore_eos: bool,
    pub stream: bool,
    pub include_usage: bool,
    pub tools: Option<Rc<Tools>>,
    /// The schema of the answer, if that is JSON.
    pub format: Option<Schema>,
    pub grammar: Option<Grammar>,
}

impl CompletionRequest {
    pub async fn read(
        endpoint: Endpoint,
        body: &Value,
        model: &ModelText,
        limits: Limits,
        arrival: Arrival,
        pictures: &mut ChatPictures,
    ) -> Result<Self> {
        let fields = Fields::of_argument("", body)?;
        let mut sampling = Sampling { seed: arrival.entropy, ..model.sampling.clone() };
        read_shared_sampling(&fields, &mut sampling, 2.0)?;
        read_request_sampling(&fields, &mut sampling, limits.vocab_size)?;
        sampling.logprobs = read_logprobs(&fields, endpoint)?;
        read_inert(&fields, endpoint)?;
        let stream = fields.flag("stream")?.unwrap_or(false);
        let (tools, format) = match endpoint {
            Endpoint::Chat => (Tools::read(&fields)?, Schema::read_response_format(&fields)?),
            Endpoint::Completions => (None, None),
        };
        let max_tokens = read_max_tokens(&fields)?;
        let prompts = match endpoint {
            Endpoint::Chat => {
                let chat = Chat::read(&fields, model, tools.as_ref(), arrival.local_time)?;
                let has_all = chat.picture_paths.len() == pictures.count();
                ensure!(has_all, InvalidArgument, "messages: expected pictures in plain objects and arrays");
                let mode = fields.optional("truncation", "\"auto\" or \"disabled\"", |mode| {
                    mode.as_str().filter(|mode| ["auto", "disabled"].contains(mode))
                })?;
                vec![match mode {
                    Some("auto") => Box::pin(truncation::fit(&chat, limits, max_tokens, pictures)).await?,
                    _ => Box::pin(prompt::of_chat(chat, limits, pictures)).await?,
                }]
            }
            Endpoint::Completions => prompt::read_completions(&fields, model, limits).await?,
        };
        let request = Self {
            endpoint,
            sampling,
            stream,
            include_usage: read_include_usage(&fields, stream)?,
            choices: fields.count("n", 1..=MAX_CHOICES)?.unwrap_or(1),
            max_tokens: max_tokens.unwrap_or(u32::MAX),
            stops: read_stops(&fields)?.into(),
            ignore_eos: fields.flag("ignore_eos")?.unwrap_or(false),
            grammar: Grammar::new(model, prompts[0].phase, format.as_ref(), tools.as_ref())?,
            prompts,
            tools: tools.map(Rc::new),
            format,
        };
        fields.finish()?;
        ensure!(
            !request.ignore_eos || request.grammar.is_none(),
            InvalidArgument,
            "ignore_eos: expected false beside a schema, since the reply ends with its JSON"
        );
        ensure!(
            !request.prompts[0].is_continued || request.grammar.is_none(),
            InvalidArgument,
            "continue_final_message: expected false beside a schema, which holds a reply from its first token"
        );
        let total = request.prompts.len() * request.choices as usize;
        ensure!(
            total <= MAX_CHOICES as usize,
            InvalidArgument,
            "n: expected at most {MAX_CHOICES} choices over all prompts, found {total}"
        );
        Ok(request)
    }
}

/// The settings that a request and `generation_config.json` spell alike.
pub fn read_shared_sampling(fields: &Fields, sampling: &mut Sampling, max_temperature: f64) -> Result<()> {
    sampling.temperature = fields.number("temperature", 0.0..=max_temperature)?.unwrap_or(sampling.temperature);
    sampling.top_p = fields.number("top_p", 0.0..=1.0)?.unwrap_or(sampling.top_p);
    sampling.min_p = fields.number("min_p", 0.0..=1.0)?.unwrap_or(sampling.min_p);
    sampling.repetition_penalty =
        fields.number("repetition_penalty", 0.01..=100.0)?.unwrap_or(sampling.repetition_penalty);
    // Other servers use -1 for what is 0 here.
    sampling.top_k = match fields.get("top_k").and_then(integer) {
        Some(-1) => 0,
        _ => fields.count("top_k", 0..=u32::MAX)?.unwrap_or(sampling.top_k),
    };
    Ok(())
}

fn read_request_sampling(fields: &Fields, sampling: &mut Sampling, vocab_size: u32) -> Result<()> {
    sampling.presence_penalty = fields.number("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0);
    sampling.frequency_penalty = fields.number("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0);
    sampling.seed = fields.optional("seed", "an integer", integer)?.map_or(sampling.seed, |seed| seed as u64);
    for (key, bias) in fields.optional("logit_bias", "an object", Value::as_object)?.into_iter().flatten() {
        // One spelling for each id, so that no token is listed twice.
        let token = key.parse().ok().filter(|token: &u32| *token < vocab_size && token.to_string() == *key);
        let token =
            token.ok_or_else(|| wrong("logit_bias", &format!("token ids below {vocab_size} as keys"), &json!(key)))?;
        let amount = bias.as_f64().filter(|amount| amount.abs() <= 100.0);
        let amount = amount.ok_or_else(|| wrong(&format!("logit_bias[{key}]"), "a number from -100 to 100", bias))?;
        sampling.logit_bias.push((token, amount as f32));
    }
    Ok(())
}

fn read_logprobs(fields: &Fields, endpoint: Endpoint) -> Result<Option<u32>> {
    if endpoint == Endpoint::Completions {
        return fields.count("logprobs", 0..=MAX_TOP_LOGPROBS);
    }
    let wanted = fields.flag("logprobs")?.unwrap_or(false);
    let top = fields.count("top_logprobs", 0..=MAX_TOP_LOGPROBS)?.unwrap_or(0);
    ensure!(wanted || top == 0, InvalidArgument, "top_logprobs: expected logprobs: true beside it");
    Ok(wanted.then_some(top))
}

fn read_max_tokens(fields: &Fields) -> Result<Option<u32>> {
    let old = fields.count("max_tokens", 1..=u32::MAX)?;
    Ok(fields.count("max_completion_tokens", 1..=u32::MAX)?.or(old))
}

fn read_include_usage(fields: &Fields, stream: bool) -> Result<bool> {
    let Some(options) = fields.get("stream_options") else { return Ok(false) };
    ensure!(stream, InvalidArgument, "stream_options: expected stream: true beside it");
    let options = Fields::of_argument("stream_options", options)?;
    let include_usage = options.flag("include_usage")?.unwrap_or(false);
    options.refuse_unless("include_obfuscation", &[json!(false)])?;
    options.finish().map(|()| include_usage)
}

fn read_stops(fields: &Fields) -> Result<Vec<String>> {
    let expected = format!("a string of 1 to {MAX_STOP_BYTES} bytes, or a list of at most {MAX_STOPS} such strings");
    let one = |stop: &Value| stop.as_str().filter(|stop| (1..=MAX_STOP_BYTES).contains(&stop.len())).map(str::to_owned);
    let all = |value: &Value| match value {
        Value::Array(stops) if stops.len() <= MAX_STOPS => stops.iter().map(one).collect(),
        stop => Some(vec![one(stop)?]),
    };
    Ok(fields.optional("stop", &expected, all)?.unwrap_or_default())
}

/// Labels that have no bearing on the reply, and features that we lack, which pass only when they are switched off.
fn read_inert(fields: &Fields, endpoint: Endpoint) -> Result<()> {
    for name in ["model", "user", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "service_tier"] {
        fields.string(name)?;
    }
    if endpoint == Endpoint::Completions {
        fields.refuse_unless("echo", &[json!(false)])?;
        fields.refuse_unless("best_of", &[json!(1)])?;
        return fields.refuse_unless("suffix", &[json!("")]);
    }
    // `prediction` and `prompt_cache_options` are about speed alone, and need no asking here.
    for name in ["metadata", "prediction", "prompt_cache_options"] {
        fields.optional(name, "an object", Value::as_object)?;
    }
    fields.refuse_unless("verbosity", &[json!("medium")])?;
    fields.refuse_unless("store", &[json!(false)])?;
    fields.refuse_unless("modalities", &[json!(["text"])])
}
