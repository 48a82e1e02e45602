// When packed weights are multiplied as integers, and what a model gives then.
/* global kernels, devices, images */
import assert from 'node:assert/strict';
import path from 'node:path';
import { readJson } from '../../scripts/lib/project.mjs';
import { FIXTURES, TINY_LLAMA, browserTest } from '../support/browser.mjs';
import { imageTest } from '../support/image-test.mjs';
import { assertNear } from '../support/integers.mjs';

const PACKED = '/fixtures/gguf/mixed.gguf';
const CASES = readJson(path.join(FIXTURES, 'gguf/expected.json'))['mixed.gguf'];
const ROUNDING = readJson(path.join(FIXTURES, 'gguf/rounding.json'));

/** A busy software adapter can take minutes to compile the kernels of real GPUs, here for two devices. */
const PATIENT = { timeout: 900_000 };

/** Gives the page the names of its `kernels` and its `devices`, which claim to be hardware. */
function start(page, slow) {
  return page.evaluate(async (slow) => {
    const { offerIntegerDots, useTier } = await import('/support/adapter.js');
    // Subgroup matrices would take the larger matmuls.
    useTier('shipping');
    Object.assign(globalThis, { devices: useTier('hardware'), kernels: offerIntegerDots(slow) });
  }, slow);
}

/** Which of the probe and the kinds of matmul have been compiled since the last call. */
async function takeKernels(page) {
  const names = new Set(await page.evaluate(() => kernels.splice(0)));
  return ['probe', 'matvec', 'matmul', 'matvec_integer', 'matmul_integer'].filter((name) => names.has(name));
}

browserTest('where integers are faster they are used, also after a device loss', PATIENT, async (page, { t }) => {
  await start(page, 'floats');
  const model = await page.evaluateHandle((source) => holdfast.loadLanguageModel(source), PACKED);
  const used = await takeKernels(page);
  assert.ok(
    ['probe', 'matvec_integer', 'matmul_integer'].every((name) => used.includes(name)),
    `expected integer kernels, found ${used}`,
  );
  t.diagnostic(`mean difference: ${await assertNear(page, model, CASES, ROUNDING.inputs['mixed.gguf'])}`);

  const [before, after] = await model.evaluate(async (model) => {
    const request = { prompt: [5, 6, 7], max_tokens: 4, temperature: 0, logprobs: 2, ignore_eos: true };
    const before = await model.completions.create(request);
    devices[0].destroy();
    return [before, await model.completions.create(request)].map(({ choices }) => choices);
  });
  assert.deepEqual(after, before);
  assert.deepEqual(await takeKernels(page), used.slice(1));
});

browserTest('they are timed only for a model that can use them, and left where slower', async (page) => {
  await page.evaluate(async () => (await import('/support/adapter.js')).compileNothing('probe'));
  await start(page, 'integers');
  const load = async (source, hidden) => {
    await page.evaluate(
      async ([source, hidden]) => {
        if (hidden) (await import('/support/adapter.js')).hideIntegerDots();
        (await holdfast.loadLanguageModel(source, { contextLength: 8 })).dispose();
        delete navigator.gpu.wgslLanguageFeatures;
      },
      [source, hidden],
    );
    return takeKernels(page);
  };
  assert.deepEqual(await load(TINY_LLAMA), ['matvec', 'matmul']);
  assert.deepEqual(await load(PACKED, true), ['matvec', 'matmul']);
  assert.deepEqual(await load(PACKED), ['probe', 'matvec', 'matmul']);
});

browserTest('the probe takes longer with more rounds', async (page) => {
  await start(page);
  const rounds = await page.evaluate(async (source) => {
    const { compileNothing, watchProbes } = await import('/support/adapter.js');
    const rounds = [];
    compileNothing('probe');
    watchProbes((kind, count) => rounds.push(count));
    (await holdfast.loadLanguageModel(source, { contextLength: 8 })).dispose();
    return rounds;
  }, PACKED);
  // They grow until a run is long enough, or else to 2^21. Other work on the machine can only end that sooner.
  assert.ok(rounds.at(-1) > 0 && rounds.at(-1) < 2 ** 21, `rounds: ${rounds}`);
});

imageTest('an image model uses them too, and compiles its kernels during its load', async (page, { t }) => {
  await start(page, 'floats');
  const model = await page.evaluateHandle((folder) => {
    const parts = { transformer: `${folder}/transformer.gguf`, textEncoder: `${folder}/qwen3.gguf` };
    return holdfast.loadImageModel(images.KLEIN, parts);
  }, '/fixtures/klein-files');
  const compiled = await page.evaluate(() => [...kernels]);
  for (const name of ['matmul_integer', 'attention_flash']) assert.ok(compiled.includes(name), `${compiled}`);
  const { mean } = await model.evaluate(async (model) => {
    const { image } = await model.generate(await images.requestOf('plain'));
    return images.differenceFrom('../klein-files/gguf', image);
  });
  t.diagnostic(`mean difference: ${mean}`);
  assert.ok(mean < 1, `found ${mean}`);
});
