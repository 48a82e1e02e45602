use super::*;

const WEATHER: &str = r#"{"name": "weather", "arguments": {"city": "Tromsø } \" <", "days": [1, {}]}}"#;
const ARGUMENTS: &str = r#"{"city": "Tromsø } \" <", "days": [1, {}]}"#;

pub fn bench(template: &str) -> Bench {
    // That one knows no tools, and insists that the roles take turns.
    let folder = if template == "alternating" { "templates" } else { "tool_templates" };
    let template = fixture(&format!("{folder}/{template}.jinja"));
    let files = TextFiles { chat_template_jinja: Some(&template), ..TextFiles::default() };
    Bench::with_context("byte_level", files, 2000).unwrap()
}

fn with_tools(fields: Value) -> Value {
    let tool = |name| json!({ "type": "function", "function": { "name": name } });
    chat(merged(json!({ "tools": [tool("weather"), tool("clock")] }), fields))
}

fn tagged(json: &str) -> String {
    format!("<tool_call>\n{json}\n</tool_call>")
}

/// The text, the calls and the finish reason, having checked that a stream gives the same.
pub fn read(bench: &Bench, reply: &str, fields: Value) -> Value {
    bench.say(reply);
    let choice = bench.choice(with_tools(fields.clone()));
    let calls = choice["message"]["tool_calls"].as_array().cloned().unwrap_or_default();

    let (mut text, mut streamed) = (String::new(), Vec::<Value>::new());
    for chunk in bench.run(with_tools(merged(fields, json!({ "stream": true })))).unwrap() {
        let delta = &chunk["choices"][0]["delta"];
        text += delta["content"].as_str().unwrap_or_default();
        for mut piece in delta["tool_calls"].as_array().cloned().unwrap_or_default() {
            let index = piece.as_object_mut().unwrap().shift_remove("index").unwrap().as_u64().unwrap() as usize;
            match streamed.get_mut(index).map(|call| &mut call["function"]["arguments"]) {
                Some(Value::String(so_far)) => *so_far += piece["function"]["arguments"].as_str().unwrap(),
                _ => streamed.push(piece),
            }
        }
    }
    assert_eq!((text.as_str(), &streamed), (choice["message"]["content"].as_str().unwrap_or_default(), &calls));
    let calls: Vec<_> =
        calls.iter().map(|call| json!([call["function"]["name"], call["function"]["arguments"]])).collect();
    json!([choice["message"]["content"], calls, choice["finish_reason"]])
}

pub fn prompt(bench: &Bench, body: Value) -> String {
    bench.response(merged(body, json!({ "max_tokens": 1 })));
    bench.model.detokenize(&bench.last_job().0.into()).unwrap()
}

