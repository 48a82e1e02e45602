// A real device is destroyed during load, prefill, decode and readback, under each policy.
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';

const MOMENTS = ['load', 'prefill', 'decode', 'readback'];
const [SHORT] = expectedCases('llama');

/** A test whose page has the helpers as globals, `source`, and the `devices` that have been requested. */
function lossTest(name, body) {
  browserTest(name, async (page) => {
    await page.evaluate(async (source) => {
      const devices = (await import('/support/runtime.mjs')).watchDevices();
      Object.assign(globalThis, await import('/support/model-loss.js'), { devices, source });
    }, TINY_LLAMA);
    await body(page);
  });
}

lossTest('recover: every reply equals an undisturbed one, piece by piece', async (page) => {
  const { calm, disturbed, struck, requested } = await page.evaluate(async (moments) => {
    const { destroyAt, streamed, GREEDY, SEEDED, devices, source } = globalThis;
    const plans = [destroyAt('load', devices)];
    // A model's own runtime recovers without being told to.
    const model = await holdfast.loadLanguageModel(source);
    const calm = [await streamed(model, GREEDY), await streamed(model, SEEDED)];
    const disturbed = [];
    for (const moment of moments.slice(1)) {
      for (const sampling of [GREEDY, SEEDED]) {
        plans.push(destroyAt(moment, devices));
        disturbed.push(await streamed(model, sampling));
      }
    }
    return { calm, disturbed, struck: plans.map((plan) => plan.struck), requested: devices.length };
  }, MOMENTS);
  assert.ok(calm[0].join('').startsWith(SHORT.text));
  assert.notDeepEqual(calm[0], calm[1]);
  assert.deepEqual(disturbed, [...calm, ...calm, ...calm]);
  assert.deepEqual(struck, Array(7).fill(true));
  assert.equal(requested, 8);
});

lossTest('recover: a request gives up on devices that keep dying, and the next one works', async (page) => {
  const { error, requested, text } = await page.evaluate(async () => {
    const { streamed, GREEDY, devices, source } = globalThis;
    const model = await holdfast.loadLanguageModel(source);
    const { intercept } = await import('/support/adapter.js');
    const stop = intercept(GPUDevice, 'createBuffer', function () {
      this.destroy();
    });
    devices[0].destroy();
    const error = await failure(() => streamed(model, GREEDY));
    const requested = devices.length;
    stop();
    return { error, requested, text: (await streamed(model, GREEDY)).join('') };
  });
  assert.equal(error.code, 'device-lost');
  assert.match(error.message, /gave up after 3 recoveries/);
  assert.ok(requested <= 5, `${requested} devices`);
  assert.ok(text.startsWith(SHORT.text));
});

lossTest('a prompt that the GPU refuses, with no loss, leaves nothing that the next request reuses', async (page) => {
  const { error, text } = await page.evaluate(async () => {
    const { streamed, GREEDY, source } = globalThis;
    const model = await holdfast.loadLanguageModel(source);
    const { intercept } = await import('/support/adapter.js');
    const stop = intercept(GPUComputePassEncoder, 'dispatchWorkgroups', function () {
      stop();
      // No group is open, so the submission is invalid.
      this.popDebugGroup();
    });
    const error = await failure(() => streamed(model, GREEDY));
    return { error, text: (await streamed(model, GREEDY)).join('') };
  });
  assert.equal(error.code, 'internal');
  assert.match(error.message, /refused a submission/);
  assert.ok(text.startsWith(SHORT.text));
});

lossTest('keep: pending and later work fails until the owner recovers, and then the model works', async (page) => {
  const { outcomes, text } = await page.evaluate(async (moments) => {
    const { destroyAt, streamed, GREEDY, devices, source } = globalThis;
    const compileAgain = (await import('/support/adapter.js')).compileNothing();
    const runtime = await holdfast.createRuntime({ deviceLost: 'keep' });
    const load = () => holdfast.loadLanguageModel(source, { runtime });
    const outcomes = [];
    let model;
    for (const moment of moments) {
      const work = moment === 'load' ? load : () => streamed(model, GREEDY);
      destroyAt(moment, devices);
      // Eight requests are running when the loss comes, and two wait.
      const pending = await Promise.all(Array.from({ length: model ? 10 : 1 }, () => failure(work)));
      const codes = [...new Set(pending.map(({ code }) => code)), (await failure(work)).code];
      outcomes.push([...codes, runtime.disposed, runtime.stats().gpuBytes]);
      if (moment === moments.at(-1)) compileAgain();
      await runtime.recover();
      model ??= await load();
      await model.completions.create({ prompt: [9], max_tokens: 1 });
    }
    return { outcomes, text: (await streamed(model, GREEDY)).join('') };
  }, MOMENTS);
  assert.deepEqual(outcomes, Array(4).fill(['device-lost', 'device-lost', false, 0]));
  assert.ok(text.startsWith(SHORT.text));
});

lossTest('dispose: pending work fails with the loss, and later work finds the runtime disposed', async (page) => {
  const outcomes = await page.evaluate(async (moments) => {
    const { destroyAt, streamed, GREEDY, devices, source } = globalThis;
    (await import('/support/adapter.js')).compileNothing();
    const outcomes = [];
    for (const moment of moments) {
      const runtime = await holdfast.createRuntime();
      const load = () => holdfast.loadLanguageModel(source, { runtime });
      const model = moment === 'load' ? undefined : await load();
      const work = model ? () => streamed(model, GREEDY) : load;
      destroyAt(moment, devices);
      const pending = await Promise.all(Array.from({ length: model ? 10 : 2 }, () => failure(work)));
      outcomes.push([...new Set(pending.map(({ code }) => code)), (await failure(work)).code, runtime.disposed]);
      model?.dispose();
    }
    return outcomes;
  }, MOMENTS);
  assert.deepEqual(outcomes, Array(4).fill(['device-lost', 'disposed', true]));
});
