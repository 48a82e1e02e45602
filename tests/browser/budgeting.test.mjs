// What an app can know ahead: a chat's tokens, a model's memory, and how far a load has come.
import assert from 'node:assert/strict';
import { MINILM, SMOLLM2, TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';
import { edited } from '../support/edited.mjs';
import { VISION, chatsOf } from '../support/vision.mjs';

const [, CHAT] = expectedCases('llama');
const KLEIN = '/fixtures/models/klein';

for (const worker of [false, true]) {
  browserTest(`counts, sizes, timings, stats and phases, with worker: ${worker}`, async (page) => {
    const { timings, taken, gpuBytes, ...found } = await page.evaluate(
      async ([source, messages, worker]) => {
        const events = [];
        const onProgress = ({ phase }) => events.at(-1) === `${phase} bytes` || events.push(`${phase} bytes`);
        const options = {
          worker,
          backend: 'auto',
          contextLength: 256,
          onProgress,
          onPhase: (name) => events.push(name),
        };
        const model = await holdfast.loadLanguageModel(source, options);
        const sizes = ({ code, param, promptTokens, contextLength }) => ({ code, param, promptTokens, contextLength });
        const ask = (fields) =>
          model.chat.completions.create({ messages, max_tokens: 20, ignore_eos: true, ...fields });
        const long = (letters) => [{ role: 'user', content: '~'.repeat(letters) }];
        const start = performance.now();
        const { timings } = await ask();
        const found = { timings, taken: performance.now() - start, events: [...events] };
        found.counts = [model.contextLength, await model.countTokens({ messages })];
        found.overflow = await ask({ messages: long(900) }).catch(sizes);
        found.overflow.promptTokens -= await model.countTokens({ messages: long(900) });
        const { promptTokens, contextLength } = await ask({ messages: long(1e6) }).catch(sizes);
        found.isBound = contextLength === 256 && promptTokens > 256 && promptTokens <= 1e6;
        const { usage } = await ask({ messages: [...long(5e6), messages[1]], truncation: 'auto' });
        found.isTruncated = usage.prompt_tokens === (await model.countTokens({ messages: [messages[1]] }));
        found.param = await ask({ messages: [{ role: 'robot' }] }).catch((error) => error.param);
        found.gpuBytes = (await model.stats()).gpuBytes;
        model.dispose();
        const refuse = () => {
          throw new RangeError('enough');
        };
        const failures = [
          () => model.stats(),
          () => holdfast.loadLanguageModel(source, { ...options, memoryBudget: 1000 }),
          () => holdfast.loadLanguageModel(source, { ...options, onPhase: (name) => name === 'kernels' && refuse() }),
        ];
        found.failures = (await Promise.all(failures.map(failure))).map(({ code, name }) => code ?? name);
        return found;
      },
      [TINY_LLAMA, CHAT.messages, worker],
    );
    assert.deepEqual(found, {
      events: ['files', 'weights', 'weights bytes', 'kernels'],
      counts: [256, CHAT.promptIds.length],
      overflow: { code: 'context-overflow', param: 'messages', promptTokens: 0, contextLength: 256 },
      isBound: true,
      isTruncated: true,
      param: 'messages[0].role',
      failures: ['disposed', 'out-of-memory', 'RangeError'],
    });
    assert.ok(gpuBytes > 1e5);
    assert.deepEqual([timings.cache_n, timings.prompt_n, timings.predicted_n], [0, CHAT.promptIds.length, 20]);
    assert.ok(timings.prompt_ms > 0 && timings.prompt_ms + timings.predicted_ms <= taken + 1, JSON.stringify(timings));
    assert.equal(Math.round((timings.predicted_per_second * timings.predicted_ms) / 1000), 19);
  });
}

browserTest('pictures are counted, and dropped with their turns', async (page) => {
  const chats = chatsOf('smolvlm');
  const [, { messages, promptIds, top }] = chats;
  const found = await page.evaluate(
    async ([source, chats, [system, user], contextLength]) => {
      const model = await holdfast.loadLanguageModel(source, { backend: 'auto', contextLength });
      const earlier = [
        { role: 'user', content: [{ type: 'image_url', image_url: { url: '/fixtures/images/tall.png' } }] },
      ];
      const messages = [system, ...earlier, { role: 'assistant', content: 'A' }, user];
      const request = { messages, truncation: 'auto', temperature: 0, max_tokens: 4, logprobs: true };
      const { choices, usage } = await model.chat.completions.create(request);
      const counts = await Promise.all(chats.map((messages) => model.countTokens({ messages })));
      return { counts, tokens: usage.prompt_tokens, logprob: choices[0].logprobs.content[0].logprob };
    },
    [`${VISION}/smolvlm`, chats.map((chat) => chat.messages), messages, promptIds.length + 60],
  );
  assert.deepEqual([found.counts, found.tokens], [chats.map((chat) => chat.promptIds.length), promptIds.length]);
  assert.ok(Math.abs(found.logprob - top[0][0].logprob) <= 0.02);
});

/** Runs in the page: what `inspectModel` says, and what a load and the largest request then take. */
async function sayAndTake([source, options]) {
  const info = await holdfast.inspectModel(source, options);
  const loader = { language: 'loadLanguageModel', embedding: 'loadEmbeddingModel', image: 'loadImageModel' }[info.kind];
  const use = async (more) => {
    const model = await holdfast[loader](source, { ...options, cache: false, ...more });
    const ids = Array(info.contextLength - 2).fill(9);
    if (info.kind === 'language') await model.completions.create({ prompt: ids, ignore_eos: true });
    if (info.kind === 'embedding') await model.embeddings.create({ input: Array(8).fill([...ids, 9, 9]) });
    if (info.kind === 'image') await model.generate({ prompt: 'kelp', steps: 1 });
    const { gpuBytes } = await model.stats();
    model.dispose();
    return gpuBytes;
  };
  const taken = await use();
  const memoryBudget = 1.01 * info.requiredBytes;
  const fits = async (memoryBudget) => (await holdfast.inspectModel(source, { ...options, memoryBudget })).fits;
  const verdicts = [info.fits, await fits(memoryBudget), await fits(info.gpuBytes / 4)];
  await use({ memoryBudget });
  return { ratio: info.requiredBytes / taken, verdicts, contextLength: info.contextLength };
}

browserTest('requiredBytes is within a tenth of what is taken, and is enough', async (page, { mounts, t }) => {
  await page.evaluate(async () => {
    const { compileNothing, useTier } = await import('/support/adapter.js');
    useTier('hardware');
    compileNothing();
  });
  const cases = [
    [SMOLLM2, { contextLength: 600, quantize: 'q4' }],
    [SMOLLM2, { contextLength: 6400 }],
    [MINILM, {}],
    [KLEIN, {}],
    ['/fixtures/models/llama3', { adapter: '/fixtures/models/llama3-lora' }],
  ];
  for (const name of ['gemma3_text', 'lfm2']) {
    mounts[name] = edited(name, { 'config.json': { max_position_embeddings: 4096 } });
    cases.push([`/${name}`, {}]);
  }
  cases.push(['/fixtures/models/qwen3_5_text', {}]);
  cases.push([TINY_LLAMA, { backend: 'cpu' }], [MINILM, { backend: 'cpu' }]);
  cases.push([SMOLLM2, { backend: 'cpu', contextLength: 300, quantize: 'q4' }]);
  for (const [source, options] of cases) {
    await t.test(`${source} ${JSON.stringify(options)}`, async (t) => {
      const { ratio, verdicts, contextLength } = await page.evaluate(sayAndTake, [source, options]);
      t.diagnostic(`${ratio.toFixed(3)} of what is taken at ${contextLength} tokens`);
      assert.ok(Math.abs(ratio - 1) <= 0.1, `${ratio}`);
      assert.deepEqual(verdicts, [true, true, false]);
    });
  }
});

browserTest('the plans of small batches make way for a large one under a budget', async (page) => {
  const counts = await page.evaluate(async (source) => {
    const options = { backend: 'cpu', cache: false };
    const { requiredBytes } = await holdfast.inspectModel(source, options);
    const model = await holdfast.loadEmbeddingModel(source, { ...options, memoryBudget: requiredBytes });
    const counts = [];
    for (const count of [1, 2, 4, 8]) {
      const { data } = await model.embeddings.create({ input: Array(count).fill(Array(256).fill(9)) });
      counts.push(data.length);
    }
    return counts;
  }, MINILM);
  assert.deepEqual(counts, [1, 2, 4, 8]);
});

browserTest("fits follows the runtime, the adapter's limits and the back end", async (page) => {
  const found = await page.evaluate(
    async ([source, klein]) => {
      const fits = async (source, options) => (await holdfast.inspectModel(source, options)).fits;
      const { requiredBytes } = await holdfast.inspectModel(source);
      const runtime = await holdfast.createRuntime({ memoryBudget: 1.5 * requiredBytes });
      const found = { onRuntime: [await fits(source, { runtime })] };
      runtime.beginScope();
      runtime.empty(requiredBytes, 'uint8', runtime.webgpu());
      found.onRuntime.push(await fits(source, { runtime }));
      (await import('/support/adapter.js')).useTier('own', { bindingBytes: 1 << 15 });
      found.smallBindings = await fits(source, { contextLength: 1024 });
      delete Navigator.prototype.gpu;
      found.noGpu = [
        await fits(source),
        await fits(source, { backend: 'auto' }),
        await fits(klein, { backend: 'auto' }),
      ];
      return found;
    },
    [TINY_LLAMA, KLEIN],
  );
  assert.deepEqual(found, { onRuntime: [true, false], smallBindings: false, noGpu: [false, true, false] });
});

browserTest('a download has two phases, and takes an adapter along', async (page) => {
  const found = await page.evaluate(async () => {
    const [source, adapter, phases] = ['/fixtures/models/llama3', '/fixtures/models/llama3-lora', []];
    await holdfast.downloadModel(source, { onPhase: (name) => phases.push(name) });
    const cached = [(await holdfast.inspectModel(source, { adapter })).cached];
    await holdfast.downloadModel(source, { adapter });
    return { phases, cached: [...cached, (await holdfast.inspectModel(source, { adapter })).cached] };
  });
  assert.deepEqual(found, { phases: ['files', 'weights'], cached: [false, true] });
});
