// The image model against diffusers in f32, and as apps use it. Compiling its shaders takes longer than running them,
// so the tests of a page share one device.
/* global images, adapter, buffers, device, runtime */
import assert from 'node:assert/strict';
import { onOnePage } from '../support/browser.mjs';
import { imageTest, kleinWith } from '../support/image-test.mjs';

/** The largest relative error of any token, and the largest mean difference of the pixels in 255ths. */
const TOLERANCE = { stage: 0.01, mean: 1 };

function assertAgrees(t, { stages = {}, pixels }) {
  const report = JSON.stringify({ ...stages, ...pixels });
  t.diagnostic(report);
  assert.ok(Math.max(0, ...Object.values(stages)) <= TOLERANCE.stage, report);
  // A seam would hardly move the mean.
  assert.ok(pixels.mean <= TOLERANCE.mean && pixels.largest <= 3, report);
}

function assertFails(failure, code, pattern) {
  assert.deepEqual([failure.typed, failure.code], [true, code], failure.message);
  assert.match(failure.message, pattern);
}

/** Gives the page `buffers`, a `runtime`, its `device` and a `model`. */
async function start(page, tier) {
  await page.evaluate(async (tier) => {
    const [devices, buffers] = [adapter.useTier(tier), images.watchBuffers()];
    const runtime = await holdfast.createRuntime();
    const model = await holdfast.loadImageModel(images.KLEIN, { runtime });
    Object.assign(globalThis, { buffers, runtime, device: devices[0], model });
  }, tier);
}

const subtest = onOnePage(imageTest, 'the image model', (page) => start(page, 'own'));

subtest('every stage agrees with diffusers', async (page, { t }) => {
  assertAgrees(t, await page.evaluate(() => images.runCase(model, buffers, 'plain')));
});

subtest('it agrees with two references of different sizes', async (page, { t }) => {
  assertAgrees(t, await page.evaluate(() => images.runCase(model, buffers, 'references')));
});

subtest('a base model agrees under guidance, with a prompt that is cut', async (page, { t }) => {
  const result = await page.evaluate(async () => {
    const base = await holdfast.loadImageModel('/base', { runtime });
    return images.runCase(base, buffers, 'guided').finally(() => base.dispose());
  });
  assertAgrees(t, result);
});

subtest('tokens, heads and pictures that exceed a binding split, with the same result', async (page, { t }) => {
  const result = await page.evaluate(async () => {
    // The 228 tokens then take five blocks and two groups of heads, and the largest picture five bands.
    const limits = { maxStorageBufferBindingSize: 80_000, maxBufferSize: device.limits.maxBufferSize };
    limits.maxComputeWorkgroupStorageSize = device.limits.maxComputeWorkgroupStorageSize;
    Object.defineProperty(device, 'limits', { value: limits, configurable: true });
    const runtime = await holdfast.createRuntime({ device });
    delete device.limits;
    const model = await holdfast.loadImageModel(images.KLEIN, { runtime });
    return images.runCase(model, buffers, 'references').finally(() => runtime.dispose());
  });
  assertAgrees(t, result);
});

subtest('forty pairs of sizes leave the first image as it was, in bounded memory', async (page) => {
  for (const planCacheCapacity of [undefined, 1]) {
    const { drift, bytes, boundInSteps, left } = await page.evaluate(async (planCacheCapacity) => {
      const runtime = await holdfast.createRuntime({ device, planCacheCapacity });
      const model = await holdfast.loadImageModel(images.KLEIN, { runtime });
      let [stepping, boundInSteps] = [false, 0];
      const stop = adapter.intercept(GPUDevice, 'createBindGroup', () => (boundInSteps += Number(stepping)));
      const onStep = ({ index, total }) => (stepping = index + 1 < total);
      const bytes = [];
      const make = async (pair) => {
        const size = { width: 16 * (4 - (pair % 4)), height: 16 * (5 - (Math.floor(pair / 4) % 5)) };
        const reference = images.gradient(pair < 20 ? 80 : 64, 64);
        const { image } = await model.generate({ ...images.SMALL, ...size, steps: 2, images: [reference], onStep });
        bytes.push(runtime.stats().gpuBytes);
        return image;
      };
      const first = await make(0);
      for (let pair = 1; pair < 40; pair++) await make(pair);
      const drift = images.difference(first, await make(0)).largest;
      stop();
      model.dispose();
      const { gpuBytes, liveObjects } = runtime.stats();
      runtime.dispose();
      return { drift, bytes, boundInSteps, left: { gpuBytes, liveObjects } };
    }, planCacheCapacity);
    assert.equal(drift, 0);
    assert.equal(boundInSteps, 0, 'no plan is built between steps');
    assert.equal(Math.max(...bytes), bytes[0], 'the first pair is the largest');
    assert.deepEqual(left, { gpuBytes: 0, liveObjects: 0 });
  }
});

