// The demo page, used as a person would.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { FIXTURES, TINY_LLAMA, browserTest } from '../support/browser.mjs';

const button = (page, name) => page.getByRole('button', { name, exact: true });
const panel = (page) => page.getByRole('tabpanel');

/** Waits for `locator`, but fails at once with the page's own error if it shows one. */
async function appears(page, locator) {
  await locator.or(page.getByRole('alert')).first().waitFor();
  assert.deepEqual(await page.getByRole('alert').allTextContents(), []);
}

function open(page, url) {
  return page.goto(`${url}/www/`, { waitUntil: 'networkidle' });
}

async function choose(page, source) {
  await panel(page).getByLabel('Model', { exact: true }).selectOption('Another model…');
  await panel(page).getByLabel('Hub id or URL').fill(source);
  await panel(page).getByLabel('Hub id or URL').press('Enter');
}

/** The page samples as the model's config says. Greedy replies are the same in every run. */
async function loadTinyModel(page) {
  const json = { do_sample: false, temperature: 0 };
  await page.route('**/generation_config.json', (route) => route.fulfill({ json }));
  await choose(page, `${TINY_LLAMA}/`);
  await appears(page, page.getByText('Ready'));
}

async function send(page, message) {
  await page.getByLabel('Message').fill(message);
  await page.getByLabel('Message').press('Enter');
}

/** Starts a new chat, waits for a reply that runs to its end, and returns its text. */
async function reply(page) {
  await button(page, 'New chat').click();
  await send(page, NEARLY_FULL);
  const answer = page.locator('.assistant', { hasText: 'first token after' });
  await appears(page, answer);
  assert.match(await answer.locator('.speed').textContent(), /^\d+ tokens.*, [\d.]+ tokens\/s/);
  const text = await answer.locator('.text').textContent();
  assert.notEqual(text, '');
  return text;
}

/** Runs in the page: clicks after a few tokens. A fast GPU would finish before a click from outside arrived. */
function clickInMidReply(id) {
  const { mapAsync } = GPUBuffer.prototype;
  let reads = 0;
  GPUBuffer.prototype.mapAsync = function (...parameters) {
    if (++reads === 24) setTimeout(() => document.getElementById(id).click());
    return mapAsync.apply(this, parameters);
  };
}

// The tiny model does not end a reply by itself, so this fills most of its context of 1024. Each ~ is one token.
const NEARLY_FULL = '~'.repeat(940);

browserTest('the chat tab', async (page, { url, t }) => {
  await open(page, url);
  await page.getByLabel('Chat runs on').selectOption('WebGPU');
  await t.test('a failed load is shown with its code, and the next one works', async () => {
    await choose(page, '/fixtures/no-such-model/');
    assert.match(await page.getByRole('alert').textContent(), /^(network|invalid-model): .*no-such-model/);
    await loadTinyModel(page);
  });

  await t.test('a reply can be stopped, and markup stays text', async () => {
    const markup = '<img src="missing"><b>bold</b>';
    await page.evaluate(clickInMidReply, 'stop');
    await send(page, markup);
    await appears(page, page.getByText('Stopped'));
    assert.notEqual(await page.locator('.assistant .text').textContent(), '');
    assert.equal(await page.locator('.user .text').textContent(), markup);
    assert.equal(await page.locator('#transcript :is(img, b)').count(), 0);
  });

  await t.test('a message that does not fit is refused, and given back', async () => {
    await send(page, NEARLY_FULL.repeat(2));
    assert.match(await page.getByRole('alert').textContent(), /^context-overflow: .*1024/);
    assert.equal(await page.getByLabel('Message').inputValue(), NEARLY_FULL.repeat(2));
  });

  await t.test('a reply goes on, unchanged, when the device is destroyed in the middle of it', async () => {
    const undisturbed = await reply(page);
    assert.match(await page.locator('#stats').textContent(), /GPU memory[1-9]\d* [kM]B.*Dispatches[1-9]/);
    await page.evaluate(clickInMidReply, 'destroy');
    assert.equal(await reply(page), undisturbed);
    assert.match(await page.locator('#loss').textContent(), /^Device lost\. The runtime takes a new one/);
  });

  await t.test('the other policies wait for Recover, or dispose the model', async () => {
    const loseUnder = async (policy) => {
      await page.getByLabel('When the device is lost').selectOption(policy);
      await appears(page, page.getByText('Ready'));
      await button(page, 'Destroy the device').click();
    };
    await loseUnder('keep');
    await button(page, 'Recover').click();
    await appears(page, page.getByText('Recovered on a new device'));
    await loseUnder('dispose');
    await appears(page, panel(page).getByText('No model is loaded'));
    assert.ok(await button(page, 'Send').isDisabled());
  });

  await t.test('the model is in the cache, and can be deleted', async () => {
    await page.getByRole('button', { name: /^Delete .*llama/ }).click();
    await appears(page, page.getByText('None yet'));
  });

  await t.test('a local folder loads', async () => {
    const choosing = page.waitForEvent('filechooser');
    await button(page, 'Open a folder').click();
    await (await choosing).setFiles(path.join(FIXTURES, 'models/llama'));
    await appears(page, page.getByText('Ready'));
  });
});

