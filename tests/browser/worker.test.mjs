// `worker: true`: the same answers, signals, callbacks and errors as in the page, and the worker's own life.
/* global ask, load */
import assert from 'node:assert/strict';
import path from 'node:path';
import { USES_GPU } from '../../scripts/lib/chromium.mjs';
import { assertAgrees } from '../support/agreement.mjs';
import { traceTasks } from '../support/tasks.mjs';
import {
  FIXTURES,
  PACKAGE,
  SMOLLM2,
  TINY_LLAMA,
  browserTest,
  expectedCases,
  openBlank,
  sendFile,
} from '../support/browser.mjs';

const DIST = path.join(PACKAGE, 'dist');
const LLAMA_FOLDER = path.join(FIXTURES, 'models/llama');
const CHAT = expectedCases('llama').find(({ name }) => name === 'chat');

/** Gives the page `load(source, options)`, which sets `model`, and `ask(fields, options)`, a long request of it. */
function defineHelpers(page) {
  return page.evaluate((tiny) => {
    globalThis.load = async (source = tiny, options = {}) => {
      globalThis.model = await holdfast.loadLanguageModel(source, { worker: true, ...options });
    };
    const request = { prompt: [5], max_tokens: 1000, ignore_eos: true, temperature: 0 };
    globalThis.ask = (fields, options) => model.completions.create({ ...request, ...fields }, options);
  }, TINY_LLAMA);
}

function workerTest(name, body) {
  browserTest(name, async (page, context) => {
    await defineHelpers(page);
    await body(page, context);
  });
}

async function assertWorkersEnd(page) {
  await Promise.all(page.workers().map((worker) => worker.waitForEvent('close', { timeout: 120_000 })));
}

/** Serves the package with `headers`, and without the files that match `missing`. */
function servePackage(mounts, { headers = {}, missing = /^$/ }) {
  mounts.holdfast = (request, response, name) => {
    response.setHeaders(new Headers(headers));
    return missing.test(name) ? response.writeHead(404).end() : sendFile(request, response, path.join(DIST, name));
  };
}

browserTest('it chats under a strict policy, with no wasm or GPU in the page', async (page, { url, mounts }) => {
  const policy = (scripts) => ({ 'content-security-policy': `default-src 'self'; script-src ${scripts}` });
  // A worker has the policy of its own script. The page's does not even allow wasm.
  const headers = { 'content-type': 'text/html', ...policy("'self'") };
  mounts[''] = (_request, response) => response.writeHead(200, headers).end();
  servePackage(mounts, { headers: policy("'self' 'wasm-unsafe-eval'") });
  await openBlank(page, url);
  await page.evaluate(() => delete Navigator.prototype.gpu);
  await assertAgrees(page, TINY_LLAMA, [CHAT], { options: { worker: true } });
  const fetched = await page.evaluate(() => performance.getEntriesByType('resource').map(({ name }) => name));
  assert.deepEqual(
    fetched.filter((name) => /\.wasm|embedded-/.test(name)),
    [],
  );
  assert.equal(await page.evaluate(() => crossOriginIsolated), false);
  await assertWorkersEnd(page);
});

