use super::*;
use crate::base::Code;

#[test]
fn a_chat_response_has_the_shape_of_openai() {
    let bench = Bench::new("byte_level");
    bench.say("Hi 😀<|im_start|>!");
    let prompt = bench.ids("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n");
    let (given, made) = (prompt.len(), bench.record.borrow().script.len());
    let message = json!({ "role": "assistant", "content": "Hi 😀!", "refusal": null });
    let expected = json!({
        "id": "chatcmpl-0000000000000abc", "object": "chat.completion", "created": 1000, "model": "fake",
        "choices": [{ "index": 0, "message": message, "logprobs": null, "finish_reason": "stop" }],
        "usage": {
            "prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made,
            "prompt_tokens_details": { "cached_tokens": 0 }, "completion_tokens_details": { "reasoning_tokens": 0 },
        },
        "timings": {
            "cache_n": 0, "prompt_n": given, "prompt_ms": 0.0, "prompt_per_token_ms": 0.0, "prompt_per_second": 0.0,
            "predicted_n": made, "predicted_ms": 0.0, "predicted_per_token_ms": 0.0, "predicted_per_second": 0.0,
        },
    });
    assert_eq!(bench.response(chat(json!({}))), expected);
    assert_eq!(bench.last_job().0, prompt);

    let parts = json!([{ "type": "text", "text": "Hel" }, { "type": "text", "text": "lo" }]);
    let again = bench.response(json!({ "messages": [{ "role": "user", "content": parts }] }));
    assert_eq!(again["usage"]["prompt_tokens_details"]["cached_tokens"], given);
    assert!(bench.run(json!({ "messages": [message] })).is_ok());
}

#[test]
fn a_stream_has_a_role_then_text_then_a_reason_then_usage() {
    let bench = Bench::new("byte_level");
    bench.say("x€");
    let chunks = bench.run(chat(json!({ "stream": true, "stream_options": { "include_usage": true } }))).unwrap();
    let (last, chunks) = chunks.split_last().unwrap();
    let steps: Value =
        chunks.iter().map(|c| json!([c["choices"][0]["delta"], c["choices"][0]["finish_reason"]])).collect();
    let role = json!({ "role": "assistant", "content": "" });
    assert_eq!(steps, json!([[role, null], [{ "content": "x" }, null], [{ "content": "€" }, null], [{}, "stop"]]));
    assert!(
        chunks
            .iter()
            .all(|chunk| chunk.get("usage") == Some(&Value::Null) && chunk["object"] == "chat.completion.chunk")
    );
    assert_eq!((&last["choices"], &last["usage"]["completion_tokens"]), (&json!([]), &json!(5)));
}

#[test]
fn streamed_pieces_join_to_the_unstreamed_reply() {
    let mut random = fastrand::Rng::with_seed(5);
    for bench in [Bench::new("byte_level"), Bench::new("byte_fallback")] {
        for round in 0..150 {
            let stop = random.alphabetic().to_string();
            let fields = json!({ "seed": round, "n": 2, "max_tokens": random.u32(1..60), "stop": stop });
            let (body, pairs) = if random.bool() {
                let thinking =
                    json!({ "logprobs": true, "chat_template_kwargs": { "enable_thinking": random.bool() } });
                let pairs = vec![
                    ("/message/content", "/delta/content"),
                    ("/message/reasoning_content", "/delta/reasoning_content"),
                    ("/logprobs/content", "/logprobs/content"),
                ];
                (merged(chat(fields), thinking), pairs)
            } else {
                let pairs = ["/text", "/logprobs/tokens", "/logprobs/text_offset"].map(|path| (path, path)).to_vec();
                (merged(completion(fields), json!({ "logprobs": 1 })), pairs)
            };
            let whole = bench.response(body.clone());
            let chunks = bench.run(merged(body, json!({ "stream": true }))).unwrap();
            for (index, choice) in whole["choices"].as_array().unwrap().iter().enumerate() {
                let pieces = || chunks.iter().map(|chunk| &chunk["choices"][0]).filter(|piece| piece["index"] == index);
                for (in_whole, in_piece) in pairs.iter().chain([&("/finish_reason", "/finish_reason")]) {
                    let joined: Vec<_> = pieces().flat_map(|piece| elements(piece.pointer(in_piece))).collect();
                    assert_eq!(joined, elements(choice.pointer(in_whole)), "round {round}, {in_whole}");
                }
            }
        }
    }
}

