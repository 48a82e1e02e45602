//! The request layer on a fake engine.

mod budgeting;
mod concurrency;
mod formats;
mod prompts;
mod replies;
mod responses;
mod tools;
mod validation;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::engine::{Engine, GenerationJob, Sampled, Sampling};
use super::model::{LanguageCall, LanguageModel};
use super::model_text::{ModelText, TextFiles};
use super::openai::request::{Arrival, Endpoint};
use crate::base::bytes::Bytes;
use crate::base::sandbox::{Sandbox, SandboxModule};
use crate::base::{Result, Signal};
use crate::text::tests::{engine, fixture};

const CONTEXT: u32 = 200;
/// Larger than the tokenizers'.
const VOCABULARY: u32 = 400;
const END: u32 = 2;

#[derive(Default)]
struct FakeRecord {
    /// What the engine says next. After that it draws tokens from the seed.
    script: Vec<u32>,
    jobs: Vec<(Vec<u32>, Sampling)>,
}

/// With its context length.
struct FakeEngine(Rc<RefCell<FakeRecord>>, u32);

async fn yield_once() {
    let mut first = true;
    poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::take(&mut first) { Poll::Pending } else { Poll::Ready(()) }
    })
    .await
}

impl Engine for FakeEngine {
    fn context_length(&self) -> u32 {
        self.1
    }

    fn vocab_size(&self) -> u32 {
        VOCABULARY
    }

    fn parallel(&self) -> u32 {
        1
    }

    fn generate(&self, job: GenerationJob) -> LocalBoxFuture<'static, Result<u32>> {
        assert!(job.max_tokens >= 1 && job.prompt.len() as u32 + job.max_tokens <= self.1);
        let previous = self.0.borrow().jobs.last().map(|(prompt, _)| prompt.clone()).unwrap_or_default();
        self.0.borrow_mut().jobs.push((job.prompt.to_vec(), job.sampling.clone()));
        let reused = previous.iter().zip(&*job.prompt).take_while(|(a, b)| a == b).count() as u32;
        let script = self.0.borrow().script.clone();
        async move { Self::say(job, script).await.map(|()| reused) }.boxed_local()
    }
}

impl FakeEngine {
    async fn say(mut job: GenerationJob, script: Vec<u32>) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(job.sampling.seed);
        for step in 0..job.max_tokens as usize {
            yield_once().await;
            let token = script.get(step).copied().unwrap_or_else(|| random.u32(..VOCABULARY));
            let top =
                [(token, -0.5), (1, f32::NEG_INFINITY)].into_iter().take(job.sampling.logprobs.unwrap_or(0) as usize);
            if !job.listener.accept(Sampled { token, logprob: -0.5, top: top.collect() })? {
                break;
            }
        }
        job.listener.finish()
    }
}

/// Allows anything. The browser tests have the real grammar engine.
struct FakeSandbox;

impl Sandbox for FakeSandbox {
    fn call(&self, _: &str, _: Bytes) -> Result<Vec<u8>, String> {
        Ok(Vec::new())
    }

    fn is_broken(&self) -> bool {
        false
    }
}

impl SandboxModule for FakeSandbox {
    fn start(&self, _: u32) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(Self))
    }
}

struct Submitted {
    task: LocalBoxFuture<'static, Result<()>>,
    abort: Signal,
    received: Rc<RefCell<Vec<Value>>>,
}

struct Bench {
    model: LanguageModel<FakeEngine>,
    record: Rc<RefCell<FakeRecord>>,
}

impl Bench {
    fn new(kind: &str) -> Self {
        Self::with(
            kind,
            TextFiles { chat_template_jinja: Some(&fixture("templates/chatml.jinja")), ..TextFiles::default() },
        )
        .unwrap()
    }

    fn with(kind: &str, files: TextFiles) -> Result<Self> {
        Self::with_context(kind, files, CONTEXT)
    }

