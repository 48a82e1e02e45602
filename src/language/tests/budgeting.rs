//! Counting a chat's tokens, and making it fit.

use super::*;
use crate::base::Code;
use crate::text::MAX_TEXT_BYTES;

/// Turns of a user's message and what follows it. The first may be the assistant's greeting.
fn random_turns(random: &mut fastrand::Rng) -> Vec<Vec<Value>> {
    let say = |random: &mut fastrand::Rng, role: &str| {
        let length = [1, 5, 12, 12, 120][random.usize(..5)];
        let text: String = (0..random.usize(..length)).map(|_| ["the ", "x", "é", "</s>"][random.usize(..4)]).collect();
        json!({ "role": role, "content": text })
    };
    let mut turns = Vec::from_iter(random.bool().then(|| vec![say(random, "assistant")]));
    for _ in 0..random.usize(1..14) {
        let roles = ["user", "assistant", "assistant", "system"];
        turns.push(roles[..[1, 1, 2, 2, 2, 3, 4][random.usize(..7)]].iter().map(|role| say(random, role)).collect());
    }
    turns
}

#[test]
fn truncation_keeps_the_system_and_the_most_turns_that_leave_room() {
    let (bench, mut random, mut cut) = (Bench::new("byte_level"), fastrand::Rng::with_seed(8), 0);
    bench.say("");
    for _ in 0..60 {
        let (turns, max_tokens) = (random_turns(&mut random), random.bool().then(|| random.usize(1..15).pow(2) + 5));
        let request = |dropped: usize| {
            let systems = turns[..dropped].iter().flatten().filter(|message| message["role"] == "system");
            let kept: Vec<_> = systems.chain(turns[dropped..].iter().flatten()).cloned().collect();
            let messages = [vec![json!({ "role": "system", "content": "Be" })], kept].concat();
            json!({ "messages": messages, "max_tokens": max_tokens })
        };
        let room = max_tokens.unwrap_or(CONTEXT as usize / 4);
        let fits = |&dropped: &usize| bench.count(request(dropped)).unwrap() + room <= CONTEXT as usize;
        let dropped = (0..turns.len()).find(fits).unwrap_or(turns.len() - 1);
        let truncated = merged(request(0), json!({ "truncation": "auto" }));
        let prompt_of = |body| bench.run(body).map(|_| bench.last_job().0).map_err(|error| error.sizes);
        assert_eq!(prompt_of(truncated.clone()), prompt_of(request(dropped)), "{truncated}");
        assert_eq!(bench.count(truncated).unwrap(), bench.count(request(dropped)).unwrap());
        cut += usize::from((1..turns.len() - 1).contains(&dropped));
    }
    assert!(cut > 10, "{cut}");
}

#[test]
fn turns_that_no_template_could_take_are_dropped_unread() {
    let bench = Bench::new("byte_level");
    let mut messages = vec![json!({ "role": "user", "content": "x".repeat(MAX_TEXT_BYTES + 1) })];
    assert_eq!(bench.count(json!({ "messages": messages })).unwrap_err().code, Code::ContextOverflow);
    messages.extend(vec![json!({ "role": "user", "content": "Hello" }); 50_000]);
    let response = bench.response(json!({ "messages": messages, "truncation": "auto", "max_tokens": 20 }));
    assert!((160..=180).contains(&response["usage"]["prompt_tokens"].as_u64().unwrap()));
}

#[test]
fn a_count_is_the_length_of_the_prompt_and_an_overflow_carries_it() {
    let bench = Bench::new("byte_level");
    let tools = json!({ "tools": [{ "type": "function", "function": { "name": "f" } }], "max_tokens": 1 });
    let roomy = tools::bench("alternating");
    let counted = roomy.count(chat(tools.clone())).unwrap();
    assert_eq!(roomy.response(chat(tools))["usage"]["prompt_tokens"], counted);

    let long = |letters| json!({ "messages": [{ "role": "user", "content": "x".repeat(letters) }] });
    let frame = bench.count(long(0)).unwrap();
    assert_eq!(bench.count(long(100_000)).unwrap(), frame + 100_000);
    assert_eq!(bench.run(long(9000)).unwrap_err().sizes, Some([frame as u32 + 9000, CONTEXT]));
    for letters in [100_000, MAX_TEXT_BYTES + 1] {
        let [at_least, context] = bench.run(long(letters)).unwrap_err().sizes.unwrap();
        assert!(context == CONTEXT && (CONTEXT..100_000).contains(&at_least));
    }
}