workerTest('requests', async (page, { t }) => {
  await page.evaluate(() => load());

  await t.test('a stream joins to the whole reply, and tokens go both ways', async () => {
    const { streamed, whole, back } = await page.evaluate(async () => {
      const [stream, { choices }] = await Promise.all([ask({ max_tokens: 8, stream: true }), ask({ max_tokens: 8 })]);
      const chunks = await Array.fromAsync(stream);
      const back = await model.detokenize(await model.tokenize('naïve 🙂'));
      return { streamed: chunks.map((chunk) => chunk.choices[0].text).join(''), whole: choices[0].text, back };
    });
    assert.notEqual(whole, '');
    assert.deepEqual([streamed, back], [whole, 'naïve 🙂']);
  });

  await t.test('fetch lists the model, and a schema holds', async () => {
    const { names, content } = await page.evaluate(async () => {
      const response_format = { type: 'json_schema', json_schema: { name: 'a', schema: { const: ['kelp'] } } };
      const body = JSON.stringify({ messages: [{ role: 'user', content: 'a' }], response_format });
      const { choices } = await (await model.fetch('/v1/chat/completions', { method: 'POST', body })).json();
      const { data } = await (await model.fetch('/v1/models')).json();
      return { names: data.map(({ id }) => id), content: choices[0].message.content };
    });
    assert.match(names.join(), /llama/);
    assert.deepEqual(JSON.parse(content), ['kelp']);
  });

  await t.test('errors keep their class, code and message', async () => {
    const [field, overflow, ids] = await page.evaluate(() => {
      const calls = [() => ask({ top_p: 7 }), () => ask({ prompt: '~'.repeat(2000) }), () => model.detokenize([-1])];
      return Promise.all(calls.map(failure));
    });
    assert.deepEqual([field.typed, field.code, ids.code], [true, 'invalid-argument', 'invalid-argument']);
    assert.match(field.message, /top_p/);
    assert.deepEqual([overflow.typed, overflow.code], [true, 'context-overflow']);
  });

  await t.test('an abort rejects with the very reason, and it and a break stop the work', async () => {
    const [worker] = page.workers();
    await worker.evaluate(() => {
      const { submit } = GPUQueue.prototype;
      globalThis.submits = 0;
      GPUQueue.prototype.submit = function (buffers) {
        globalThis.submits++;
        submit.call(this, buffers);
      };
    });
    const same = await page.evaluate(async () => {
      const [controller, reason] = [new AbortController(), { cannotBeCloned() {} }];
      const stream = (await ask({ stream: true }, { signal: controller.signal }))[Symbol.asyncIterator]();
      const queued = ask({}, { signal: controller.signal }).catch((error) => error);
      await stream.next();
      controller.abort(reason);
      const reasons = [await queued, await stream.next().catch((error) => error)];
      for await (const { choices } of await ask({ stream: true })) if (choices[0].text) break;
      await ask({ max_tokens: 1 });
      return reasons.map((found) => found === reason);
    });
    assert.deepEqual(same, [true, true]);
    const submits = await worker.evaluate(() => globalThis.submits);
    assert.ok(submits > 0 && submits < 1000, `${submits} submissions for three requests of 1000 tokens`);
  });

  await t.test('dispose rejects pending and later calls, and ends the worker', async () => {
    const codes = await page.evaluate(async () => {
      const pending = [failure(ask), failure(() => model.tokenize('a'))];
      model.dispose();
      model.dispose();
      return (await Promise.all([...pending, failure(ask)])).map(({ code }) => code);
    });
    assert.deepEqual(codes, ['disposed', 'disposed', 'disposed']);
    await assertWorkersEnd(page);
  });
});

