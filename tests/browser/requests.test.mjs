// Requests as an app makes them, on the tiny Llama: streams, order, cancellation and errors.
/* global collect, runtime */
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest, expectedCases, onOnePage } from '../support/browser.mjs';

const [SHORT, CHAT] = expectedCases('llama');
const GREEDY = { prompt: SHORT.prompt, temperature: 0, max_tokens: SHORT.tokens.length };
/** Long enough to be running still when a test stops it. */
const ENDLESS = { prompt: 'The tide', ignore_eos: true, seed: 1 };

/** The page has a `runtime`, `collect(stream)` and the two requests above. */
const subtest = onOnePage(browserTest, 'requests to a language model', (page) =>
  page.evaluate(
    async (requests) => {
      const collect = async (stream) => Array.fromAsync(await stream);
      Object.assign(globalThis, requests, { collect, runtime: await holdfast.createRuntime() });
    },
    { GREEDY, ENDLESS },
  ),
);

/** Gives the page a new `model`, which must still answer afterwards. */
function modelTest(name, body) {
  subtest(name, async (page) => {
    await page.evaluate(async (source) => {
      globalThis.model = await holdfast.loadLanguageModel(source, { cache: false, runtime });
    }, TINY_LLAMA);
    await body(page);
    assert.equal((await page.evaluate(() => model.completions.create(GREEDY))).choices[0].text, SHORT.text);
  });
}

modelTest('chat gives the text of transformers, whole and streamed', async (page) => {
  const request = { messages: CHAT.messages, temperature: 0, max_tokens: CHAT.tokens.length };
  const { whole, chunks } = await page.evaluate(async (request) => {
    const streamed = { ...request, stream: true, stream_options: { include_usage: true } };
    const whole = await model.chat.completions.create(request);
    return { whole, chunks: await collect(model.chat.completions.create(streamed)) };
  }, request);
  assert.deepEqual([whole.choices[0].message.content, whole.choices[0].finish_reason], [CHAT.text, 'length']);
  assert.equal(whole.usage.prompt_tokens, CHAT.promptIds.length);
  assert.ok(Math.abs(whole.created - Date.now() / 1000) < 300);
  const { usage } = chunks.pop();
  assert.equal(chunks.map((chunk) => chunk.choices[0].delta.content).join(''), CHAT.text);
  assert.equal(usage.completion_tokens, CHAT.tokens.length);
  assert.ok(usage.prompt_tokens_details.cached_tokens >= CHAT.promptIds.length - 1);
});

modelTest('ids, stop strings and odd text cross into the wasm intact', async (page) => {
  const stop = SHORT.text.slice(4, 11);
  const found = await page.evaluate(async (stop) => {
    const ids = await model.tokenize(GREEDY.prompt);
    const { choices } = await model.completions.create({ ...GREEDY, prompt: Uint32Array.from(ids), stop });
    const odd = await model.detokenize(await model.tokenize('\ufeff😀\0\ud83d<|im_end|>'));
    return [ids, choices[0].text, choices[0].finish_reason, odd];
  }, stop);
  assert.deepEqual(found, [SHORT.promptIds, SHORT.text.slice(0, 4), 'stop', '\ufeff😀\0\ufffd<|im_end|>']);
});

modelTest('a wrong request rejects create itself, with the field', async (page) => {
  const errors = await page.evaluate(() => {
    const create = (fields, options) => () => model.completions.create({ ...GREEDY, stream: true, ...fields }, options);
    const cycle = {};
    cycle.self = cycle;
    const actions = [
      create({ prompt: Array(1500).fill(5) }),
      create({ temperature: NaN }),
      create({ cycle }),
      create({}, { signal: {} }),
      () => model.chat.completions.create(),
      () => model.tokenize(5),
      () => model.detokenize([1, -1]),
    ];
    return Promise.all(actions.map(failure));
  });
  const places = ['prompt', 'temperature', 'request', 'signal', 'the top level', 'text', 'ids[1]'];
  assert.deepEqual(
    errors.map(({ typed, code, message }) => [typed, code, message.split(':')[0]]),
    places.map((place, index) => [true, index ? 'invalid-argument' : 'context-overflow', place]),
  );
  assert.match(errors[0].message, /1500 tokens.*1024 tokens/);
});