/// The items of a list, or the characters of a string.
fn elements(value: Option<&Value>) -> Vec<Value> {
    match value {
        Some(Value::String(text)) => text.chars().map(|letter| letter.to_string().into()).collect(),
        Some(Value::Array(items)) => items.clone(),
        _ => Vec::new(),
    }
}

#[test]
fn a_reply_ends_for_the_right_reason() {
    let bench = Bench::new("byte_level");
    bench.record.borrow_mut().script = [bench.ids("xyz<|im_end|>q</s>"), bench.ids("k").repeat(300)].concat();
    let cases = [
        (json!({}), "xyzq", "stop", 6),
        (json!({ "max_tokens": 6 }), "xyzq", "stop", 6),
        (json!({ "max_tokens": 9, "max_completion_tokens": 2 }), "xy", "length", 2),
        (json!({ "stop": ["q", "yz"] }), "x", "stop", 3),
        (json!({ "stop": "yzz", "max_tokens": 3 }), "xyz", "length", 3),
        (json!({ "stop": "<|im_end|>" }), "xyz", "stop", 4),
        (json!({ "ignore_eos": true, "max_tokens": 8 }), "xyzqkk", "length", 8),
        (json!({ "prompt": vec![9; CONTEXT as usize - 1], "max_tokens": 1e30 }), "x", "length", 1),
    ];
    for (fields, text, reason, count) in cases {
        let response = bench.response(completion(fields));
        let choice = &response["choices"][0];
        let found = json!([choice["text"], choice["finish_reason"], response["usage"]["completion_tokens"]]);
        assert_eq!(found, json!([text, reason, count]));
    }
}

#[test]
fn a_completion_keeps_its_leading_space_and_a_chat_does_not() {
    let template = fixture("templates/headers.jinja");
    let bench =
        Bench::with("byte_fallback", TextFiles { chat_template_jinja: Some(&template), ..TextFiles::default() })
            .unwrap();
    bench.say("the world");
    assert_eq!(bench.choice(completion(json!({})))["text"], " the world");
    assert_eq!(bench.choice(chat(json!({})))["message"]["content"], "the world");
    assert_eq!(bench.last_job().0.iter().filter(|id| **id == 1).count(), 1, "one start token");
}

#[test]
fn reasoning_is_apart_from_the_answer() {
    for bench in [Bench::new("byte_level"), Bench::new("byte_fallback")] {
        for (said, variables) in [
            ("<think>\nOne. Two.\n</think>\n\nYes. No", json!({})),
            ("One. Two.</think>Yes. No", json!({ "enable_thinking": true })),
        ] {
            bench.say(said);
            let message =
                bench.choice(chat(json!({ "stop": ".", "chat_template_kwargs": variables })))["message"].take();
            assert_eq!([&message["reasoning_content"], &message["content"]], ["One. Two.", "Yes"]);
        }
    }
}

#[test]
fn reasoning_tokens_are_those_up_to_the_closing_tag_of_each_choice() {
    let bench = Bench::new("byte_level");
    for (thought, answer) in [("<think>\nOne. Two.\n</think>", "\n\nYes"), ("", "Yes, <think> is a tag")] {
        bench.say(&format!("{thought}{answer}"));
        let usage = bench.response(chat(json!({ "n": 2 })))["usage"].take();
        assert_eq!(usage["completion_tokens_details"]["reasoning_tokens"], 2 * bench.ids(thought).len());
    }
}

#[test]
fn the_last_chunk_alone_has_the_timings() {
    let bench = Bench::new("byte_level");
    bench.say("xy");
    for include_usage in [false, true] {
        let fields = json!({ "n": 2, "stream": true, "stream_options": { "include_usage": include_usage } });
        let chunks = bench.run(chat(fields)).unwrap();
        let (last, earlier) = chunks.split_last().unwrap();
        assert!(earlier.iter().all(|chunk| chunk.get("timings").is_none()));
        assert_eq!(last["timings"]["predicted_n"], 6);
        assert_eq!(last["choices"][0]["finish_reason"] == "stop", !include_usage);
        assert_eq!(last["timings"]["cache_n"] == 0, !include_usage, "the second request is cached");
    }
}