/** Runs in the page: drops a file on the image tab. */
async function drop({ url, type }) {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([await (await fetch(url)).blob()], url.split('/').pop(), { type }));
  document.getElementById('drop').dispatchEvent(new DragEvent('drop', { dataTransfer, bubbles: true }));
}

browserTest('the image tab states its needs, then makes an image on a phone', async (page, { url }) => {
  await page.setViewportSize({ width: 360, height: 740 });
  await open(page, url);
  await page.keyboard.press('Tab');
  await page.keyboard.press('ArrowRight');
  await choose(page, '/fixtures/models/klein/');
  await appears(page, page.getByText(/This downloads \d+ [kM]B\. The weights take \d+ [kM]B of GPU memory/));
  assert.ok(await button(page, 'Generate').isDisabled());
  await button(page, 'Load').press('Enter');
  await appears(page, page.getByText('Ready'));

  await page.evaluate(drop, { url: '/fixtures/images/cases.json', type: 'application/json' });
  assert.match(await page.getByRole('alert').textContent(), /cases\.json is not an image/);
  for (const name of ['wide', 'tall']) {
    await page.evaluate(drop, { url: `/fixtures/images/${name}.png`, type: 'image/png' });
  }
  await button(page, 'Remove tall.png').click();
  assert.equal(await page.locator('#references img').getAttribute('alt'), 'wide.png');

  const fields = { Width: '48', Height: '32', Seed: '7', Prompt: 'kelp' };
  for (const [label, value] of Object.entries(fields)) await page.getByLabel(label).fill(value);
  await page.getByLabel('Prompt').press('Enter');
  await appears(page, page.getByText(/Reading the prompt|Step|Decoding|seed 7/));
  await appears(page, page.getByText('48 × 32, seed 7'));
  const downloading = page.waitForEvent('download');
  await page.getByRole('link', { name: 'Save as PNG' }).press('Enter');
  const download = await downloading;
  const png = fs.readFileSync(await download.path());
  assert.deepEqual([png.readUInt32BE(16), png.readUInt32BE(20)], [48, 32]);
  assert.equal(download.suggestedFilename(), 'holdfast-7.png');
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
});

browserTest('a missing or software-only adapter is explained, and chat runs on the CPU', async (page, { url }) => {
  const noticeWith = async (change) => {
    await page.addInitScript(change);
    await open(page, url);
    return page.locator('#adapter-notice:visible').textContent();
  };
  const software = () => Object.defineProperty(GPUAdapterInfo.prototype, 'isFallbackAdapter', { value: true });
  assert.match(await noticeWith(software), /only a software adapter/);
  assert.match(await noticeWith(() => (GPU.prototype.requestAdapter = async () => null)), /offers no adapter/);
  assert.match(await noticeWith(() => delete Navigator.prototype.gpu), /has no WebGPU/);
  await loadTinyModel(page);
  await reply(page);
  await page.getByLabel('Chat runs on').selectOption('WebGPU');
  assert.match(await page.getByRole('alert').textContent(), /^webgpu-unavailable: /);
});
