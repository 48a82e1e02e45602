// An image model's parts and LoRAs from the files that people publish (see scripts/fixtures/klein_files.py).
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { USES_GPU } from '../../scripts/lib/chromium.mjs';
import { readJson } from '../../scripts/lib/project.mjs';
import { FIXTURES } from '../support/browser.mjs';
import { memoryFile, readSafetensors, writeSafetensors } from '../support/checkpoints.mjs';
import { Hub, MODEL } from '../support/hub.mjs';
import { CLOSE, imageSubtests, imageTest } from '../support/image-test.mjs';
/* global images, adapter, devices, runtime */

const FILES = '/fixtures/klein-files';
const read = (file) => fs.readFileSync(path.join(FIXTURES, file));
const send = (bytes) => (_, response) => response.writeHead(200, { 'content-length': bytes.length }).end(bytes);

/** The bf16 transformer under its makers' names, each with `prefix`. */
function singleFile(prefix = '') {
  const own = readSafetensors(read('models/klein/transformer/diffusion_pytorch_model.safetensors'));
  const join = ([name, runs]) => {
    const { shape, bytes } = own[runs[0][0]];
    const width = bytes.length / shape[0];
    const rows = runs.map(([from, first, count]) => own[from].bytes.subarray(first * width, (first + count) * width));
    const joined = Buffer.concat(rows);
    return [prefix + name, { dtype: 'BF16', shape: shape.with(0, joined.length / width), bytes: joined }];
  };
  return Object.fromEntries(Object.entries(readJson(path.join(FIXTURES, 'klein-files/layout.json'))).map(join));
}

const subtest = imageSubtests('parts and LoRAs from files');

subtest('each form of each part agrees with diffusers', async (page, { mounts }) => {
  mounts['bf16.safetensors'] = send(writeSafetensors(singleFile()));
  mounts['prefixed.safetensors'] = send(writeSafetensors(singleFile('model.diffusion_model.')));
  const klein = '/fixtures/models/klein';
  const cases = [
    ['../images/plain', { transformer: '/bf16.safetensors', textEncoder: `${klein}/text_encoder/`, vae: klein }],
    [
      '../images/plain',
      { transformer: '/prefixed.safetensors', vae: `${klein}/vae/diffusion_pytorch_model.safetensors` },
    ],
    ['fp8', { transformer: `${FILES}/fp8.safetensors` }],
    ['gguf', { transformer: `${FILES}/transformer.gguf`, textEncoder: `${FILES}/qwen3.gguf` }],
    ['small-decoder', { vae: `${FILES}/small-decoder.safetensors` }],
  ];
  const differences = await page.evaluate(async (cases) => {
    const differences = [];
    for (const [name, parts] of cases) {
      const model = await holdfast.loadImageModel(images.KLEIN, { runtime, ...parts });
      const { image } = await model.generate(await images.requestOf('plain'));
      differences.push([name, (await images.differenceFrom(`../klein-files/${name}`, image)).mean]);
      model.dispose();
    }
    return differences;
  }, cases);
  for (const [name, mean] of differences) assert.ok(mean < CLOSE, `${name}: ${mean}`);
});

