//! Log probabilities in OpenAI's two shapes.

use serde_json::{Map, Value, json};

use crate::language::engine::Sampled;
use crate::text::Tokenizer;

/// JSON has no infinity; OpenAI reports this for a token that cannot occur.
const IMPOSSIBLE: f32 = -9999.0;

fn number(logprob: f32) -> Value {
    logprob.max(IMPOSSIBLE).into()
}

pub fn chat(tokenizer: &Tokenizer, tokens: &[(Sampled, usize)]) -> Value {
    let entry = |token, logprob| {
        let bytes = tokenizer.token_bytes(token);
        json!({ "token": String::from_utf8_lossy(bytes), "logprob": number(logprob), "bytes": bytes })
    };
    let step = |(sampled, _): &(Sampled, usize)| {
        let mut step = entry(sampled.token, sampled.logprob);
        step["top_logprobs"] = sampled.top.iter().map(|&(token, logprob)| entry(token, logprob)).collect();
        step
    };
    let mut logprobs = json!({ "content": null, "refusal": null });
    logprobs["content"] = tokens.iter().map(step).collect();
    logprobs
}

pub fn completion(tokenizer: &Tokenizer, tokens: &[(Sampled, usize)]) -> Value {
    // Names are keys here, so parts of characters are spelt out and stay distinct.
    let name = |token| {
        String::from_utf8(tokenizer.token_bytes(token).to_vec()).unwrap_or_else(|partial| {
            partial.as_bytes().iter().fold("bytes:".to_owned(), |name, byte| format!("{name}\\x{byte:02x}"))
        })
    };
    let likeliest = |sampled: &Sampled| {
        let mut top = Map::new();
        for &(token, logprob) in sampled.top.iter().chain([&(sampled.token, sampled.logprob)]) {
            top.entry(name(token)).or_insert(number(logprob));
        }
        top
    };
    let steps = || tokens.iter().map(|(sampled, _)| sampled);
    json!({
        "tokens": steps().map(|sampled| name(sampled.token)).collect::<Value>(),
        "token_logprobs": steps().map(|sampled| number(sampled.logprob)).collect::<Value>(),
        "top_logprobs": steps().map(likeliest).collect::<Value>(),
        "text_offset": tokens.iter().map(|(_, offset)| *offset).collect::<Value>(),
    })
}