subtest('under a tight budget the networks take turns, and a known prompt loads nothing', async (page) => {
  const { drift, loads, tooSmall } = await page.evaluate(async () => {
    const request = { ...images.SMALL, width: 16, height: 16 };
    // The scratch memory of the other kernels is larger than this model, and would take turns too.
    const restore = adapter.callSoftware(device);
    const roomy = await holdfast.createRuntime({ device });
    const whole = await holdfast.loadImageModel(images.KLEIN, { runtime: roomy });
    const weights = roomy.stats().gpuBytes;
    const expected = (await whole.generate(request)).image;
    roomy.dispose();

    const runtime = await holdfast.createRuntime({ device, memoryBudget: weights - 1 });
    restore();
    const tight = await holdfast.loadImageModel(images.KLEIN, { runtime });
    const loads = [];
    const stop = adapter.intercept(GPUDevice, 'createBuffer', ({ label }) => {
      if (label?.includes('embed_tokens')) loads.push('text encoder');
      if (label?.includes('x_embedder')) loads.push('transformer');
    });
    let drift = 0;
    for (const prompt of [request.prompt, request.prompt, 'one two', request.prompt]) {
      loads.push(prompt);
      const { image } = await tight.generate({ ...request, prompt });
      if (prompt === request.prompt) drift += images.difference(image, expected).largest;
    }
    stop();
    runtime.dispose();
    const tiny = await holdfast.createRuntime({ device, memoryBudget: weights >> 1 });
    return { drift, loads, tooSmall: await failure(() => holdfast.loadImageModel(images.KLEIN, { runtime: tiny })) };
  });
  assert.equal(drift, 0);
  assert.deepEqual(loads, ['kelp', 'transformer', 'kelp', 'one two', 'text encoder', 'transformer', 'kelp']);
  assertFails(tooSmall, 'out-of-memory', /memoryBudget/);
});

subtest('quantised networks take less memory, and give nearly the same image', async (page, { t }) => {
  const { bytes, pixels } = await page.evaluate(async () => {
    const measure = async (quantize) => (await holdfast.inspectModel(images.KLEIN, { quantize })).gpuBytes;
    const before = runtime.stats().gpuBytes;
    const model = await holdfast.loadImageModel(images.KLEIN, { runtime, quantize: 'q8' });
    const bytes = { taken: runtime.stats().gpuBytes - before, q8: await measure('q8'), stored: await measure() };
    const { image } = await model.generate(await images.requestOf('plain')).finally(() => model.dispose());
    return { bytes, pixels: await images.differenceFrom('plain', image) };
  });
  t.diagnostic(JSON.stringify({ ...bytes, ...pixels }));
  assert.ok(bytes.taken === bytes.q8 && bytes.q8 < 0.7 * bytes.stored);
  assert.ok(pixels.mean <= 2);
});

subtest('a seed gives its image again, and requests run in order', async (page) => {
  const { same, other, steps } = await page.evaluate(async () => {
    const first = await model.generate({ ...images.SMALL, seed: undefined });
    const steps = [];
    const again = (seed, name) => {
      const onStep = ({ index, total }) => steps.push(`${name} ${index}/${total}`);
      return model.generate({ ...images.SMALL, seed, onStep });
    };
    const results = await Promise.all([again(first.seed, 'a'), again(first.seed + 1, 'b')]);
    const [same, other] = results.map(({ image }) => images.difference(image, first.image).mean);
    return { same, other, steps };
  });
  assert.equal(same, 0);
  assert.ok(other > 5, `another seed differs by ${other}`);
  assert.deepEqual(steps, ['a 0/2', 'a 1/2', 'b 0/2', 'b 1/2']);
});

subtest('an abort, a callback that throws and disposal each end a request cleanly', async (page) => {
  const { reasons, calls, drift, disposed } = await page.evaluate(async () => {
    const expected = (await model.generate(images.SMALL)).image;
    const [running, queued] = [new AbortController(), new AbortController()];
    let calls = 0;
    const abort = () => running.abort(`aborted after ${++calls}`);
    const raise = () => {
      throw 'thrown';
    };
    const requests = [
      { steps: 50, signal: running.signal, onStep: abort },
      { signal: queued.signal },
      { signal: AbortSignal.abort('aborted before') },
      { onStep: raise },
    ].map((request) => model.generate({ ...images.SMALL, ...request }).catch((reason) => reason));
    const last = model.generate(images.SMALL);
    queued.abort('aborted in line');
    const [reasons, drift] = [await Promise.all(requests), images.difference((await last).image, expected).largest];

    const doomed = await holdfast.loadImageModel(images.KLEIN, { runtime });
    const attempt = (request) => failure(() => doomed.generate({ ...images.SMALL, ...request }));
    const disposed = await Promise.all([attempt({ onStep: () => doomed.dispose() }), attempt()]);
    return { reasons, calls, drift, disposed: [...disposed, await attempt()] };
  });
  assert.deepEqual(reasons, ['aborted after 1', 'aborted in line', 'aborted before', 'thrown']);
  assert.deepEqual([calls, drift], [1, 0]);
  for (const failure of disposed) assertFails(failure, 'disposed', /already been disposed/);
});

