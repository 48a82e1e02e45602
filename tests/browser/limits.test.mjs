// Input past a limit is refused before it is copied, and below it the cost follows what is kept.
/* global timed */
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';
import { edited } from '../support/edited.mjs';
import { watchWasmMemory } from '../support/wasm-memory.mjs';

/** Gives the page `timed(action)`: its outcome, its time, and the longest that it kept the page from running. */
function defineTimed() {
  globalThis.timed = async (action) => {
    let [last, longestTask] = [performance.now(), 0];
    const tick = () => {
      longestTask = Math.max(longestTask, performance.now() - last);
      last = performance.now();
    };
    const [start, timer] = [last, setInterval(tick, 1)];
    const outcome = await Promise.resolve()
      .then(action)
      .then(
        (value) => ({ value }),
        ({ code, name, message }) => ({ code: code || name, name, message }),
      );
    tick();
    clearInterval(timer);
    return { ...outcome, ms: performance.now() - start, longestTask };
  };
}

const mounts = { roomy: edited('llama', { 'config.json': { max_position_embeddings: 8192 } }) };

browserTest('a language model with a context of 8,192', { mounts }, async (page, { t }) => {
  const wasmBytes = await watchWasmMemory(page);
  await page.evaluate(defineTimed);
  await page.evaluate(async () => {
    globalThis.model = await holdfast.loadLanguageModel('/roomy/', { backend: 'auto' });
  });

  await t.test('4 MB that cannot fit cost at most three times what 40 kB do, and leave no memory behind', async (t) => {
    const before = await wasmBytes();
    const times = await page.evaluate(async () => {
      const chat = (...contents) =>
        model.chat.completions.create({ messages: contents.map((content) => ({ role: 'user', content })) });
      const kinds = {
        chat: (text) => chat(text),
        'many messages': (text) => chat(...Array(100).fill(text.slice(0, text.length / 100))),
        completion: (prompt) => model.completions.create({ prompt }),
      };
      const quickest = async (ask, text) => {
        const runs = [];
        for (let run = 0; run < 3; run++) runs.push(await timed(() => ask(text)));
        return runs.toSorted((a, b) => a.ms - b.ms)[0];
      };
      const times = [];
      for (const [name, ask] of Object.entries(kinds)) {
        times.push([
          name,
          await quickest(ask, '1234567890'.repeat(4000)),
          await quickest(ask, '1234567890'.repeat(400_000)),
        ]);
      }
      return times;
    });
    for (const [name, small, large] of times) {
      t.diagnostic(`${name}: ${small.ms.toFixed(1)} and ${large.ms.toFixed(1)} ms`);
      for (const { code, message } of [small, large])
        assert.match(`${code} ${message}`, /^context-overflow .*maximum context length.* 8192 tokens/);
      assert.ok(large.ms <= 3 * small.ms, name);
    }
    assert.ok((await wasmBytes()) - before < 32e6);
  });

  await t.test('tokenizing a long text lets the page run, in little memory', async () => {
    const before = await wasmBytes();
    const { value, ms, longestTask } = await page.evaluate(() =>
      timed(async () => (await model.tokenize('7 '.repeat(500_000))).length),
    );
    assert.ok(value >= 500_000 && longestTask < ms / 2, `${value} ids in ${ms} ms, of which ${longestTask} at once`);
    assert.ok((await wasmBytes()) - before < 64e6);
  });

  await t.test('what is too large or too deep is refused at once', async () => {
    const outcomes = await page.evaluate(async (source) => {
      const runtime = await holdfast.createRuntime({ device: null });
      const nested = (depth, width) => Array.from({ length: depth }).reduce((inner) => Array(width).fill(inner), 1);
      const messages = [{ role: 'user', content: 'hi' }];
      const [huge, deep, wide] = ['x'.repeat(1e8), nested(1e5, 1), nested(4, 1e6)];
      const attempts = [
        () => runtime.withNewScope(() => runtime.makeShapeTuple(Array(1e9))),
        () => runtime.withNewScope(() => runtime.empty(new Uint8Array(1e9))),
        () => runtime.withNewScope(() => runtime.makeTVMArray([Array(1e9)])),
        () => runtime.withNewScope(() => runtime.makeTVMArray([huge])),
        () => runtime.registerFunc(huge, () => 1),
        () => model.detokenize(new Uint32Array(1e8)),
        () => model.chat.completions.create({ messages: Array(1e9) }),
        () => model.chat.completions.create({ messages: [{ role: 'user', content: Array(1e9) }] }),
        () => model.chat.completions.create({ messages, metadata: { huge } }),
        () => model.chat.completions.create({ messages, chat_template_kwargs: { deep } }),
        () => model.chat.completions.create({ messages, chat_template_kwargs: { wide } }),
        () => holdfast.loadLanguageModel(huge),
        () => holdfast.loadLanguageModel(Array(1e9)),
        () => holdfast.loadLanguageModel(source, { token: huge }),
      ];
      const outcomes = [];
      for (const attempt of attempts) outcomes.push({ attempt: String(attempt), ...(await timed(attempt)) });
      return outcomes;
    }, TINY_LLAMA);
    for (const { attempt, code, ms, message } of outcomes) {
      assert.equal(code, 'invalid-argument', attempt);
      assert.ok(ms < 3000 && message.length < 500, `${attempt}: ${ms} ms`);
    }
  });
});

browserTest('an embedder that keeps 41 tokens', async (page, { t }) => {
  const wasmBytes = await watchWasmMemory(page);
  await page.evaluate(defineTimed);
  await page.evaluate(async () => void (globalThis.model = await holdfast.loadEmbeddingModel('/fixtures/models/bert')));

  await t.test('a list of ids is refused by its length', async () => {
    const { code, ms } = await page.evaluate(() =>
      timed(() => model.embeddings.create({ input: new Uint8Array(34e6) })),
    );
    assert.ok(code === 'context-overflow' && ms < 1000, `${code} after ${ms} ms`);
  });

  await t.test('2,048 texts of 20 kB are not copied, and a signal stops them', async () => {
    const before = await wasmBytes();
    const { name, ms, longestTask } = await page.evaluate(() => {
      const input = Array.from({ length: 2048 }, (_, index) => `${index} the kelp grows `.repeat(1100));
      return timed(() => model.embeddings.create({ input }, { signal: AbortSignal.timeout(100) }));
    });
    assert.ok(
      name === 'TimeoutError' && ms < 3000 && longestTask < 1500,
      `${name} after ${ms} ms; a task of ${longestTask}`,
    );
    assert.ok((await wasmBytes()) - before < 16e6);
  });

  await t.test('a text is cut where it would be if all of it were read', async () => {
    const { text, ids } = expectedCases('bert').reduce((a, b) => (a.ids.length > b.ids.length ? a : b));
    const [long, padded, cut] = await page.evaluate(
      async (input) => (await model.embeddings.create({ input })).data.map(({ embedding }) => embedding),
      [`${text} `.repeat(2000), ' '.repeat(300_000) + text, ids],
    );
    assert.equal(ids.length, 41);
    for (const found of [long, padded]) assert.ok(found.every((value, at) => Math.abs(value - cut[at]) < 1e-5));
  });
});