#[test]
fn log_probabilities_come_in_both_shapes() {
    let bench = Bench::new("byte_level");
    bench.say("x€y");
    let first = bench.choice(chat(json!({ "logprobs": true, "top_logprobs": 2 })))["logprobs"]["content"][0].take();
    let x = json!({ "token": "x", "logprob": -0.5, "bytes": [120] });
    let start = json!({ "token": "<s>", "logprob": -9999.0, "bytes": [60, 115, 62] });
    assert_eq!(first, merged(x.clone(), json!({ "top_logprobs": [x, start] })));

    let names = ["x", "bytes:\\xe2", "bytes:\\x82", "bytes:\\xac", "y"];
    let expected = json!({
        "tokens": names, "token_logprobs": vec![-0.5; 5], "top_logprobs": names.map(|name| json!({ name: -0.5 })),
        "text_offset": [0, 1, 1, 1, 2],
    });
    assert_eq!(bench.choice(completion(json!({ "logprobs": 0 })))["logprobs"], expected);
}

#[test]
fn each_prompt_gets_n_choices_and_counts_once() {
    let bench = Bench::new("byte_level");
    let fields = json!({ "prompt": [[7, 8], [9]], "n": 2, "seed": 3, "max_tokens": 9, "ignore_eos": true });
    let response = bench.response(fields.clone());
    let choices = response["choices"].as_array().unwrap();
    assert_eq!(choices.iter().map(|choice| choice["index"].clone()).collect::<Value>(), json!([0, 1, 2, 3]));
    assert_ne!(choices[0]["text"], choices[1]["text"]);
    assert_eq!(choices[0], bench.choice(merged(fields, json!({ "n": 1 }))));
    let counts = ["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| &response["usage"][name]);
    assert_eq!(counts, [3, 36, 39]);
    assert_eq!(response["usage"]["prompt_tokens_details"]["cached_tokens"], 0);
}

#[test]
fn the_checkpoint_gives_defaults_and_end_tokens() {
    let generation = "\u{feff}{\r\n\"temperature\": 0.5, \"top_k\": 20, \"top_p\": 0.75, \"eos_token_id\": [10, 11]}";
    let files = TextFiles {
        generation_config: Some(generation.as_bytes()),
        config: Some(br#"{"eos_token_id": 12}"#),
        ..TextFiles::default()
    };
    let bench = Bench::with("byte_level", files).unwrap();
    for end in [END, 10, 11, 12] {
        bench.record.borrow_mut().script = vec![13, end];
        assert_eq!(bench.response(completion(json!({})))["usage"]["completion_tokens"], 2);
    }
    assert_eq!(
        bench.last_job().1,
        Sampling { temperature: 0.5, top_k: 20, top_p: 0.75, seed: 0xabc, ..Sampling::default() }
    );

    bench.response(completion(json!({
        "temperature": 0, "top_k": -1, "top_p": null, "min_p": 0.25, "seed": -1, "repetition_penalty": 1.5,
        "presence_penalty": -1, "frequency_penalty": 2, "logit_bias": { "7": -100 }, "logprobs": 3,
    })));
    let expected = Sampling {
        temperature: 0.0,
        top_k: 0,
        top_p: 0.75,
        min_p: 0.25,
        seed: u64::MAX,
        repetition_penalty: 1.5,
        presence_penalty: -1.0,
        frequency_penalty: 2.0,
        logit_bias: vec![(7, -100.0)],
        logprobs: Some(3),
    };
    assert_eq!(bench.last_job().1, expected);
    assert_eq!(bench.run(chat(json!({}))).unwrap_err().code, Code::UnsupportedModel, "it has no template");
}

#[test]
fn the_generation_config_can_ask_for_greedy_or_be_wrong() {
    let with = |json: &str| {
        Bench::with("byte_level", TextFiles { generation_config: Some(json.as_bytes()), ..TextFiles::default() })
    };
    let bench = with(r#"{"do_sample": false, "temperature": 0.5}"#).unwrap();
    bench.response(completion(json!({})));
    assert_eq!(bench.last_job().1.temperature, 0.0);
    for field in ["top_p", "eos_token_id"] {
        let error = with(&json!({ field: "x" }).to_string()).err().unwrap();
        assert!(error.code == Code::InvalidModel && error.message.contains(field), "{error}");
    }
}
