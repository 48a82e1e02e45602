// Many sequences at once, and drafts: neither may change a reply.
/* global company, load, devices, runtime */
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest } from '../support/browser.mjs';

browserTest('sequences in company', { timeout: 600_000 }, async (page, { t }) => {
  const alone = await page.evaluate(async (source) => {
    const devices = (await import('/support/runtime.mjs')).watchDevices();
    const runtime = await holdfast.createRuntime({ deviceLost: 'recover' });
    const load = (options, from = source) => holdfast.loadLanguageModel(from, { cache: false, runtime, ...options });
    const company = await import('/support/company.js');
    Object.assign(globalThis, { company, load, devices, runtime, model: await load() });
    return company.oneByOne(await load({ parallel: 1, speculate: false }), company.mixedRequests(10, 24));
  }, TINY_LLAMA);

  await t.test('they share their steps, and each gets the reply that it gets alone', async () => {
    // One at a time they take about 200 steps. Together they take 60, or 110 on a machine that answers slowly.
    const together = await page.evaluate(() =>
      company.untilStepsAtMost(140, () => company.allAtOnce(model, company.mixedRequests(10, 24))),
    );
    assert.deepEqual(together, alone);
  });

  await t.test('more sequences than a step has rows take turns', async () => {
    const together = await page.evaluate(async () => {
      return company.allAtOnce(await load({ parallel: 32 }), company.mixedRequests(10, 24));
    });
    assert.deepEqual(together, alone);
  });

  await t.test('a short request joins a long reply, and an abort ends its own request alone', async () => {
    const { choices, code, wasRunning } = await page.evaluate(async () => {
      const controller = new AbortController();
      let wasRunning = true;
      const request = { prompt: 'The tide', ignore_eos: true, seed: 1 };
      const long = failure(() => model.completions.create(request, { signal: controller.signal }));
      long.finally(() => (wasRunning = false));
      const [first, ...others] = company.mixedRequests(5, 24).map((one) => company.choiceOf(model, one));
      await first;
      const state = { wasRunning };
      controller.abort();
      return { ...state, code: (await long).name, choices: await Promise.all([first, ...others]) };
    });
    assert.deepEqual([choices, code, wasRunning], [alone.slice(0, 5), 'AbortError', true]);
  });

  await t.test('choices share their prompt, and their chunks carry their own index', async () => {
    const { whole, streamed, rows } = await page.evaluate(async () => {
      const prompt = Array.from({ length: 600 }, (_, index) => 10 + ((index * 11) % 300));
      const request = { prompt, n: 4, seed: 3, max_tokens: 6, ignore_eos: true };
      let rows = 0;
      // A row table has six words a row, and is the only write at the start of the page tables.
      const stop = (await import('/support/adapter.js')).intercept(GPUQueue, 'writeBuffer', (buffer, offset, data) => {
        if (buffer.label === 'the page tables' && offset === 0) rows += data.byteLength / 24;
      });
      const streamed = ['', '', '', ''];
      for await (const { choices } of await model.completions.create({ ...request, stream: true })) {
        streamed[choices[0].index] += choices[0].text;
      }
      stop();
      return { streamed, rows, whole: (await model.completions.create(request)).choices.map(({ text }) => text) };
    });
    assert.deepEqual([streamed, new Set(whole).size], [whole, 4]);
    assert.ok(rows > 600 && rows < 800, `${rows} rows`);
  });

  await t.test('drafts save steps in a reply that repeats itself, and change nothing in it', async () => {
    const replies = await page.evaluate(async () => {
      const plain = await load({ speculate: false });
      const replies = [];
      // The bias leaves little choice, and at a temperature the other token now and then breaks a run.
      for (const [fields, steps] of [[{ temperature: 0 }, 100], [{ seed: 2, presence_penalty: 0.1 }, Infinity]]) {
        const bias = { logit_bias: { 70: 100, 71: 94 }, logprobs: 1 };
        const request = { prompt: [70, 71], max_tokens: 200, ignore_eos: true, ...bias, ...fields };
        const reply = async (from) => (await from.completions.create(request)).choices[0];
        replies.push([await company.untilStepsAtMost(steps, () => reply(model)), await reply(plain)]);
      }
      return replies;
    });
    for (const [drafted, plain] of replies) assert.deepEqual(drafted, plain);
    assert.equal(new Set(replies[1][0].logprobs.tokens).size, 2);
  });

  await t.test('where readbacks are slow, rows run ahead of their masks with the same result', async () => {
    const together = await page.evaluate(async () => {
      const { mapAsync } = GPUBuffer.prototype;
      GPUBuffer.prototype.mapAsync = async function (...parameters) {
        await mapAsync.apply(this, parameters);
        await new Promise((resolve) => setTimeout(resolve, 50));
      };
      const restore = () => (GPUBuffer.prototype.mapAsync = mapAsync);
      return company.allAtOnce(await load(), company.mixedRequests(10, 24)).finally(restore);
    });
    assert.deepEqual(together, alone);
  });

  await t.test('where memory holds few of them, the others wait or are computed again', async () => {
    const { calm, crowded, refused } = await page.evaluate(async () => {
      const requests = company.mixedRequests(8, 120).map((request) => ({ ...request, logprobs: true }));
      const [calm, small] = [await company.allAtOnce(model, requests), await load()];
      let refused = 0;
      const { failAllocations } = await import('/support/runtime.mjs');
      const isRefused = ({ label }) => label.includes('KV cache') && !label.includes(' 256 ') && ++refused;
      let isOn = true;
      failAllocations(devices.at(-1), (descriptor) => isOn && isRefused(descriptor));
      const crowded = await company.allAtOnce(small, requests).finally(() => (isOn = false));
      return { calm, crowded, refused };
    });
    assert.ok(refused > 0);
    assert.deepEqual(crowded, calm);
  });

  await t.test('a lost device changes none of the replies in flight', async () => {
    const { together, struck } = await page.evaluate(async () => {
      const { destroyAt } = await import('/support/model-loss.js');
      const plan = destroyAt('late', devices);
      return { together: await company.allAtOnce(model, company.mixedRequests(10, 24)), struck: plan.struck };
    });
    assert.deepEqual([together, struck], [alone, true]);
    assert.equal(await page.evaluate(() => runtime.disposed), false);
  });

  await t.test('the options are checked', async () => {
    const wrong = [{ parallel: 0 }, { parallel: 33 }, { parallel: 1.5 }, { speculate: 'yes' }];
    const errors = await page.evaluate((all) => Promise.all(all.map((options) => failure(() => load(options)))), wrong);
    for (const [index, { code, message }] of errors.entries()) {
      assert.match(`${code} ${message}`, new RegExp(`^invalid-argument .*${Object.keys(wrong[index])}`));
    }
  });
});
