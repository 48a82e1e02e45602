// The decoder against transformers, and what a step of decoding costs.
import assert from 'node:assert/strict';
import { assertAgrees, runtimeOn } from '../support/agreement.mjs';
import { SMOLLM2, TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';

/** Runs in the page: what a reply of 4 tokens and one of 24 ask of WebGPU. */
async function countForReplies([source, options]) {
  const model = await holdfast.loadLanguageModel(source, { ...options, speculate: false });
  const counts = (await import('/support/adapter.js')).countCalls();
  const measure = async (tokens) => {
    const before = { ...counts };
    const sampling = { temperature: 0.7, top_k: 40, top_p: 0.9, logprobs: 2 };
    await model.completions.create({ prompt: [5], max_tokens: tokens, ignore_eos: true, ...sampling });
    return Object.fromEntries(Object.keys(counts).map((key) => [key, counts[key] - before[key]]));
  };
  return { short: await measure(4), long: await measure(24) };
}

/** Runs in the page: the log probabilities of a reply that its bias keeps to one digit, with and without a schema. */
async function replyUnderSchema([source, options]) {
  const model = await holdfast.loadLanguageModel(source, { ...options, speculate: false });
  const logit_bias = { [(await model.tokenize('7')).at(-1)]: 100 };
  const request = { messages: [{ role: 'user', content: 'Go' }], logit_bias, max_tokens: 6, logprobs: true };
  const ask = async (more) =>
    (await model.chat.completions.create({ ...request, ...more })).choices[0].logprobs.content;
  const [free, before] = [await ask(), (await model.stats()).submits];
  const held = await ask({ response_format: { type: 'json_schema', json_schema: { schema: { type: 'integer' } } } });
  return { free, held, submits: (await model.stats()).submits - before };
}

for (const tier of ['own', 'hardware', 'baseline']) {
  browserTest(`a tiny Llama on the ${tier} kernels`, async (page, { t }) => {
    const options = { runtime: await runtimeOn(page, tier) };
    await t.test('it agrees with transformers', async (t) => {
      const settings = { options, inCompany: tier === 'hardware' };
      t.diagnostic(`largest difference: ${await assertAgrees(page, TINY_LLAMA, expectedCases('llama'), settings)}`);
    });
    await t.test('a token takes few dispatches and creates nothing', async () => {
      const { short, long } = await page.evaluate(countForReplies, [TINY_LLAMA, options]);
      const layers = 2;
      const perToken = (long.dispatches - short.dispatches) / 20;
      assert.ok(perToken >= 5 * layers && perToken <= 6 * layers + 3, `${perToken} dispatches a token`);
      assert.equal(long.submits - short.submits, 20);
      assert.deepEqual([long.buffers, long.bindGroups, long.pipelines], [0, 0, 0]);
    });
    if (tier !== 'hardware') return;
    await t.test("under a schema a step's layers go out in parts, with the same result", async () => {
      const { free, held, submits } = await page.evaluate(replyUnderSchema, [TINY_LLAMA, options]);
      assert.deepEqual(held, free);
      assert.ok(submits >= 4 * (held.length - 1), `${submits} submissions`);
    });
  });
}

browserTest('weights that are larger than a binding split, with the same result', async (page) => {
  // The tables take 56,016 bytes and the gated matrices 39,168.
  const cases = expectedCases('llama').filter(({ promptIds }) => promptIds.length <= 52);
  await assertAgrees(page, TINY_LLAMA, cases, { bindingBytes: 36_000, options: { contextLength: 64 } });
});

browserTest('SmolLM2 agrees with transformers', async (page, { t }) => {
  const options = { cache: false, backend: 'auto' };
  const largest = await assertAgrees(page, SMOLLM2, expectedCases('smollm2'), { options });
  t.diagnostic(`largest difference: ${largest}`);
});

browserTest('a reply that outgrows its cache equals one that had room from the start', async (page) => {
  const { grown, roomy, growths } = await page.evaluate(async (source) => {
    const model = await holdfast.loadLanguageModel(source);
    const prompt = Array.from({ length: 250 }, (_, index) => 3 + ((index * 7) % 380));
    const request = { prompt, temperature: 0, ignore_eos: true, logprobs: 0 };
    const growths = [];
    (await import('/support/adapter.js')).intercept(GPUDevice, 'createBuffer', ({ label }) => {
      if (label.includes('KV cache')) growths[growths.length - 1] = true;
    });
    const tokens = async (limit) => {
      growths.push(false);
      const { choices } = await model.completions.create({ ...request, max_tokens: limit });
      return choices[0].logprobs.tokens;
    };
    return { grown: await tokens(320), roomy: await tokens(300), growths };
  }, TINY_LLAMA);
  assert.equal(grown.length, 320);
  assert.deepEqual(grown.slice(0, 300), roomy);
  assert.deepEqual(growths, [true, false]);
});

browserTest('where readbacks are slow, more steps run ahead, with the same reply', async (page) => {
  const [{ prompt, text }] = expectedCases('llama');
  const { reply, deepest } = await page.evaluate(
    async ([source, prompt]) => {
      const model = await holdfast.loadLanguageModel(source, { speculate: false });
      const { mapAsync } = GPUBuffer.prototype;
      let [waiting, deepest] = [0, 0];
      GPUBuffer.prototype.mapAsync = async function (...parameters) {
        deepest = Math.max(deepest, ++waiting);
        await mapAsync.apply(this, parameters).catch(() => {});
        await new Promise((resolve) => setTimeout(resolve, 100));
        waiting--;
      };
      const { choices } = await model.completions.create({ prompt, temperature: 0, max_tokens: 80, ignore_eos: true });
      return { reply: choices[0].text, deepest };
    },
    [TINY_LLAMA, prompt],
  );
  assert.ok(reply.startsWith(text));
  // Sixty tokens a second need six on their way.
  assert.ok(deepest >= 6, `at most ${deepest} readbacks were waiting`);
});

browserTest('on a GPU, a load leaves the first reply nothing to compile or plan', async (page) => {
  const { loading, replying, cached } = await page.evaluate(async (source) => {
    const { compileNothing, countCalls, useTier } = await import('/support/adapter.js');
    useTier('hardware');
    compileNothing();
    const counts = countCalls();
    const model = await holdfast.loadLanguageModel(source);
    const loading = { ...counts };
    const { usage } = await model.completions.create({ prompt: Array(100).fill(0), max_tokens: 1 });
    return { loading, replying: counts, cached: usage.prompt_tokens_details.cached_tokens };
  }, TINY_LLAMA);
  assert.ok(loading.dispatches > 20, `the load ran ${loading.dispatches} dispatches`);
  assert.deepEqual([replying.pipelines, replying.bindGroups, cached], [loading.pipelines, loading.bindGroups, 0]);
});

browserTest('a GPU gets the start of a prompt before the rest is encoded', async (page) => {
  const submissions = await page.evaluate(async () => {
    const { compileNothing, intercept, useTier } = await import('/support/adapter.js');
    useTier('hardware');
    compileNothing();
    const model = await holdfast.loadLanguageModel('/fixtures/models/gemma4_text');
    const dispatches = [0];
    intercept(GPUComputePassEncoder, 'dispatchWorkgroups', () => dispatches[dispatches.length - 1]++);
    intercept(GPUQueue, 'submit', () => dispatches.push(0));
    await model.completions.create({ prompt: Array(100).fill(9), max_tokens: 1 });
    return dispatches.filter(Boolean);
  });
  // The whole prompt is far less work than one submission may hold.
  assert.deepEqual(submissions.slice(0, 2), [12, 36]);
});
