//! Against llama.cpp, on the files that `scripts/fixtures/gguf_tokenizers.py` writes.

use super::*;
use crate::base::Code;
use crate::formats::gguf::tests::{fixture, whole};
use crate::text::{Tokenizer, TokenizerConfig};

fn metadata(name: &str) -> Metadata {
    let bytes = fixture(&format!("tokenizers/{name}.gguf"));
    whole(&bytes, bytes.len() as u64).unwrap().metadata
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

fn tokenizer(metadata: &Metadata) -> Result<Tokenizer> {
    let text = GgufText::read("m.gguf", metadata)?;
    Tokenizer::from_json(&text.tokenizer, &TokenizerConfig::from_json(&parse(&text.tokenizer_config))?)
}

#[test]
fn ids_equal_those_of_llama_cpp_and_decode_to_the_text() {
    for (name, cases) in parse(&fixture("tokenizers/expected.json")).as_object().unwrap() {
        let tokenizer = tokenizer(&metadata(name)).unwrap();
        for case in cases.as_array().unwrap() {
            let text = case["text"].as_str().unwrap();
            let mut expected: Vec<u32> = serde_json::from_value(case["ids"].clone()).unwrap();
            // llama.cpp adds a start token even to a text that begins with one.
            if expected.starts_with(&[1, 1]) {
                expected.remove(0);
            }
            assert_eq!(tokenizer.input_ids(text).unwrap(), expected, "{name}: {text:?}");
            if !text.contains('<') {
                assert_eq!(tokenizer.decode(&tokenizer.ids(text)), text, "{name}");
            }
        }
        let is_special = |text| tokenizer.is_special(tokenizer.token_id(text).unwrap().unwrap());
        assert!(is_special("</s>") && !is_special("<think>"), "{name}");
    }
}

#[test]
fn templates_end_tokens_and_sampling_defaults_carry_over() {
    let mut metadata = metadata("qwen2");
    metadata.set("tokenizer.chat_template", json!("a"));
    metadata.set("tokenizer.chat_template.tool_use", json!("b"));
    metadata.set("tokenizer.ggml.eot_token_id", json!(7));
    metadata.set("tokenizer.ggml.eom_token_id", json!(u32::MAX));
    metadata.set("general.sampling.temp", json!(0.5));
    let text = GgufText::read("m.gguf", &metadata).unwrap();
    let config = TokenizerConfig::from_json(&parse(&text.tokenizer_config)).unwrap();
    assert_eq!(config.templates, [("default".into(), "a".into()), ("tool_use".into(), "b".into())]);
    assert_eq!(config.special_token("bos_token"), Some("<s>"));
    let generation = parse(&text.generation_config);
    assert_eq!((&generation["eos_token_id"], &generation["temperature"]), (&json!([2, 7]), &json!(0.5)));
}

#[test]
fn an_end_token_is_found_by_its_text_whatever_its_type() {
    let mut file = fixture("tokenizers/qwen2.gguf");
    // `<think>` is no control token, and `<|end|>` is as long.
    let at = file.windows(7).position(|bytes| bytes == b"<think>").unwrap();
    file[at..at + 7].copy_from_slice(b"<|end|>");
    let metadata = whole(&file, file.len() as u64).unwrap().metadata;
    let tokenizer = tokenizer(&metadata).unwrap();
    let end = tokenizer.token_id("<|end|>").unwrap().unwrap();
    let generation = parse(&GgufText::read("m.gguf", &metadata).unwrap().generation_config);
    assert!(tokenizer.is_special(end) && generation["eos_token_id"].as_array().unwrap().contains(&json!(end)));
}

#[test]
fn other_tokenizers_are_refused_by_name() {
    for (key, name) in [("tokenizer.ggml.pre", "falcon"), ("tokenizer.ggml.model", "rwkv")] {
        let mut metadata = metadata("gpt-2");
        metadata.set(key, json!(name));
        let error = tokenizer(&metadata).err().unwrap();
        assert!(error.code == Code::UnsupportedModel && error.message.contains(key), "{error}");
        assert!(error.message.ends_with(&format!("found {name:?}")), "{error}");
    }
}

#[test]
fn a_damaged_vocabulary_is_refused_or_works() {
    let mut random = fastrand::Rng::with_seed(8);
    for name in ["gpt-2", "sentencepiece"] {
        let (file, mut built) = (fixture(&format!("tokenizers/{name}.gguf")), 0);
        for _ in 0..150 {
            let mut bytes = file.clone();
            bytes[random.usize(0..file.len())] = random.u8(..);
            let Ok(header) = whole(&bytes, bytes.len() as u64) else { continue };
            let Ok(tokenizer) = tokenizer(&header.metadata) else { continue };
            built += usize::from(tokenizer.input_ids("The tide's in. 海藻").is_ok_and(|ids| !ids.is_empty()));
        }
        assert!((1..150).contains(&built), "{name}: {built}");
    }
}