    fn with_context(kind: &str, files: TextFiles, context: u32) -> Result<Self> {
        Self::with_special(kind, files, context, &[])
    }

    /// The tokenizer gets more `special` tokens.
    fn with_special(kind: &str, files: TextFiles, context: u32, special: &[&str]) -> Result<Self> {
        let mut tokenizer: Value = serde_json::from_slice(&fixture(&format!("{kind}/tokenizer.json"))).unwrap();
        let added = tokenizer["added_tokens"].as_array_mut().unwrap();
        let (first, last) = (added[0].clone(), added.iter().filter_map(|token| token["id"].as_u64()).max().unwrap());
        added.extend(
            special
                .iter()
                .zip(last + 1..)
                .map(|(text, id)| merged(first.clone(), json!({ "id": id, "content": text }))),
        );
        let text = ModelText::from_files(
            &engine(),
            Bytes::Wasm(tokenizer.to_string().as_bytes()),
            TextFiles { tokenizer_config: Some(&fixture(&format!("{kind}/tokenizer_config.json"))), ..files },
        )?;
        let record = Rc::<RefCell<FakeRecord>>::default();
        Ok(Self { model: LanguageModel::new("fake", text, FakeEngine(record.clone(), context)), record })
    }

    fn ids(&self, text: &str) -> Vec<u32> {
        block_on(self.model.tokenize(text.into()).unwrap()).unwrap()
    }

    /// Makes the engine say `text` and then the end token.
    fn say(&self, text: &str) {
        self.record.borrow_mut().script = [self.ids(text), vec![END]].concat();
    }

    fn last_job(&self) -> (Vec<u32>, Sampling) {
        self.record.borrow().jobs.last().unwrap().clone()
    }

    /// A body with `input` is for the Responses API.
    fn submit(&self, body: Value) -> Result<Submitted> {
        let (is_response, (call, received)) = (body.get("input").is_some(), Self::call(body));
        let abort = call.abort.clone();
        let task = if is_response { self.model.submit_response(call) } else { self.model.submit(call) }?;
        Ok(Submitted { task, abort, received })
    }

    fn count(&self, body: Value) -> Result<usize> {
        block_on(self.model.count_tokens(Self::call(body).0)?)
    }

    /// With what its sink receives.
    fn call(body: Value) -> (LanguageCall, Rc<RefCell<Vec<Value>>>) {
        let is_chat = body.get("messages").or(body.get("input")).is_some();
        let endpoint = if is_chat { Endpoint::Chat } else { Endpoint::Completions };
        let (abort, received) = (Signal::default(), Rc::<RefCell<Vec<Value>>>::default());
        let store = received.clone();
        let sink = Box::new(move |value| {
            store.borrow_mut().push(value);
            Ok(())
        });
        let arrival = Arrival { unix_time: 1000, local_time: 1000, entropy: 0xabc };
        let load_engine = Rc::new(|| async { Ok(Rc::new(FakeSandbox) as Rc<dyn SandboxModule>) }.boxed_local());
        let (pictures, accepted) = (Vec::new(), Box::new(|| Ok(())));
        (LanguageCall { endpoint, body, pictures, arrival, abort, accepted, sink, load_engine }, received)
    }

    fn run(&self, body: Value) -> Result<Vec<Value>> {
        let submitted = self.submit(body)?;
        block_on(submitted.task)?;
        Ok(submitted.received.take())
    }

    fn response(&self, body: Value) -> Value {
        let [response] = self.run(body).unwrap().try_into().unwrap();
        response
    }

    fn choice(&self, body: Value) -> Value {
        self.response(body)["choices"][0].take()
    }
}

fn merged(mut body: Value, fields: Value) -> Value {
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

fn chat(fields: Value) -> Value {
    merged(json!({ "messages": [{ "role": "user", "content": "Hello" }] }), fields)
}

fn completion(fields: Value) -> Value {
    merged(json!({ "prompt": "Hello" }), fields)
}