imageTest(
  'parts are measured, downloaded and cached like models, and replace what the folder has',
  async (page, { t }) => {
    const names = ['transformer.gguf', 'qwen3.gguf', 'small-decoder.safetensors'];
    const hub = await Hub.start(
      t,
      Object.fromEntries(names.map((name) => [name, memoryFile(read(`klein-files/${name}`))])),
    );
    const [transformer, textEncoder, vae] = names.map((name) => `${MODEL}/${name}`);
    const [options, fetched] = [{ hub: hub.url, transformer, textEncoder, vae }, []];
    page.on('request', (request) => fetched.push(new URL(request.url()).pathname));
    const { before, after, reports, listed } = await page.evaluate(async (options) => {
      const [before, reports] = [await holdfast.inspectModel(images.KLEIN, options), []];
      await holdfast.downloadModel(images.KLEIN, { ...options, onProgress: (report) => reports.push(report) });
      const after = await holdfast.inspectModel(images.KLEIN, options);
      return { before, after, reports, listed: await holdfast.listCachedModels() };
    }, options);
    assert.deepEqual([before.cached, after], [false, { ...before, cached: true }]);
    assert.deepEqual(reports.at(-1), { phase: 'weights', loaded: after.downloadBytes, total: after.downloadBytes });
    assert.deepEqual(
      listed.map(({ complete }) => complete),
      [true, true, true, true],
    );
    assert.deepEqual(
      fetched.filter((name) => /klein\/.*safetensors/.test(name)),
      [],
    );

    hub.reset();
    fetched.length = 0;
    const { gpuBytes, whole } = await page.evaluate(async (options) => {
      adapter.compileNothing();
      const runtime = await holdfast.createRuntime();
      await holdfast.loadImageModel(images.KLEIN, { ...options, runtime });
      await globalThis.fetch('/loaded');
      return { gpuBytes: runtime.stats().gpuBytes, whole: await holdfast.inspectModel(images.KLEIN) };
    }, options);
    assert.deepEqual(
      [hub.requests, fetched.slice(0, fetched.indexOf('/loaded')).filter((name) => /klein/.test(name))],
      [[], []],
    );
    assert.deepEqual([gpuBytes, whole.cached], [after.gpuBytes, false]);
    assert.ok(after.gpuBytes < 0.55 * whole.gpuBytes, 'the weights stay packed');
  },
);

imageTest('a part that does not fit is refused by name, before any weight is fetched', async (page, { mounts }) => {
  const tensors = singleFile();
  const { 'txt_in.weight': embedder, 'single_blocks.2.linear2.weight': last, ...fewer } = tensors;
  mounts['wide.safetensors'] = send(
    writeSafetensors({ ...tensors, 'txt_in.weight': { ...embedder, shape: [48, 144] } }),
  );
  mounts['deep.safetensors'] = send(writeSafetensors({ ...tensors, 'single_blocks.3.linear2.weight': last }));
  mounts['short.safetensors'] = send(writeSafetensors({ ...fewer, 'txt_in.weight': embedder }));
  const cases = [
    [{ transformer: '/wide.safetensors' }, /^invalid-model transformer: .*context_embedder.*\[96, 72\].*\[48, 144\]/],
    [{ transformer: '/deep.safetensors' }, /^invalid-model transformer: .*found single_blocks.3.linear2/],
    [{ transformer: '/short.safetensors' }, /^invalid-model transformer: .*single_transformer_blocks.2.attn.to_out/],
    [{ transformer: `${FILES}/qwen3.gguf` }, /^invalid-model transformer: .*found blk.0/],
    [
      { textEncoder: '/fixtures/gguf/llama.gguf' },
      /^unsupported-model textEncoder: expected a qwen3 model, found llama/,
    ],
    [{ textEncoder: '/fixtures/models/qwen3' }, /^unsupported-model textEncoder: expected over 27 layers/],
    [{ vae: `${FILES}/fp8.safetensors` }, /^invalid-model vae: .*decoder.up_blocks/],
    [{ vae: `${FILES}/absent.safetensors` }, /vae: .*absent.safetensors/],
    [{ vae: 'no id' }, /^invalid-argument vae: /],
    [{ transformer: 7 }, /^invalid-argument transformer: /],
  ];
  const { errors, reports } = await page.evaluate(
    async (cases) => {
      const [errors, reports] = [[], []];
      const onProgress = (report) => reports.push(report);
      for (const parts of cases)
        errors.push(await failure(() => holdfast.loadImageModel(images.KLEIN, { ...parts, onProgress })));
      errors.push(await failure(() => holdfast.inspectModel('/fixtures/models/llama', { vae: images.KLEIN })));
      return { errors, reports };
    },
    cases.map(([parts]) => parts),
  );
  const expected = [...cases.map((row) => row[1]), /^invalid-argument vae: .*language model/];
  errors.forEach(({ code, message }, index) => assert.match(`${code} ${message}`, expected[index]));
  assert.deepEqual(reports, []);
});