subtest('references come in any format, upright and on white', async (page) => {
  const rows = await page.evaluate(async () => {
    const make = async (reference) => (await model.generate({ ...images.SMALL, images: [reference] })).image;
    const rows = {};
    for (const file of ['rotated.jpg', 'grey.png', 'alpha.webp']) {
      const flat = await images.pixelsOf(await images.fetchImage(`${file}.png`));
      rows[file] = images.difference(await make(await images.fetchImage(file)), await make(flat)).mean;
    }
    const blob = await images.fetchImage('wide.png');
    rows.bitmap = images.difference(await make(await createImageBitmap(blob)), await make(blob)).mean;
    const { image } = await model.generate({ ...images.SMALL, width: undefined, height: undefined, images: [blob] });
    return { ...rows, size: [image.width, image.height] };
  });
  const { size, ...means } = rows;
  assert.deepEqual(size, [80, 64]);
  assert.ok(Math.max(...Object.values(means)) <= 0.1, JSON.stringify(means));
});

subtest('a large photo is reduced as Pillow does it, and a 24-megapixel one is taken', async (page) => {
  const { large, photo } = await page.evaluate(async () => {
    // A megapixel would take a software adapter minutes to encode, so the request ends once it is uploaded.
    const uploaded = async (reference) => {
      const controller = new AbortController();
      let colours;
      const stop = adapter.intercept(GPUQueue, 'writeBuffer', (buffer, _offset, bytes) => {
        if (buffer.label !== 'a reference image') return;
        colours = new Float32Array(bytes.slice().buffer);
        queueMicrotask(() => controller.abort());
      });
      await failure(() => model.generate({ ...images.SMALL, images: [reference], signal: controller.signal }));
      stop();
      return Uint8Array.from(colours, (colour) => Math.round((colour + 1) * 127.5));
    };
    const digest = await crypto.subtle.digest('SHA-256', await uploaded(images.gradient(1501, 1003)));
    const large = [...new Uint8Array(digest)].map((byte) => byte.toString(16).padStart(2, '0')).join('');
    const canvas = new OffscreenCanvas(6000, 4000);
    canvas.getContext('2d').fillRect(0, 0, 3000, 4000);
    const bytes = await uploaded(await canvas.convertToBlob());
    return { large, photo: [bytes.length / 3, bytes[0], bytes.at(-1)] };
  });
  assert.equal(large, await page.evaluate(async () => (await images.fetchImage('reduced.sha256')).text()));
  assert.deepEqual(photo, [1248 * 832, 0, 255]);
});

subtest('bad requests get errors that say what to change', async (page) => {
  const rows = await page.evaluate(async () => {
    const closed = await createImageBitmap(images.gradient(64, 64));
    closed.close();
    const good = images.gradient(64, 64);
    const rows = [
      [{ width: 500 }, 'width: .*nearest are 496 and 512.*found 500'],
      [{ height: 4096 }, 'height: .*nearest is 2048'],
      [{ height: NaN }, 'height: expected a multiple of 16'],
      [{ prompt: undefined }, 'prompt: expected a string'],
      [{ steps: 0 }, 'steps: expected an integer from 1'],
      [{ seed: 1.5 }, 'seed: expected an integer'],
      [{ maxSequenceLength: 513 }, 'maxSequenceLength: .* to 512'],
      [{ scheduler: 'x' }, 'scheduler: unknown'],
      [{ onStep: 1 }, 'onStep: expected a function'],
      [{ signal: {} }, 'signal: expected an AbortSignal'],
      [{ latents: [1] }, 'latents: expected a Float32Array'],
      [{ latents: new Float32Array(128).fill(NaN, 5) }, 'latents\\[5\\]: expected a finite'],
      [{ latents: new Float32Array(3) }, 'latents: .*128 numbers of \\[32, 2, 2\\], found 3', 'shape-mismatch'],
      [{ images: good }, 'images: expected an array'],
      [{ images: ['cat.png'] }, 'images\\[0\\]: expected an ImageData'],
      [{ images: Array(5).fill(good) }, 'images: expected at most 4, found 5'],
      [{ images: [good, new Blob(['no image'])] }, 'images\\[1\\]: .*can decode'],
      [{ images: [closed] }, 'images\\[0\\]: .*closed'],
      [{ images: [images.gradient(63, 100)] }, 'at least 64 pixels, found 63 x 100'],
      [{ images: [images.gradient(64, 513)] }, 'aspect ratio of at most 8 to 1, found 64 x 513'],
    ];
    const attempt = ([request, ...expected]) =>
      failure(() => model.generate({ ...images.SMALL, ...request })).then((found) => [found, ...expected]);
    return Promise.all(rows.map(attempt));
  });
  for (const [found, pattern, code = 'invalid-argument'] of rows) assertFails(found, code, new RegExp(pattern));
});