workerTest('loads', async (page, { t, mounts }) => {
  await t.test('wrong options and sources are refused as in the page, and no worker is left', async () => {
    const errors = await page.evaluate(async (tiny) => {
      const runtime = await holdfast.createRuntime({ device: null });
      const calls = [
        [tiny, { runtime }],
        [tiny, { worker: 'yes' }],
        [tiny, { signal: {} }],
        [tiny, { onProgress: 1 }],
        [tiny, { revision: () => 'main' }],
        [tiny, { contextLength: -1 }],
        [7, {}],
      ];
      return Promise.all(calls.map((call) => failure(() => load(...call))));
    }, TINY_LLAMA);
    const subjects = [/runtime or worker/, /^worker/, /^signal/, /^onProgress/, /cloned/, /contextLength/, /^source/];
    for (const [index, { typed, code, message }] of errors.entries()) {
      assert.deepEqual([typed, code], [true, 'invalid-argument'], message);
      assert.match(message, subjects[index]);
    }
    await assertWorkersEnd(page);
  });

  await t.test('a signal or a throwing onProgress ends the load with its own value', async () => {
    const same = await page.evaluate(async (tiny) => {
      const reason = new Error('enough');
      const [starting, loading] = [new AbortController(), new AbortController()];
      const fail = () => {
        throw reason;
      };
      const loads = [
        load(tiny, { signal: AbortSignal.abort(reason) }),
        load(tiny, { signal: starting.signal }),
        load(tiny, { signal: loading.signal, onProgress: () => loading.abort(reason), cache: false }),
        load(tiny, { onProgress: fail, cache: false }),
      ];
      starting.abort(reason);
      return (await Promise.allSettled(loads)).map((outcome) => outcome.reason === reason);
    }, TINY_LLAMA);
    assert.deepEqual(same, [true, true, true, true]);
    await assertWorkersEnd(page);
  });

  await t.test("relative URLs are the page's, and progress ends at its total", async () => {
    const asked = [];
    mounts.mirror = (_request, response, rest) => asked.push(rest) && response.writeHead(404).end();
    const { last, missing } = await page.evaluate(async () => {
      history.replaceState(null, '', '/fixtures/models/');
      let last;
      await load('./llama/', { onProgress: (progress) => (last = progress) });
      model.dispose();
      return { last, missing: await failure(() => load('owner/name', { hub: '../../mirror' })) };
    });
    assert.ok(last.total > 0 && last.loaded === last.total, JSON.stringify(last));
    assert.deepEqual([missing.typed, missing.code], [true, 'invalid-model']);
    assert.match(asked.join(), /^owner\/name\/resolve\/main\//);
  });

  await t.test('a file input and a directory handle cross over', async () => {
    await page.setContent('<input type="file" webkitdirectory>');
    await page.locator('input').setInputFiles(LLAMA_FOLDER);
    const found = await page.evaluate(async (ids) => {
      const { files } = document.querySelector('input');
      const folder = await (await navigator.storage.getDirectory()).getDirectoryHandle('llama', { create: true });
      for (const file of files) {
        await file.stream().pipeTo(await (await folder.getFileHandle(file.name, { create: true })).createWritable());
      }
      const texts = [];
      for (const source of [files, folder]) {
        await load(source);
        texts.push((await ask({ prompt: ids.promptIds, max_tokens: ids.tokens.length })).choices[0].text);
        model.dispose();
      }
      return texts;
    }, CHAT);
    assert.deepEqual(found, [CHAT.text, CHAT.text]);
  });
});

const DEATHS = {
  'is terminated': () => setTimeout(close),
  throws: () => setTimeout(() => decodeURI('%')),
  // The copy of the next request finds no memory.
  async traps() {
    const { exhaust } = await import('/support/memories.js');
    const { buffer } = Object.getOwnPropertyDescriptors(WebAssembly.Memory.prototype);
    const get = function () {
      Object.defineProperty(WebAssembly.Memory.prototype, 'buffer', buffer);
      exhaust(this);
      return this.buffer;
    };
    // The bindings look at the memory's buffer whenever it has grown.
    Object.defineProperty(WebAssembly.Memory.prototype, 'buffer', { ...buffer, get });
  },
};

for (const [name, die] of Object.entries(DEATHS)) {
  workerTest(`a worker that ${name} rejects pending and later calls`, async (page, { problems }) => {
    await page.evaluate(() => load());
    const [worker] = page.workers();
    // The requests stay pending, however fast the GPU.
    await worker.evaluate(() => void (GPUBuffer.prototype.mapAsync = () => new Promise(() => {})));
    await page.evaluate(async () => {
      const stream = await ask({ stream: true });
      globalThis.pending = [failure(() => Array.fromAsync(stream)), failure(ask)];
    });
    await worker.evaluate(die).catch(() => {});
    await page.evaluate(() =>
      globalThis.pending.push(...[1e7, 3e7].map((length) => failure(() => ask({ user: 'x'.repeat(length) })))),
    );
    const errors = await page.evaluate(async () => [...(await Promise.all(globalThis.pending)), await failure(ask)]);
    for (const { typed, code, message } of errors) {
      assert.deepEqual([typed, code], [true, 'internal']);
      assert.match(message, /worker has stopped/);
    }
    await assertWorkersEnd(page);
    problems.splice(0, Infinity, ...problems.filter((problem) => !/URI malformed/.test(problem)));
  });
}

workerTest('a worker that cannot start, or find its wasm, is a network error', async (page, { mounts }) => {
  for (const [missing, subject] of [
    [/worker\.js$/, /could not start Holdfast's worker/],
    [/\.wasm|embedded-\d/, /could not load Holdfast's wasm/],
  ]) {
    servePackage(mounts, { missing });
    const { typed, code, message } = await page.evaluate(() => failure(load));
    assert.deepEqual([typed, code], [true, 'network']);
    assert.match(message, subject);
    await assertWorkersEnd(page);
  }
});

workerTest('the worker of a model that is dropped ends', async (page) => {
  await page.evaluate(() => load().then(() => delete globalThis.model));
  assert.equal(page.workers().length, 1);
  await Promise.all([assertWorkersEnd(page), page.requestGC()]);
});

workerTest('the page has no task over 50 ms while SmolLM2 loads and replies', async (page, { t }) => {
  const control = await traceTasks(page, async () => {
    await new Promise((resolve) => setTimeout(resolve));
    Array.from({ length: 1e6 }, Math.random).sort((a, b) => a - b);
    await new Promise((resolve) => setTimeout(resolve));
  });
  assert.ok(control.cpu > 50, `expected the trace to show a long task, found ${control.cpu} ms`);

  const chat = async (source) => {
    await load(source, { cache: false, onProgress: ({ loaded }) => (document.body.textContent = loaded) });
    const stream = await ask({ prompt: 'One, two,', max_tokens: 3, stream: true });
    for await (const { choices } of stream) document.body.append(choices[0].text);
    return document.body.textContent;
  };
  const { result, cpu, clock } = await traceTasks(page, chat, SMOLLM2);
  t.diagnostic(`the longest task took ${cpu} ms of CPU, and ${clock} ms by the clock`);
  assert.match(result, /three/);
  // A software adapter takes every core, so there the clock also counts the time for which a task is preempted.
  assert.ok((USES_GPU ? clock : cpu) <= 50);
});