#[test]
fn tagged_calls_are_read_and_all_else_is_text() {
    let (weather, clock) = (json!(["weather", ARGUMENTS]), json!(["clock", "{}"]));
    let unknown = tagged(r#"{"name": "rm", "arguments": {}}"#);
    let cases = [
        (tagged(WEATHER), json!([null, [weather], "tool_calls"])),
        (
            format!("One <b>\n\n{}\n{}", tagged(WEATHER), tagged(r#"{"name":"clock"}"#)),
            json!(["One <b>", [weather, clock], "tool_calls"]),
        ),
        (format!("<think>{}</think>\n{}", tagged("{}"), tagged(WEATHER)), json!([null, [weather], "tool_calls"])),
        (tagged(r#"{"arguments": {"a": 1}, "name": "clock"}"#), json!([null, [["clock", r#"{"a":1}"#]], "tool_calls"])),
        (tagged(r#"{"name": "clock", "arguments": "{}"}"#), json!([null, [clock], "tool_calls"])),
        (tagged(r#"{"name": "clock", "arguments": {}"#) + " Done", json!(["Done", [clock], "tool_calls"])),
        (tagged(r#"{"name": "clock", "note": {"a": 1}}"#), json!([null, [clock], "tool_calls"])),
        (unknown.clone(), json!([unknown, [], "stop"])),
        (" a <tool_call> b <tool ".into(), json!([" a <tool_call> b <tool ", [], "stop"])),
        (WEATHER.into(), json!([WEATHER, [], "stop"])),
    ];
    for template in ["hermes", "alternating"] {
        for (reply, expected) in cases.iter().filter(|(reply, _)| template == "hermes" || !reply.contains("think")) {
            assert_eq!(read(&bench(template), reply, json!({})), *expected, "{reply}");
        }
    }
}

#[test]
fn a_llama_call_is_the_whole_reply() {
    let call = WEATHER.replace("arguments", "parameters");
    let weather = json!(["weather", ARGUMENTS]);
    let cases = [
        (call.clone(), json!([null, [weather], "tool_calls"])),
        (format!("\n{call}; {call}"), json!([null, [weather, weather], "tool_calls"])),
        (format!("Say {call}"), json!([format!("Say {call}"), [], "stop"])),
        (r#"{"name": "clock"} ok"#.into(), json!([r#"{"name": "clock"} ok"#, [], "stop"])),
        ("{ oops".into(), json!(["{ oops", [], "stop"])),
    ];
    for (reply, expected) in cases {
        assert_eq!(read(&bench("llama"), &reply, json!({})), expected, "{reply}");
    }
}

#[test]
fn other_fields_bear_on_calls() {
    let (bench, one) = (bench("hermes"), tagged(WEATHER));
    let called = json!([null, [["weather", ARGUMENTS]], "tool_calls"]);
    assert_eq!(read(&bench, &one.repeat(2), json!({ "parallel_tool_calls": false })), called);
    assert_eq!(read(&bench, &one, json!({ "stop": "city" })), called);
    assert_eq!(read(&bench, &one, json!({ "tool_choice": "none" })), json!([one, [], "stop"]));
    let quoting = json!({ "quote": r#"<tool_call>{}"# }).to_string();
    let json_object = json!({ "response_format": { "type": "json_object" } });
    assert_eq!(read(&bench, &quoting, json_object), json!([quoting, [], "stop"]));

    let cut = read(&bench, &one, json!({ "max_tokens": bench.ids(&one[..one.find("Trom").unwrap()]).len() }));
    assert_eq!(cut, json!([null, [["weather", r#"{"city": ""#]], "length"]));
}

#[test]
fn arguments_stream_and_ids_differ() {
    let bench = bench("hermes");
    bench.say(&tagged(WEATHER).repeat(2));
    let chunks = bench.run(with_tools(json!({ "stream": true, "n": 2 }))).unwrap();
    let pieces: Vec<_> = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["tool_calls"].get(0)).collect();
    let ids: std::collections::HashSet<_> = pieces.iter().filter_map(|piece| piece["id"].as_str()).collect();
    assert!(ids.len() == 4 && pieces.len() > 40, "{ids:?} in {} pieces", pieces.len());
}

#[test]
fn any_text_is_kept_or_read_as_calls() {
    let words =
        ["<tool_call>", "</tool_call>", "{", "}", "]", "\"", "\\", " ", "é", "<", r#"{"name":"clock","arguments":"#];
    let mut random = fastrand::Rng::with_seed(8);
    for bench in [bench("hermes"), bench("llama")] {
        for _ in 0..400 {
            let reply: String = (0..random.usize(..8)).map(|_| random.choice(words).unwrap()).collect();
            let found = read(&bench, &reply, json!({}));
            assert!(found[1] != json!([]) || found[0] == reply, "{reply:?} gave {found}");
        }
    }
}

#[test]
fn each_template_is_shown_tools_calls_and_results() {
    let call = |name| json!({ "id": "a", "function": { "name": name, "arguments": "{\"n\":1}" } });
    let result = |text| json!({ "role": "tool", "tool_call_id": "a", "content": text });
    let body = with_tools(json!({ "messages": [
        { "role": "user", "content": "Q" },
        { "role": "assistant", "content": null, "tool_calls": [call("weather"), call("clock")] },
        result("R1"), result("R2"),
    ] }));
    let cases = [
        ("hermes", ["<tools>{\"type\": \"function\"", "{\"name\": \"clock\", \"arguments\": {\"n\": 1}}", "tool\nR2"]),
        ("llama", ["\"name\": \"weather\"", "{\"name\": \"clock\", \"parameters\": {\"n\": 1}}", "[ipython]\"R2\""]),
        (
            "alternating",
            [
                "functions:\n{\"name\":\"weather\"}\n",
                "</tool_call>\n<tool_call>\n{\"name\": \"clock\", \"arguments\": {\"n\":1}}\n</tool_call>",
                "R1\n</tool_response>\n<tool_response>\nR2",
            ],
        ),
    ];
    for (template, parts) in cases {
        let prompt = prompt(&bench(template), body.clone());
        assert!(parts.iter().all(|part| prompt.contains(part)), "{prompt}");
    }
    assert!(!prompt(&bench("hermes"), with_tools(json!({ "tool_choice": "none" }))).contains("weather"));
}

#[test]
fn a_wrong_tool_or_format_is_named_by_its_path() {
    let function = |function| json!({ "type": "function", "function": function });
    let named = function(json!({ "name": "f" }));
    let cases = [
        (json!({ "tools": [{ "type": "custom" }] }), "tools[0].type:"),
        (json!({ "tools": [function(json!({ "name": "a b" }))] }), "tools[0].function.name:"),
        (json!({ "tools": [named, named] }), "tools[1].function.name:"),
        (
            json!({ "tools": [function(json!({ "name": "f", "parameters": { "type": "array" } }))] }),
            "tools[0].function.parameters:",
        ),
        (json!({ "tool_choice": named }), "tool_choice.function.name:"),
        (json!({ "tool_choice": "any" }), "tool_choice:"),
        (json!({ "tool_choice": "required", "ignore_eos": true }), "ignore_eos:"),
        (
            json!({ "response_format": { "type": "json_schema", "json_schema": {} } }),
            "response_format.json_schema.schema:",
        ),
        (json!({ "response_format": { "type": "json_object", "schema": {} } }), "response_format.schema:"),
    ];
    for (fields, path) in cases {
        let error = bench("hermes").run(with_tools(fields)).unwrap_err();
        assert!(error.message.starts_with(path), "{error}");
    }
}