imageTest('images agree with default limits and no optional feature', async (page, { t }) => {
  await start(page, 'baseline');
  assertAgrees(t, await page.evaluate(() => images.runCase(model, buffers, 'plain')));
});

imageTest('an image goes on from its last step when the device is lost', async (page, { t }) => {
  const { pixels, steps, devices } = await page.evaluate(async () => {
    const devices = adapter.useTier('own');
    const model = await holdfast.loadImageModel(images.KLEIN);
    const steps = [];
    const onStep = ({ index }) => {
      steps.push(index);
      if (index === 1) devices[0].destroy();
    };
    const { image } = await model.generate({ ...(await images.requestOf('plain')), onStep });
    Object.assign(globalThis, { model });
    return { pixels: await images.differenceFrom('plain', image), steps, devices: devices.length };
  });
  assertAgrees(t, { pixels });
  assert.deepEqual([steps, devices], [[0, 1, 2, 3], 2]);

  // A submission that is refused with no loss fails its own image alone.
  const refused = await page.evaluate(async () => {
    const request = { ...(await images.requestOf('plain')), steps: 1 };
    const stop = adapter.intercept(GPUCommandEncoder, 'copyBufferToBuffer', function () {
      stop();
      this.popDebugGroup();
    });
    const refused = await failure(() => model.generate(request));
    await model.generate(request);
    return refused;
  });
  assertFails(refused, 'internal', /refused a submission/);
});

imageTest('a model is measured, fetched once and cached, and a bad folder is refused', async (page, { mounts }) => {
  const { info, reports } = await page.evaluate(async () => {
    adapter.compileNothing();
    const [info, reports] = [await holdfast.inspectModel(images.KLEIN), []];
    (await holdfast.loadImageModel(images.KLEIN, { onProgress: (report) => reports.push(report) })).dispose();
    return { info, reports: reports.filter(({ phase }) => phase === 'weights') };
  });
  const total = info.downloadBytes;
  assert.deepEqual([info.architecture, info.cached, 2 * info.parameters], ['Flux2KleinPipeline', false, total]);
  assert.ok(reports.every((report, at) => report.total === total && report.loaded >= (reports[at - 1]?.loaded ?? 0)));
  assert.equal(reports.at(-1).loaded, total);

  const { fixtures } = mounts;
  mounts.fixtures = (request) => request.socket.destroy();
  const cached = await page.evaluate(async () => {
    (await holdfast.loadImageModel(images.KLEIN)).dispose();
    return (await holdfast.inspectModel(images.KLEIN)).cached;
  });
  assert.equal(cached, true);
  mounts.fixtures = fixtures;

  const rows = [
    ['model_index.json', { _class_name: 'FluxPipeline' }, 'unsupported-model', /Flux2KleinPipeline/],
    ['scheduler/scheduler_config.json', { use_karras_sigmas: true }, 'unsupported-model', /use_karras_sigmas/],
    ['transformer/config.json', { guidance_embeds: true }, 'unsupported-model', /guidance_embeds/],
    ['transformer/config.json', { axes_dims_rope: [8, 8, 8] }, 'invalid-model', /axes_dims_rope/],
    ['transformer/config.json', { num_single_layers: 4 }, 'invalid-model', /single_transformer_blocks\.3/],
    ['transformer/config.json', { joint_attention_dim: 96 }, 'invalid-model', /width 96, found 72/],
    ['vae/config.json', { block_out_channels: [] }, 'invalid-model', /block_out_channels/],
    ['vae/config.json', { block_out_channels: [8, 16, 24, 36] }, 'invalid-model', /expected shape \[36, 24, 3, 3\]/],
    ['tokenizer/tokenizer_config.json', { pad_token: null }, 'invalid-model', /pad_token/],
  ];
  for (const [index, [file, changes, code, pattern]] of rows.entries()) {
    mounts[`changed${index}`] = kleinWith(file, changes);
    const found = await page.evaluate((url) => failure(() => holdfast.loadImageModel(url)), `/changed${index}`);
    assertFails(found, code, pattern);
  }
});
