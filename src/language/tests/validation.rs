use super::*;
use crate::base::Code;

#[test]
fn a_wrong_or_unsupported_field_is_named() {
    let bench = Bench::new("byte_level");
    let chat_fields = json!([
        { "temperature": -1 }, { "temperature": "hot" }, { "top_p": 1.5 }, { "top_k": 1.5 }, { "min_p": 2 },
        { "max_tokens": 0 }, { "max_completion_tokens": -3 }, { "n": 0 }, { "n": 129 }, { "seed": 0.5 },
        { "stop": "" }, { "stop": [1] }, { "stream": 1 }, { "stream_options": {} }, { "logprobs": 3 },
        { "top_logprobs": 2 }, { "top_logprobs": 21, "logprobs": true }, { "presence_penalty": 3 },
        { "repetition_penalty": 0 }, { "logit_bias": { "400": 1 } }, { "logit_bias": { "x": 1 } },
        { "logit_bias": { "1": 101 } }, { "messages": [] }, { "messages": "Hello" }, { "ignore_eos": "yes" },
        { "chat_template_kwargs": { "messages": [] } }, { "tools": [{}] }, { "tool_choice": "required" },
        { "response_format": { "type": "json_schema" } }, { "audio": {} }, { "store": true }, { "temprature": 1 },
        { "truncation": true }, { "reasoning_effort": "some" }, { "continue_final_message": true },
    ]);
    let completion_fields = json!([
        { "prompt": "" }, { "prompt": [] }, { "prompt": null }, { "prompt": [1, -1] }, { "prompt": [400] },
        { "prompt": ["a", 1] }, { "echo": true }, { "suffix": "x" }, { "best_of": 2 }, { "logprobs": true },
        { "n": 128, "prompt": ["a", "b"] },
    ]);
    for (list, body) in [(chat_fields, chat as fn(Value) -> Value), (completion_fields, completion)] {
        for fields in list.as_array().unwrap() {
            let name = fields.as_object().unwrap().keys().next().unwrap();
            let error = bench.run(body(fields.clone())).err().unwrap_or_else(|| panic!("accepted {fields}"));
            assert!(error.code == Code::InvalidArgument && error.message.starts_with(name), "{fields}: {error}");
        }
    }
    assert!(bench.record.borrow().jobs.is_empty());
}

#[test]
fn a_wrong_message_is_named_by_its_path() {
    let bench = Bench::new("byte_level");
    let call = json!({ "function": { "name": "f", "arguments": {} } });
    let cases = [
        (json!(null), "messages[0]:"),
        (json!({ "role": "robot", "content": "" }), "messages[0].role:"),
        (json!({ "role": "user" }), "messages[0].content:"),
        (json!({ "role": "user", "content": [{ "type": "input_audio" }] }), "messages[0].content[0].type:"),
        (json!({ "role": "assistant", "audio": {} }), "messages[0].audio:"),
        (json!({ "role": "assistant", "tool_calls": [call] }), "messages[0].tool_calls[0].function.arguments:"),
    ];
    for (message, path) in cases {
        let error = bench.run(json!({ "messages": [message] })).unwrap_err();
        assert!(error.message.starts_with(path), "{error}");
    }
}

#[test]
fn fields_that_ask_for_nothing_pass() {
    let fields = json!({
        "model": "any", "user": "u", "store": false, "tools": [], "tool_choice": "none", "audio": null, "stop": [],
        "response_format": { "type": "text" }, "max_tokens": 1,
    });
    assert_eq!(Bench::new("byte_level").response(chat(fields))["usage"]["completion_tokens"], 1);
}

#[test]
fn an_overflow_gives_both_numbers() {
    let bench = Bench::new("byte_level");
    for (prompt, size) in [
        (json!(vec![9; 200]), "200 tokens"),
        (json!("x".repeat(321)), "321 tokens"),
        (json!("x".repeat(5_000_000)), "5000000 bytes"),
    ] {
        let error = bench.run(json!({ "prompt": prompt, "stream": true })).err().unwrap();
        assert!(
            error.code == Code::ContextOverflow
                && error.message.contains(&format!("has {size}"))
                && error.message.contains("200 tokens"),
            "{error}"
        );
    }
}

#[test]
fn any_mix_of_fields_is_answered_or_refused() {
    let bench = Bench::new("byte_fallback");
    let names =
        ["prompt", "n", "stop", "seed", "top_k", "max_tokens", "logprobs", "logit_bias", "stream", "stream_options"];
    let values =
        json!([null, true, 0, 2, -1, 1e300, u64::MAX, "", "é", "é".repeat(99), [], [[]], [399], ["é"], {}, { "0": 0 }]);
    let (mut random, mut answered) = (fastrand::Rng::with_seed(6), 0);
    for _ in 0..1500 {
        let mut body = [chat, completion][random.usize(..2)](json!({ "max_tokens": 2 }));
        for _ in 0..random.usize(1..4) {
            body[random.choice(names).unwrap()] = random.choice(values.as_array().unwrap()).unwrap().clone();
        }
        match bench.run(body) {
            Ok(_) => answered += 1,
            Err(error) => assert!(matches!(error.code, Code::InvalidArgument | Code::ContextOverflow), "{error}"),
        }
    }
    assert!(answered > 50, "{answered}");
}
