// A failure or an abort leaves nothing behind that spoils later work.
/* global runtime, images, adapter */
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';
import { imageTest } from '../support/image-test.mjs';

browserTest("an embedder's load fails if a batch buffer does", async (page) => {
  const codes = await page.evaluate(async () => {
    const { failAllocations, watchDevices } = await import('/support/runtime.mjs');
    (await import('/support/adapter.js')).compileNothing();
    const [devices, runtime, codes] = [watchDevices(), await holdfast.createRuntime(), []];
    let left;
    failAllocations(devices[0], ({ label }) => label.includes('a batch of') && left-- === 0);
    for (let buffer = 0; buffer < 5; buffer++) {
      left = buffer;
      codes.push((await failure(() => holdfast.loadEmbeddingModel('/fixtures/models/bert', { runtime }))).code);
    }
    return [...codes, runtime.stats().gpuBytes];
  });
  assert.deepEqual(codes, [...Array(5).fill('out-of-memory'), 0]);
});

browserTest('a language model', async (page, { t }) => {
  const long = expectedCases('llama').at(-1);

  await t.test('pipelines that failed to compile once are compiled again', async () => {
    const { code } = await page.evaluate(async (source) => {
      const runtime = await holdfast.createRuntime();
      const { createComputePipelineAsync } = GPUDevice.prototype;
      GPUDevice.prototype.createComputePipelineAsync = () =>
        Promise.reject(new GPUPipelineError('busy', { reason: 'internal' }));
      const error = await failure(() => holdfast.loadLanguageModel(source, { runtime }));
      Object.assign(GPUDevice.prototype, { createComputePipelineAsync });
      globalThis.model = await holdfast.loadLanguageModel(source, { runtime });
      return error;
    }, TINY_LLAMA);
    assert.equal(code, 'kernel-compile');
  });

  await t.test('an abort between a refused submission and its report leaves no stale keys', async () => {
    const { cached, text } = await page.evaluate(
      async ([source, { promptIds: prompt, tokens }]) => {
        const { intercept } = await import('/support/adapter.js');
        const model = globalThis.model ?? (await holdfast.loadLanguageModel(source));
        const controller = new AbortController();
        // A dispatch past the limits makes the device refuse the first chunk of the prompt.
        const stop = intercept(GPUComputePassEncoder, 'end', function () {
          stop();
          this.dispatchWorkgroups(1e6);
          queueMicrotask(() => controller.abort());
        });
        await failure(() =>
          model.completions.create({ prompt: prompt.slice(0, 100), max_tokens: 500 }, { signal: controller.signal }),
        );
        const { choices, usage } = await model.completions.create({
          prompt,
          temperature: 0,
          max_tokens: tokens.length,
        });
        return { cached: usage.prompt_tokens_details.cached_tokens, text: choices[0].text };
      },
      [TINY_LLAMA, long],
    );
    assert.deepEqual({ cached, text }, { cached: 0, text: long.text });
  });
});

imageTest('an image model', async (page, { t }) => {
  await page.evaluate(async () => {
    globalThis.runtime = await holdfast.createRuntime();
    globalThis.model = await holdfast.loadImageModel(images.KLEIN, { runtime });
  });

  await t.test('a reference counts as it was at the call', async () => {
    const same = await page.evaluate(async () => {
      const make = (reference) => model.generate({ ...images.SMALL, steps: 1, images: [reference] });
      const [data, bitmap] = [images.gradient(64, 64), await createImageBitmap(images.gradient(64, 64))];
      const making = [make(images.gradient(64, 64)), make(data), make(bitmap)];
      data.data.fill(0);
      bitmap.close();
      const [expected, ...found] = (await Promise.all(making)).map(({ image }) => image.data.join());
      return found.map((pixels) => pixels === expected);
    });
    assert.deepEqual(same, [true, true]);
  });

  await t.test('a signal in the second argument stops an image', async () => {
    const { name } = await page.evaluate(() =>
      failure(() => model.generate(images.SMALL, { signal: AbortSignal.abort() })),
    );
    assert.equal(name, 'AbortError');
  });

  await t.test('a large image that is aborted gives its working memory back', async () => {
    const [before, during, after] = await page.evaluate(async () => {
      const bytes = [runtime.stats().gpuBytes];
      const controller = new AbortController();
      const stop = adapter.intercept(GPUDevice, 'createBuffer', ({ label }) => {
        if (label === 'the pixels')
          setTimeout(() => (stop(), bytes.push(runtime.stats().gpuBytes), controller.abort()));
      });
      await failure(() => model.generate({ ...images.SMALL, width: 1040, height: 1040, signal: controller.signal }));
      return [...bytes, runtime.stats().gpuBytes];
    });
    assert.ok(during > before + 4e6 && after <= before, `${before}, ${during} and ${after} bytes`);
  });

  await t.test('buffers that were transferred are refused, and a worker lives on', async () => {
    const errors = await page.evaluate(async () => {
      const inWorker = await holdfast.loadImageModel(images.KLEIN, { worker: true });
      const [image, latents] = [images.gradient(64, 64), new Float32Array(128)];
      for (const view of [image.data, latents]) view.buffer.transfer();
      const errors = [];
      for (const fields of [{ images: [image] }, { latents }, { width: 17 }]) {
        for (const one of [model, inWorker])
          errors.push(await failure(() => one.generate({ ...images.SMALL, ...fields })));
      }
      return errors;
    });
    assert.deepEqual(
      errors.map(({ typed, code }) => [typed, code]),
      Array(6).fill([true, 'invalid-argument']),
    );
  });
});

browserTest('subgroups are used only where WGSL numbers them', async (page) => {
  const [numbered, unnumbered] = await page.evaluate(async () => {
    const { compileNothing, intercept, useTier } = await import('/support/adapter.js');
    useTier('hardware');
    compileNothing();
    const shaders = [];
    intercept(GPUDevice, 'createShaderModule', ({ code }) => shaders.push(code));
    const normalise = async () => {
      const runtime = await holdfast.createRuntime();
      const x = () => runtime.empty(512, 'float32', runtime.webgpu());
      runtime.withNewScope(() => void runtime.ops.rmsNorm(x(), x(), 1e-6));
    };
    await normalise();
    Object.defineProperty(navigator.gpu, 'wgslLanguageFeatures', { value: new Set() });
    await normalise();
    return shaders;
  });
  assert.match(numbered, /enable subgroups.*@builtin\(subgroup_id\)/s);
  assert.doesNotMatch(unnumbered, /subgroup/);
});
