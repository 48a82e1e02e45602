// The demo's image tab, used as a person would on a phone.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { browserTest } from '../support/browser.mjs';
import { alertText, appears, assertInView, button, choose, drop, open } from '../support/demo.mjs';

/** Runs in the page: records the requests that reach the model, and the widths that the picture has had. */
async function watch() {
  const { ImageModel } = await import('/holdfast/index.js');
  const { generate } = ImageModel.prototype;
  Object.assign(globalThis, { requests: [], widths: [] });
  ImageModel.prototype.generate = function (request) {
    const { images, loras, init, mask } = request;
    const alphaAt = (x) => mask.getContext('2d').getImageData(x * mask.width, mask.height / 2, 1, 1).data[3];
    globalThis.requests.push({
      images: images.map(({ name }) => name),
      loras: loras.map(({ source, scale }) => [source.name, scale]),
      ...(init && { init: init.width, mask: [0.2, 0.5, 0.8].map(alphaAt) }),
    });
    // The tiny model is slow to read a prompt that is padded to 512 tokens.
    return generate.call(this, { ...request, maxSequenceLength: 16, steps: 2 });
  };
  const picture = document.getElementById('picture');
  new MutationObserver(() => globalThis.widths.push(picture.width)).observe(picture, { attributeFilter: ['width'] });
}

browserTest('the image tab', async (page, { url, t }) => {
  await page.setViewportSize({ width: 375, height: 667 });
  await open(page, url);
  await page.evaluate(watch);
  const lastRequest = () => page.evaluate(() => globalThis.requests.at(-1));

  await t.test('it states its needs, also after a double click, and then loads', async () => {
    await page.keyboard.press('Tab');
    await page.keyboard.press('ArrowRight');
    await choose(page, '/fixtures/models/klein/');
    const needs = page.getByText(/klein downloads \d+ [kM]B, and takes [\d.]+ [kMG]B of memory at 1024 px/);
    await appears(page, needs);
    await page.getByLabel('Hub id or URL').last().fill('/fixtures/models/klein');
    await button(page, 'Check size').dblclick();
    await appears(page, needs);
    assert.ok(await button(page, 'Generate').isDisabled());
    await button(page, 'Download').press('Enter');
    await appears(page, page.getByText('Ready'));
  });

  await t.test('what cannot be a reference is refused at the drop, by name and in view', async () => {
    const png = await page.evaluate(async () => {
      const canvas = new OffscreenCanvas(32, 32);
      canvas.getContext('2d');
      return [...(await (await canvas.convertToBlob()).bytes())];
    });
    const svg = [...Buffer.from('<svg xmlns="http://www.w3.org/2000/svg" width="99" height="99"/>')];
    for (const [file, advice] of [
      [{ name: 'icon.png', bytes: png }, /^icon\.png is 32 × 32/],
      [{ name: 'logo.svg', type: 'image/svg+xml', bytes: svg }, /^logo\.svg is not a picture/],
    ]) {
      await drop(page, file);
      assert.match(await alertText(page), advice);
      await assertInView(page, page.getByRole('alert'));
    }
  });

  await t.test('an image with a reference and a LoRA shows previews, ends in view, and is saved', async () => {
    const [wide, tall] = ['wide', 'tall'].map((name) => `/fixtures/images/${name}.png`);
    await drop(page, wide, tall, '/fixtures/klein-files/kohya.safetensors');
    await page.getByLabel('Scale of kohya.safetensors').fill('0.5');
    await button(page, 'Remove tall.png').click();
    const fields = { Width: '96', Height: '64', Seed: '4294967295', Prompt: 'kelp' };
    for (const [label, value] of Object.entries(fields)) await page.getByLabel(label).fill(value);
    assert.ok(await page.getByLabel('Seed').evaluate((input) => input.scrollWidth <= input.clientWidth));
    await button(page, 'Generate').dblclick();
    await appears(page, page.getByText('96 × 64, seed 4294967295'));
    assert.deepEqual(await lastRequest(), { images: ['wide.png'], loras: [['kohya.safetensors', 0.5]] });
    assert.deepEqual(await page.evaluate(() => [...new Set(globalThis.widths)]), [12, 96]);
    for (const id of ['#picture', '#image-status']) await assertInView(page, page.locator(id));

    const downloading = page.waitForEvent('download');
    await page.getByRole('link', { name: 'Save as PNG' }).press('Enter');
    const download = await downloading;
    const png = fs.readFileSync(await download.path());
    assert.deepEqual([png.readUInt32BE(16), png.readUInt32BE(20)], [96, 64]);
    assert.equal(download.suggestedFilename(), 'holdfast-4294967295.png');
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
  });

  await t.test('strokes over the picture are the mask of the next image', async () => {
    for (const name of ['wide.png', 'kohya.safetensors']) await button(page, `Remove ${name}`).click();
    await button(page, 'Paint a mask').click();
    await page.locator('#mask').scrollIntoViewIfNeeded();
    const { x, y, width, height } = await page.locator('#mask').boundingBox();
    await page.mouse.move(x + 0.15 * width, y + height / 2);
    await page.mouse.down();
    await page.mouse.move(x + 0.55 * width, y + height / 2, { steps: 4 });
    await page.mouse.up();
    await page.getByLabel('Seed').fill('8');
    await button(page, 'Generate').click();
    await appears(page, page.getByText('96 × 64, seed 8'));
    assert.deepEqual(await lastRequest(), { images: [], loras: [], init: 96, mask: [255, 255, 0] });
  });

  await t.test('a file that is no LoRA is named', async () => {
    await drop(page, '/fixtures/klein-files/small-decoder.safetensors');
    await button(page, 'Generate').click();
    assert.match(await alertText(page), /^small-decoder\.safetensors is not a LoRA/);
  });
});
