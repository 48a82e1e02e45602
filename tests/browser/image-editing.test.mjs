// Editing a picture, against diffusers' Flux2KleinInpaintPipeline, and previews.
import assert from 'node:assert/strict';
import { CLOSE, imageSubtests } from '../support/image-test.mjs';
/* global images, devices, runtime */

const subtest = imageSubtests('editing a picture');

subtest('edits agree with diffusers, with and without a mask, and go on after a loss', async (page) => {
  const { differences, steps, requested } = await page.evaluate(async () => {
    const [model, differences, steps] = [await holdfast.loadImageModel('/base', { runtime }), [], []];
    const run = async (name, onStep) => {
      const { image } = await model.generate({ guidance: 1, ...(await images.editOf(name)), onStep });
      differences.push([name, (await images.differenceFrom(`../klein-files/edit-${name}`, image)).mean]);
    };
    for (const name of ['strength', 'mask', 'negative'])
      await run(name, (step) => name === 'strength' && steps.push(step));
    await run('mask', ({ index }) => index === 1 && devices.at(-1).destroy());
    model.dispose();
    return { differences, steps, requested: devices.length };
  });
  for (const [name, mean] of differences) assert.ok(mean < CLOSE, `${name}: ${mean}`);
  assert.deepEqual([steps, requested], [[0, 1, 2, 3].map((index) => ({ index, total: 4 })), 2]);
});

subtest('a canvas is a picture as it is at the call, and strokes on an empty one are a mask', async (page) => {
  const { differences, sizes, errors } = await page.evaluate(async () => {
    const model = await holdfast.loadImageModel(images.KLEIN, { runtime });
    const generate = async (request) =>
      (await model.generate({ ...images.SMALL, width: 64, height: 64, ...request })).image;
    const picture = images.gradient(64, 64);
    const init = Object.assign(document.createElement('canvas'), { width: 64, height: 64 });
    init.getContext('2d').putImageData(picture, 0, 0);
    const maskOn = (background) => {
      const context = new OffscreenCanvas(64, 64).getContext('2d');
      for (const [colour, width] of [
        [background, 64],
        ['white', 32],
      ]) {
        context.fillStyle = colour;
        context.fillRect(0, 0, width, 64);
      }
      return context.canvas;
    };
    const pending = generate({ init, mask: maskOn('transparent') });
    init.width = 1;
    const [masked, whole] = [
      await generate({ init: picture, mask: maskOn('black') }),
      await generate({ init: picture }),
    ];
    const differences = [await pending, whole].map((image) => images.difference(image, masked).mean > 0);
    const sizes = [];
    for (const size of [
      { width: null, height: null },
      { width: 96, height: 32 },
    ]) {
      const { width, height } = await generate({ init: images.gradient(70, 90), steps: 1, ...size });
      sizes.push([width, height]);
    }
    const wrong = [
      { strength: 0.5 },
      { mask: picture },
      { init: picture, strength: 0 },
      { init: 'a.png' },
      { init },
      { init: picture, mask: new OffscreenCanvas(0, 0) },
      { init: picture, mask: new Blob(['no picture']) },
      { negativePrompt: 7 },
      { preview: 'yes' },
    ];
    const errors = await Promise.all(wrong.map((request) => failure(() => generate(request))));
    model.dispose();
    return { differences, sizes, errors };
  });
  assert.deepEqual(
    [differences, sizes],
    [
      [false, true],
      [
        [64, 80],
        [96, 32],
      ],
    ],
  );
  const places = ['strength', 'mask', 'strength', 'init', 'init', 'mask', 'mask', 'negativePrompt', 'preview'];
  assert.deepEqual(
    errors.map(({ code, message }) => `${code} ${message.split(':')[0]}`),
    places.map((place) => `invalid-argument ${place}`),
  );
});

subtest("previews show each step's predicted image, and change neither the result nor a step's work", async (page) => {
  const { differences, unasked, drift, dispatches } = await page.evaluate(async () => {
    const model = await holdfast.loadImageModel(images.KLEIN, { runtime });
    const request = await images.requestOf('plain');
    const run = async (preview) => {
      const [previews, before] = [[], runtime.stats().dispatches];
      const { image } = await model.generate({ ...request, preview, onStep: (step) => previews.push(step.preview) });
      return { image, previews, dispatches: runtime.stats().dispatches - before };
    };
    const [first, plain, again] = [await run(true), await run(), await run(true)];
    model.dispose();
    const compare = (preview, index) => images.differenceFrom(`../klein-files/preview-${index}`, preview);
    return {
      differences: (await Promise.all(first.previews.map(compare))).map(({ largest }) => largest <= 1),
      unasked: plain.previews,
      drift: images.difference(first.image, plain.image).largest,
      dispatches: again.dispatches - plain.dispatches,
    };
  });
  assert.deepEqual([differences, unasked, drift, dispatches], [Array(4).fill(true), Array(4).fill(undefined), 0, 0]);
});
