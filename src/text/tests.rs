//! Against transformers, on the files that `scripts/fixtures/text.py` writes.

use serde_json::{Map, Value, json};

use super::*;
use crate::base::{Code, Result};

pub fn fixture(path: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/text/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn fixture_json(path: &str) -> Value {
    serde_json::from_slice(&fixture(path)).unwrap()
}

fn config(kind: &str) -> TokenizerConfig {
    TokenizerConfig::from_json(&fixture_json(&format!("{kind}/tokenizer_config.json"))).unwrap()
}

fn tokenizer(kind: &str) -> Tokenizer {
    Tokenizer::from_json(&fixture(&format!("{kind}/tokenizer.json")), &config(kind)).unwrap()
}

fn render(chat_template: Value, tools: Option<&Value>) -> Result<String> {
    let config = TokenizerConfig::from_json(&json!({ "chat_template": chat_template }))?;
    ChatTemplate::new(&config)?.render(&Conversation { messages: &[], tools, variables: &Map::new(), local_time: 0 })
}

#[test]
fn ids_and_decoded_text_equal_those_of_transformers() {
    for (kind, cases) in fixture_json("expected.json")["texts"].as_object().unwrap() {
        let tokenizer = tokenizer(kind);
        for case in cases.as_array().unwrap() {
            let text = case["text"].as_str().unwrap();
            let ids = tokenizer.encode(text).unwrap();
            let input_ids = tokenizer.encode_input(text).unwrap();
            let found = json!({ "text": text, "ids": ids, "input_ids": input_ids, "decoded": tokenizer.decode(&ids) });
            assert_eq!(&found, case, "{kind}");
        }
    }
}

#[test]
fn prompts_equal_those_of_transformers() {
    let expected = fixture_json("expected.json");
    for case in expected["chats"].as_array().unwrap() {
        let source = String::from_utf8(fixture(&format!("templates/{}", case["template"].as_str().unwrap()))).unwrap();
        for source in [source.clone(), format!("\u{feff}{}", source.replace('\n', "\r\n"))] {
            let mut config = config("byte_level");
            config.set_default_template(&source);
            let prompt = ChatTemplate::new(&config).unwrap().render(&Conversation {
                messages: case["messages"].as_array().unwrap(),
                tools: case.get("tools"),
                variables: case["variables"].as_object().unwrap_or(&Map::new()),
                local_time: expected["time"].as_u64().unwrap(),
            });
            match case["error"].as_str() {
                None => assert_eq!(prompt.unwrap(), case["prompt"].as_str().unwrap(), "{}", case["template"]),
                Some(message) => {
                    let error = prompt.unwrap_err();
                    assert!(error.code == Code::InvalidArgument && error.message.ends_with(message), "{error}");
                }
            }
        }
    }
}

#[test]
fn any_ids_decode_as_the_whole_sequence_decoder_does() {
    let mut random = fastrand::Rng::with_seed(4);
    for kind in ["byte_level", "byte_fallback"] {
        let reference = tokenizers::Tokenizer::from_bytes(fixture(&format!("{kind}/tokenizer.json"))).unwrap();
        let (tokenizer, size) = (tokenizer(kind), reference.get_vocab_size(true) as u32);
        for _ in 0..2000 {
            let ids: Vec<_> = (0..random.usize(..6)).map(|_| random.u32(..size)).collect();
            let expected = reference.decode(&ids, false).unwrap();
            // Byte fallback there gives up on a whole run of bytes for one bad one; here the good characters stay.
            if kind == "byte_level" || !expected.contains('\u{fffd}') {
                assert_eq!(tokenizer.decode(&ids), expected, "{kind} {ids:?}");
            }
        }
        assert_eq!(tokenizer.decode(&[size + 1, u32::MAX]), "");
    }
}

#[test]
fn the_start_token_is_not_doubled() {
    let starts = |kind, text| tokenizer(kind).encode_input(text).unwrap().iter().take_while(|id| **id == 1).count();
    assert_eq!(
        [starts("byte_fallback", "a"), starts("byte_fallback", "<s>a"), starts("byte_level", "<s><s>")],
        [1, 1, 2]
    );
}

#[test]
fn a_named_list_has_a_template_for_tools() {
    let list = json!([{ "name": "tool_use", "template": "tools" }, { "name": "default", "template": "plain" }]);
    assert_eq!(render(list.clone(), None).unwrap(), "plain");
    assert_eq!(render(list, Some(&json!([{}]))).unwrap(), "tools");
}

#[test]
fn bad_templates_fail_with_the_cause() {
    let doubling = "{% set n = namespace(s='ab') %}{% for i in range(40) %}{% set n.s = n.s + n.s %}{% endfor %}";
    let cases = [
        (Value::Null, Code::UnsupportedModel, "chat template"),
        (json!(7), Code::InvalidModel, "chat_template"),
        (json!("\n{% if %}"), Code::InvalidModel, "default:2"),
        (
            json!("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
            Code::InvalidModel,
            "limit",
        ),
        (json!(doubling), Code::InvalidModel, "limit"),
        (json!("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), Code::InvalidModel, "recursion"),
        (json!("{% macro f() %}{{ raise_exception('no') }}{% endmacro %}{{ f() }}"), Code::InvalidArgument, ": no"),
    ];
    for (template, code, cause) in cases {
        let error = render(template, None).unwrap_err();
        assert!(error.code == code && error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_damaged_tokenizer_file_is_refused() {
    let whole = fixture("byte_fallback/tokenizer.json");
    let with = |pointer: &str, value: Value| {
        let mut json = fixture_json("byte_fallback/tokenizer.json");
        *json.pointer_mut(pointer).unwrap() = value;
        json.to_string().into_bytes()
    };
    let mut files: Vec<_> = (0..whole.len() - 2).step_by(37).map(|length| whole[..length].to_vec()).collect();
    files.push(with("/normalizer", json!({ "type": "Precompiled", "precompiled_charsmap": "?" })));
    files.push(with("/post_processor/special_tokens", json!({})));
    files.push(with("/model/merges", json!([["no", "such"]])));
    files.push(with("/pre_tokenizer", json!({ "type": "FixedLength", "length": 0 })));
    let template = &fixture_json("byte_fallback/tokenizer.json")["post_processor"];
    files.push(with("/post_processor", json!({ "type": "Sequence", "processors": [template, template] })));
    for file in files {
        let error = Tokenizer::from_json(&file, &TokenizerConfig::default()).err().unwrap();
        assert!(error.code == Code::InvalidModel && error.message.starts_with("tokenizer.json: "), "{error}");
    }
}

#[test]
fn a_merge_that_makes_no_token_is_refused() {
    let parse = |prefix: &str, merges: Value| {
        let vocab = json!({ "a": 0, "##b": 1, "ab": 2, "€": 3 });
        let model = json!({ "type": "BPE", "vocab": vocab, "merges": merges, "continuing_subword_prefix": prefix });
        tokenizer_file::parse(json!({ "model": model }).to_string().as_bytes())
    };
    for merges in [json!([["a", "##b"]]), json!(["#version: 0.2", "a ##b"])] {
        assert_eq!(parse("##", merges).unwrap().encode_fast("ab", false).unwrap().get_ids(), [2]);
    }
    // Longer than any token, shorter than the prefix, and cut within a character.
    for (prefix, first, second) in [("", "ab", "ab"), ("##", "a", "a"), ("##", "a", "€")] {
        for merges in [json!([[first, second]]), json!([format!("{first} {second}")])] {
            let error = parse(prefix, merges).err().unwrap();
            assert!(error.code == Code::InvalidModel && error.message.contains("merge 0"), "{error}");
        }
    }
}