modelTest('with one at a time, calls that are not awaited give what they give alone, in order', async (page) => {
  const { alone, together, order } = await page.evaluate(async (source) => {
    const model = await holdfast.loadLanguageModel(source, { cache: false, parallel: 1, runtime });
    const ask = async (seed) => {
      const request = { prompt: `Count ${seed}`, seed, max_tokens: 9 - seed, ignore_eos: true };
      return (await model.completions.create(request)).choices[0].text;
    };
    const alone = [await ask(1), await ask(2), await ask(3)];
    const order = [];
    const together = await Promise.all([1, 2, 3].map((seed) => ask(seed).finally(() => order.push(seed))));
    return { alone, together, order };
  }, TINY_LLAMA);
  assert.deepEqual([together, order], [alone, [1, 2, 3]]);
});

modelTest('an abort rejects with its reason at every stage', async (page) => {
  const stages = await page.evaluate(async () => {
    const stages = [];
    const abort = async (stage, start) => {
      const controller = new AbortController();
      const reason = { stage };
      const pending = start({ signal: controller.signal }, () => controller.abort(reason));
      await pending.catch((error) => stages.push(error === reason ? stage : String(error)));
    };
    const abortInStream = (request, wait) => async (options, stop) => {
      const stream = await model.completions.create({ ...request, stream: true }, options);
      await wait?.();
      for await (const chunk of stream) stop(chunk);
    };
    const abortSoon = (request) => (options, stop) => {
      setTimeout(stop);
      return model.completions.create(request, options);
    };
    await abort('before', (options, stop) => (stop(), model.completions.create(ENDLESS, options)));
    await abort('prefill', abortSoon({ ...ENDLESS, prompt: Array(600).fill(7) }));
    await abort('decode', abortInStream(ENDLESS));
    await abort('unread', abortInStream(GREEDY, () => model.completions.create(GREEDY)));
    const ahead = await model.completions.create({ ...ENDLESS, n: 8, stream: true });
    await abort('queued', abortSoon(GREEDY));
    await ahead[Symbol.asyncIterator]().return();
    return stages;
  });
  assert.deepEqual(stages, ['before', 'prefill', 'decode', 'unread', 'queued']);
});

modelTest('break stops the model, and an unread stream blocks nothing', async (page) => {
  const { cached, late } = await page.evaluate(async (source) => {
    const model = await holdfast.loadLanguageModel(source, { cache: false, parallel: 1, runtime });
    // The next request waits for a reply that runs on, and would then find all of its tokens cached.
    const forced = { ...ENDLESS, prompt: [70], logit_bias: { 70: 100 } };
    for await (const chunk of await model.completions.create({ ...forced, stream: true })) if (chunk) break;
    const { usage } = await model.completions.create({ prompt: Array(200).fill(70), max_tokens: 1 });

    const unread = await model.completions.create({ ...GREEDY, stream: true });
    await model.completions.create(GREEDY);
    const late = (await collect(unread)).map((chunk) => chunk.choices[0].text).join('');
    return { cached: usage.prompt_tokens_details.cached_tokens, late };
  }, TINY_LLAMA);
  assert.ok(cached < 100, `${cached} tokens were generated`);
  assert.equal(late, SHORT.text);
});

modelTest('dispose in mid-reply rejects running, queued and later calls', async (page) => {
  const errors = await page.evaluate(async (source) => {
    const doomed = await holdfast.loadLanguageModel(source, { cache: false });
    const stream = await doomed.completions.create({ ...ENDLESS, n: 8, stream: true });
    const queued = failure(() => doomed.completions.create(GREEDY));
    const running = await failure(async () => {
      for await (const chunk of stream) if (chunk) doomed[Symbol.dispose]();
    });
    doomed.dispose();
    const later = [() => doomed.completions.create(GREEDY), () => doomed.tokenize('a')].map(failure);
    return Promise.all([running, queued, ...later]);
  }, TINY_LLAMA);
  for (const { code, message } of errors) assert.match(`${code}: ${message}`, /^disposed: .*already been disposed/);
});