subtest('each naming of a LoRA agrees with diffusers, and leaves the model as it was', async (page) => {
  const { differences, drift, uploads } = await page.evaluate(async (files) => {
    const model = await holdfast.loadImageModel(images.KLEIN, { runtime });
    const [request, differences, uploads] = [await images.requestOf('plain'), [], []];
    const [first, { gpuBytes }] = [await model.generate(request), runtime.stats()];
    const stop = adapter.intercept(
      GPUDevice,
      'createBuffer',
      ({ label }) => label.endsWith('.weight') && uploads.at(-1).push(label),
    );
    const kohya = new File([await (await fetch(`${files}/kohya.safetensors`)).blob()], 'my style.safetensors');
    const sources = {
      diffusers: `${files}/diffusers.safetensors`,
      'ai-toolkit': `${files}/ai-toolkit.safetensors`,
      kohya,
    };
    for (const name of [...Object.keys(sources), 'kohya']) {
      uploads.push([]);
      const { image } = await model.generate({ ...request, loras: [{ source: sources[name] }] });
      differences.push([name, (await images.differenceFrom(`../klein-files/${name}`, image)).mean]);
    }
    const { image } = await model.generate(request);
    const drift = [images.difference(image, first.image).mean, runtime.stats().gpuBytes - gpuBytes];
    stop();
    model.dispose();
    return { differences, uploads, drift };
  }, FILES);
  for (const [name, mean] of differences) assert.ok(mean < CLOSE, `${name}: ${mean}`);
  assert.deepEqual(drift, [0, 0]);
  assert.deepEqual(
    uploads.map((labels) => labels.length > 0),
    [true, true, true, false],
    'the same LoRA stays loaded',
  );
  assert.deepEqual(
    uploads.flat().filter((label) => !label.includes('.lora_')),
    [],
  );
});

imageTest('three LoRAs at once agree with diffusers on quantised weights, in a worker', async (page) => {
  const { mean } = await page.evaluate(async (files) => {
    const parts = {
      transformer: `.${files}/transformer.gguf`,
      textEncoder: new URL(`${files}/qwen3.gguf`, location.href),
    };
    const model = await holdfast.loadImageModel(images.KLEIN, { ...parts, worker: true });
    const { loraScales } = await (await fetch(`${files}/cases.json`)).json();
    const loras = Object.entries(loraScales).map(([name, scale]) => ({
      source: `.${files}/${name}.safetensors`,
      scale,
    }));
    const { image } = await model.generate({ ...(await images.requestOf('plain')), loras });
    model.dispose();
    return images.differenceFrom('../klein-files/three-loras', image);
  }, FILES);
  // A worker's device cannot be kept off subgroup matrices, which round their operands.
  assert.ok(mean < (USES_GPU ? 1 : CLOSE), String(mean));
});

subtest('a LoRA that is refused, aborted or struck by a loss leaves nothing behind', async (page, { mounts }) => {
  const good = readSafetensors(read('klein-files/ai-toolkit.safetensors'));
  const [a, b] = ['A', 'B'].map((factor) => `diffusion_model.img_in.lora_${factor}.weight`);
  const without = (key) => Object.fromEntries(Object.entries(good).filter(([name]) => name !== key));
  const cases = [
    [
      { ...good, 'diffusion_model.double_blocks.7.img_attn.proj.lora_A.weight': good[a] },
      /found .*double_blocks.7.img/,
    ],
    [{ ...good, 'lora_te1_text_model_fc1.lora_down.weight': good[a] }, /found lora_te1_text_model/],
    [{ ...good, 'diffusion_model.img_in.dora_scale': good[a] }, /found diffusion_model.img_in.dora_scale/],
    [{ ...good, 'transformer.x_embedder.lora_A.weight': good[a] }, /each tensor once/],
    [{ ...good, [a]: { ...good[a], shape: good[a].shape.toReversed() } }, /expected x_embedder.lora_A.weight to be/],
    [without(a), /found x_embedder.lora_B.weight/],
    [without(b), /named x_embedder.lora_B.weight/],
    [{}, /a LoRA, found none/],
  ];
  cases.forEach(([tensors], index) => (mounts[`${index}.safetensors`] = send(writeSafetensors(tensors))));
  const found = await page.evaluate(
    async ([source, count]) => {
      const model = await holdfast.loadImageModel(images.KLEIN, { runtime });
      const generate = (loras, signal) => model.generate({ ...images.SMALL, loras, signal });
      const [expected, errors] = [await generate([{ source }]), []];
      await generate();
      const before = runtime.stats();
      for (let index = 0; index < count; index++)
        errors.push(await failure(() => generate([{ source }, { source: `/${index}.safetensors` }])));
      const wrong = [
        source,
        [source],
        [{}],
        [{ source, scale: NaN }],
        [{ source, weight: 1 }],
        Array(9).fill({ source }),
      ];
      const refused = await Promise.all(wrong.map((loras) => failure(() => generate(loras))));
      const whenUploading = (act) => {
        const stop = adapter.intercept(
          GPUQueue,
          'writeBuffer',
          ({ label }) => label.includes('lora_B') && stop() && act(),
        );
      };
      const controller = new AbortController();
      whenUploading(() => controller.abort());
      const aborted = await failure(() => generate([{ source }], controller.signal));
      await generate();
      const left = ['gpuBytes', 'liveObjects'].map((key) => runtime.stats()[key] - before[key]);
      whenUploading(() => devices.at(-1).destroy());
      const { mean } = images.difference((await generate([{ source }])).image, expected.image);
      model.dispose();
      return { errors, refused, end: [aborted.name, left, mean, devices.length, runtime.stats().gpuBytes] };
    },
    [`${FILES}/ai-toolkit.safetensors`, cases.length],
  );
  found.errors.forEach(({ code, message }, index) => {
    assert.match(`${code} ${message}`, /^(invalid|unsupported)-model loras\[1\]: /);
    assert.match(message, cases[index][1]);
  });
  for (const { code, message } of found.refused) assert.match(`${code} ${message}`, /^invalid-argument loras/);
  assert.deepEqual(found.end, ['AbortError', [0, 0], 0, 2, 0]);
});

