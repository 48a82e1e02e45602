//! The Responses API. The browser tests have OpenAI's own client read these events.

use super::*;
use crate::base::Code;

const REPLY: &str = r#"<think>Hm.</think>One moment.<tool_call>{"name": "tide", "arguments": {"day": 1}}</tool_call>"#;

fn ask(input: Value, fields: Value) -> Value {
    let tool = json!({ "type": "function", "name": "tide", "description": null, "strict": null });
    merged(json!({ "input": input, "instructions": "Be brief", "tools": [tool] }), fields)
}

fn bench() -> Bench {
    let files = TextFiles { chat_template_jinja: Some(&fixture("templates/chatml.jinja")), ..TextFiles::default() };
    let bench = Bench::with_context("byte_level", files, 2000).unwrap();
    bench.say(REPLY);
    bench
}

#[test]
fn reasoning_text_and_calls_are_items_and_their_events_add_up_to_them() {
    let bench = bench();
    let response = bench.response(ask("Go".into(), json!({})));
    let [reasoning, message, call] = &response["output"].as_array().unwrap()[..] else { panic!("{response}") };
    let texts = [&reasoning["summary"][0]["text"], &message["content"][0]["text"], &call["arguments"]];
    assert_eq!(texts, ["Hm.", "One moment.", r#"{"day": 1}"#]);
    assert_eq!([&response["status"], &call["name"]], ["completed", "tide"]);
    assert_eq!(response["usage"]["output_tokens_details"]["reasoning_tokens"], bench.ids("<think>Hm.</think>").len());

    let events = bench.run(ask("Go".into(), json!({ "stream": true }))).unwrap();
    assert!(events.iter().enumerate().all(|(index, event)| event["sequence_number"] == index));
    assert_eq!(events.last().unwrap()["response"]["output"], response["output"]);
    for (index, text) in texts.into_iter().enumerate() {
        let own = events.iter().filter(|event| event["output_index"] == index);
        assert_eq!(own.filter_map(|event| event["delta"].as_str()).collect::<String>(), *text);
    }
    let mut types: Vec<_> = events.iter().map(|event| &event["type"].as_str().unwrap()["response.".len()..]).collect();
    types.dedup();
    let expected = "created in_progress \
        output_item.added reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done \
        reasoning_summary_part.done output_item.done \
        output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done \
        output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed";
    assert_eq!(types.join(" "), expected);

    let cut = bench.response(ask("Go".into(), json!({ "max_output_tokens": 1 })));
    assert_eq!([&cut["status"], &cut["incomplete_details"]["reason"]], ["incomplete", "max_output_tokens"]);
}

#[test]
fn items_that_are_sent_back_whole_or_by_id_make_the_prompt_of_the_same_chat() {
    let bench = bench();
    let output = bench.response(ask("Go".into(), json!({})))["output"].take();
    let id = &output[2]["call_id"];
    let call = json!({ "id": id, "function": { "name": "tide", "arguments": r#"{"day": 1}"# } });
    let messages = json!([
        { "role": "system", "content": "Be brief\n\nBe kind" },
        { "role": "user", "content": "Go" },
        { "role": "assistant", "reasoning_content": "Hm.", "content": "One moment.", "tool_calls": [call] },
        { "role": "tool", "tool_call_id": id, "content": "low" },
    ]);
    let tools = json!([{ "type": "function", "function": { "name": "tide" } }]);
    bench.response(json!({ "messages": messages, "tools": tools }));
    let expected = bench.last_job().0;

    let by_id = |item: &Value| json!({ "type": "item_reference", "id": item["id"] });
    for [reasoning, message] in [[output[0].clone(), output[1].clone()], [by_id(&output[0]), by_id(&output[1])]] {
        let input = json!([
            { "role": "developer", "content": "Be kind" },
            { "type": "message", "role": "user", "content": [{ "type": "input_text", "text": "Go" }] },
            reasoning, message, output[2],
            { "type": "function_call_output", "call_id": id, "output": "low" },
        ]);
        bench.response(ask(input, json!({})));
        assert_eq!(bench.last_job().0, expected);
    }

    let forgetful = self::bench();
    forgetful.response(ask("Go".into(), json!({ "store": false })));
    let error = forgetful.run(ask(json!([by_id(&output[1])]), json!({}))).unwrap_err();
    assert!(error.message.starts_with("input[0].id:") && error.message.contains("store: false"), "{error}");
}

#[test]
fn an_error_names_the_field_that_the_caller_wrote() {
    let bench = bench();
    let picture = json!([{ "role": "user", "content": [{ "type": "input_image" }] }]);
    let cases = [
        (json!({ "input": [] }), "input:"),
        (json!({ "input": picture }), "input:"),
        (json!({ "input": [{ "type": "web_search_call" }] }), "input[0].type:"),
        (json!({ "input": [{ "role": "user", "content": [{ "type": "input_file" }] }] }), "input[0].content[0].type:"),
        (json!({ "input": [{ "type": "function_call", "name": "f" }] }), "input[0].arguments:"),
        (json!({ "max_output_tokens": 0 }), "max_output_tokens:"),
        (json!({ "reasoning": { "effort": 1 } }), "reasoning.effort:"),
        (json!({ "text": { "format": { "type": "json_schema" } } }), "text.format.schema:"),
        (json!({ "tools": [{ "type": "web_search" }] }), "tools[0].type:"),
        (json!({ "tools": [{ "type": "function", "name": "" }] }), "tools[0].name:"),
        (json!({ "tool_choice": { "type": "function", "name": "other" } }), "tool_choice.name:"),
        (json!({ "previous_response_id": "resp_1" }), "previous_response_id is not supported:"),
        (json!({ "messages": [] }), "messages:"),
    ];
    for (fields, start) in cases {
        let error = bench.run(ask("Go".into(), fields)).unwrap_err();
        assert!(error.code == Code::InvalidArgument && error.message.starts_with(start), "{start} {error}");
    }
}

#[test]
fn any_mix_of_items_is_answered_or_refused() {
    let (bench, mut random, mut answered) = (bench(), fastrand::Rng::with_seed(9), 0);
    let kinds = ["message", "reasoning", "function_call", "function_call_output", "item_reference"];
    let names = ["type", "role", "content", "summary", "name", "arguments", "call_id", "output", "id"];
    let values = json!([null, 1, "", "user", "assistant", "system", [], [null], [{ "text": "é" }], {}]);
    for _ in 0..400 {
        let mut item = || {
            let mut item = json!({ "type": random.choice(kinds), "role": "assistant", "content": "a" });
            item = merged(item, json!({ "name": "tide", "arguments": "{", "call_id": "c", "output": "o" }));
            item[random.choice(names).unwrap()] = random.choice(values.as_array().unwrap()).unwrap().clone();
            item
        };
        match bench.run(ask(json!([item(), item(), item()]), json!({ "max_output_tokens": 1 }))) {
            Ok(_) => answered += 1,
            Err(error) => assert_eq!(error.code, Code::InvalidArgument, "{error}"),
        }
    }
    assert!(answered > 50, "{answered}");
}
