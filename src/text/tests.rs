//! Against transformers, on the files that `scripts/fixtures/text.py` writes.

use std::cell::RefCell;
use std::rc::Rc;

use futures::executor::block_on;
use serde_json::{Map, Value, json};

use super::*;
use crate::base::bytes::Bytes;
use crate::base::sandbox::{Sandbox, SandboxModule};
use crate::base::{Code, Result};

/// The text engine in this process. The browser tests have it in its sandbox.
#[derive(Default)]
struct InProcess(RefCell<holdfast_text::Engine>);

thread_local! {
    /// The bytes that all instances have been given.
    static ENGINE_BYTES: RefCell<usize> = const { RefCell::new(0) };
}

impl Sandbox for InProcess {
    fn call(&self, command: &str, input: Bytes) -> Result<Vec<u8>, String> {
        ENGINE_BYTES.with_borrow_mut(|bytes| *bytes += input.in_wasm().len());
        self.0.borrow_mut().call(command, input.in_wasm().into()).map_err(|failure| failure.to_string())
    }

    fn is_broken(&self) -> bool {
        false
    }
}

impl SandboxModule for InProcess {
    fn start(&self, _: u32) -> Result<Box<dyn Sandbox>> {
        Ok(Box::<Self>::default())
    }
}

pub fn engine() -> TextEngine {
    Rc::<InProcess>::default()
}

impl Tokenizer {
    pub fn from_json(file: &[u8], config: &TokenizerConfig) -> Result<Self> {
        Self::new(&engine(), Bytes::Wasm(file), config)
    }

    pub fn ids(&self, text: &str) -> Vec<u32> {
        block_on(self.encode(text)).unwrap()
    }

    pub fn input_ids(&self, text: &str) -> Result<Vec<u32>> {
        block_on(self.encode_input(text, usize::MAX)).map(|encoded| encoded.ids)
    }
}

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
    ChatTemplate::new(&engine(), &config).render(&Conversation {
        messages: &[],
        tools,
        variables: &Map::new(),
        local_time: 0,
    })
}

#[test]
fn ids_and_decoded_text_equal_those_of_transformers() {
    for (kind, cases) in fixture_json("expected.json")["texts"].as_object().unwrap() {
        let tokenizer = tokenizer(kind);
        for case in cases.as_array().unwrap() {
            let text = case["text"].as_str().unwrap();
            let ids = tokenizer.ids(text);
            let input_ids = tokenizer.input_ids(text).unwrap();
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
            config.set_template("default", &source);
            let prompt = ChatTemplate::new(&engine(), &config).render(&Conversation {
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
    let starts = |kind, text| tokenizer(kind).input_ids(text).unwrap().iter().take_while(|id| **id == 1).count();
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
        Tokenizer::from_json(json!({ "model": model }).to_string().as_bytes(), &TokenizerConfig::default())
    };
    for merges in [json!([["a", "##b"]]), json!(["#version: 0.2", "a ##b"])] {
        assert_eq!(parse("##", merges).unwrap().ids("ab"), [2]);
    }
    // Longer than any token, shorter than the prefix, and cut within a character.
    for (prefix, first, second) in [("", "ab", "ab"), ("##", "a", "a"), ("##", "a", "€")] {
        for merges in [json!([[first, second]]), json!([format!("{first} {second}")])] {
            let error = parse(prefix, merges).err().unwrap();
            assert!(error.code == Code::InvalidModel && error.message.contains("merge 0"), "{error}");
        }
    }
}

/// The library by itself, on a whole text.
fn reference(kind: &str) -> tokenizers::Tokenizer {
    let mut tokenizer = tokenizers::Tokenizer::from_bytes(fixture(&format!("{kind}/tokenizer.json"))).unwrap();
    tokenizer.with_padding(None).with_truncation(None).unwrap();
    tokenizer
}

/// Words, runs of one character, scripts without spaces, and special tokens.
fn varied_text(random: &mut fastrand::Rng, bytes: usize) -> String {
    let pieces = ["the ", "kelp", " grows", "\n", " ", "7", "é", "海藻", "😀", "</s>", "'s", "\t", "a", "."];
    let mut text = String::new();
    while text.len() < bytes {
        let times = if random.u8(..) < 4 { random.usize(..900) } else { 1 };
        text += &random.choice(pieces).unwrap().repeat(times);
    }
    text
}

#[test]
fn a_long_text_in_pieces_has_the_ids_of_the_whole() {
    let mut random = fastrand::Rng::with_seed(9);
    for kind in fixture_json("expected.json")["texts"].as_object().unwrap().keys() {
        let (tokenizer, reference) = (tokenizer(kind), reference(kind));
        for text in [varied_text(&mut random, 300_000), "7".repeat(140_000), "海".repeat(50_000)] {
            let expected = reference.encode_fast(text.as_str(), false).unwrap();
            assert!(tokenizer.ids(&text) == expected.get_ids(), "{kind}: {text:.20}");
        }
    }
}

#[test]
fn the_start_of_a_text_is_right_and_costs_what_is_wanted() {
    let mut random = fastrand::Rng::with_seed(10);
    for kind in fixture_json("expected.json")["texts"].as_object().unwrap().keys() {
        let (tokenizer, text) = (tokenizer(kind), varied_text(&mut random, 100_000));
        let all = tokenizer.ids(&text);
        for wanted in (0..20).map(|_| random.usize(1..300)) {
            ENGINE_BYTES.set(0);
            let Encoded { ids, is_whole } = block_on(tokenizer.encode_start(&text, wanted, None)).unwrap();
            assert!(!is_whole && ids[..wanted] == all[..wanted], "{kind}, {wanted}");
            assert!(ENGINE_BYTES.take() < 20_000, "{kind}, {wanted}");
        }
    }
}

#[test]
fn protected_special_tokens_are_spelled_as_the_library_would_without_them() {
    for kind in ["byte_level", "byte_fallback"] {
        let (tokenizer, mut plain) = (tokenizer(kind), reference(kind));
        plain.set_encode_special_tokens(true);
        for text in ["a </s> b", "</s></s>", "\u{fdd0}<s>\u{fdd1}", "</</s>s>"] {
            let mut marked = text.to_owned();
            let marker = tokenizer.protect(vec![&mut marked], text).unwrap();
            assert!(marker.is_some(), "{kind}: {text}");
            let ids = block_on(tokenizer.encode_start(&marked, usize::MAX, marker)).unwrap().ids;
            assert_eq!(ids, plain.encode_fast(text, false).unwrap().get_ids(), "{kind}: {text}");
        }
        assert_eq!(tokenizer.protect(vec![&mut "a < s >".into()], "").unwrap(), None);
    }
}