for (const fault of ['an abort', 'a loss']) {
  imageTest(`${fault} leaves nothing behind in a load of parts, an edit or its previews`, async (page, { t }) => {
    const parts = {
      transformer: `${FILES}/transformer.gguf`,
      textEncoder: `${FILES}/qwen3.gguf`,
      vae: `${FILES}/small-decoder.safetensors`,
    };
    const { clean, struck } = await page.evaluate(
      async ([parts, fault]) => {
        const devices = adapter.useTier('shipping');
        adapter.compileNothing();
        const runtime = await holdfast.createRuntime({ deviceLost: 'recover' });
        const edit = { ...(await images.editOf('mask')), ...images.SMALL, strength: 1, preview: true };
        const run = async (at) => {
          const [controller, submitted, previews] = [new AbortController(), { load: 0, edit: 0 }, []];
          const { signal } = controller;
          let [stage, model] = ['load'];
          const stop = adapter.intercept(GPUQueue, 'submit', () => {
            if (submitted[stage]++ !== at?.index || stage !== at.stage) return;
            queueMicrotask(() => (fault === 'an abort' ? controller.abort() : devices.at(-1).destroy()));
          });
          const before = devices.length;
          let outcome = 'done';
          try {
            model = await holdfast.loadImageModel(images.KLEIN, { runtime, signal, ...parts });
            stage = 'edit';
            await model.generate({ ...edit, signal, onStep: ({ preview }) => previews.push(preview.width) });
          } catch (error) {
            outcome = error.name;
          }
          stop();
          model?.dispose();
          const { gpuBytes, liveObjects } = runtime.stats();
          return { at, submitted, outcome, previews, losses: devices.length - before, gpuBytes, liveObjects };
        };
        const [clean, struck] = [await run(), []];
        const { load, edit: edits } = clean.submitted;
        for (const index of [0, load >> 1, load - 1]) struck.push(await run({ stage: 'load', index }));
        for (let index = 0; index < edits; index++) struck.push(await run({ stage: 'edit', index }));
        return { clean, struck };
      },
      [parts, fault],
    );
    t.diagnostic(`submissions: ${JSON.stringify(clean.submitted)}`);
    assert.deepEqual([clean.outcome, clean.previews, clean.gpuBytes], ['done', [4, 4], 0]);
    for (const { at, outcome, previews, losses, gpuBytes, liveObjects } of struck) {
      const where = JSON.stringify(at);
      if (fault === 'an abort') assert.equal(outcome, 'AbortError', where);
      else assert.deepEqual([outcome, previews, losses], ['done', clean.previews, 1], where);
      assert.equal(gpuBytes, 0, where);
      assert.ok(liveObjects <= clean.liveObjects, `${where}: ${liveObjects} objects against ${clean.liveObjects}`);
    }
  });
}
