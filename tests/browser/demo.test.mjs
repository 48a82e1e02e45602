// The demo's chat tab, used as a person would.
import assert from 'node:assert/strict';
import path from 'node:path';
import { FIXTURES, MINILM, SMOLLM2, TINY_LLAMA, browserTest } from '../support/browser.mjs';
import { alertText, appears, assertInView, button, choose, drop, open, panel } from '../support/demo.mjs';
import { edited } from '../support/edited.mjs';
import { VISION } from '../support/vision.mjs';

/** The page samples as the model's config says. Greedy replies are the same in every run. */
const GREEDY = { 'generation_config.json': '{ "do_sample": false }' };
const mounts = { tiny: edited('llama', GREEDY) };
// The tiny model does not end a reply by itself, so this fills most of its context of 1024. Each ~ is one token.
const NEARLY_FULL = '~'.repeat(940);

async function load(page, source, name = source) {
  await choose(page, source);
  await appears(page, page.getByText(`Ready: ${name}`));
}

async function send(page, message) {
  await page.getByLabel('Message').fill(message);
  await page.getByLabel('Message').press('Enter');
}

/** Waits for the last reply to run to its end, and returns it. */
async function finished(page) {
  const answer = page.locator('.assistant').last();
  await appears(page, answer.getByText('first token after'));
  assert.match(await answer.locator('.speed').textContent(), /^\d+ tokens.*, [\d.]+ tokens\/s/);
  return answer;
}

/** The text of the reply in a new chat. */
async function reply(page) {
  await button(page, 'New chat').click();
  await send(page, NEARLY_FULL);
  const text = await (await finished(page)).locator('.text').textContent();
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

function offer(page, settings) {
  const json = { chatModels: [], imageModels: [], embedder: MINILM, ...settings };
  return page.route('**/settings.json', (route) => route.fulfill({ json }));
}

browserTest('choosing a model', { mounts }, async (page, { url, mounts, t }) => {
  await page.setViewportSize({ width: 375, height: 667 });
  await page.addInitScript(() => Object.defineProperty(navigator, 'deviceMemory', { value: 4 }));
  await open(page, url);
  const picker = panel(page).locator('.picker');

  await t.test("this year's models are listed in 4 bits, with their sizes and whether they fit", async () => {
    const labels = await picker.getByRole('option').allTextContents();
    assert.equal(labels[0], 'Qwen3.5 0.8B · 500 MB · should fit');
    assert.ok(labels.includes('Gemma 4 E2B · 3.1 GB · may not fit'), `${labels}`);
  });

  await t.test("a config's address loads its folder, in a worker", async () => {
    await load(page, '/tiny/config.json', '/tiny');
    assert.ok(page.workers().some((worker) => worker.url().endsWith('generated/worker.js')));
    await appears(page, page.locator('#stats', { hasText: /Memory[1-9]\d* [kM]B/ }));
  });

  await t.test('what is no chat model gets advice beside the picker, and the loaded one stays', async () => {
    for (const [source, advice] of [
      ['/fixtures/no-such-model/', /^(That is not a whole model|A file could not be fetched).*no-such-model/],
      ['/fixtures/models/klein', /^This is an image model\. Load it in the Images tab\.$/],
      ['/fixtures/models/bert', /^This model embeds texts/],
    ]) {
      await choose(page, source);
      assert.match(await alertText(picker), advice);
      await assertInView(page, picker.getByRole('alert'));
      assert.match(await picker.getByRole('status').textContent(), /^Ready: \/tiny/);
    }
    await send(page, NEARLY_FULL);
    await page.locator('.assistant').getByText('first token after').waitFor();
  });

  await t.test('a model without a template is never called ready', async () => {
    mounts.base = edited('llama', {
      'chat_template.jinja': (_request, response) => response.writeHead(404).end(),
      'tokenizer_config.json': { chat_template: undefined },
    });
    await choose(page, '/base');
    assert.match(await alertText(picker), /no chat template.*Instruct/);
    assert.match(await picker.getByRole('status').textContent(), /^No model is loaded/);
  });

  await t.test('a GGUF file is chosen or dropped, and a folder is chosen', async () => {
    for (const [name, chosen] of [
      ['Open a file', 'gguf/llama.gguf'],
      ['Open a folder', 'models/llama'],
    ]) {
      const choosing = page.waitForEvent('filechooser');
      await button(page, name).click();
      await (await choosing).setFiles(path.join(FIXTURES, chosen));
      await appears(page, page.getByText(`Ready: ${path.basename(chosen)},`));
    }
    await drop(page, '/fixtures/gguf/qwen3.gguf');
    await appears(page, page.getByText('Ready: qwen3.gguf'));
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375);
  });

  await t.test('after a reload a cached model can be loaded, and deleted', async () => {
    await open(page, url);
    delete mounts.tiny;
    await button(page, 'Load /tiny').click();
    await appears(page, page.getByText('Ready: /tiny'));
    for (const name of ['/tiny', '/base']) await button(page, `Delete ${name}`).click();
    await appears(page, page.getByText('None yet'));
  });
});

browserTest('a conversation', { mounts }, async (page, { url, t }) => {
  await offer(page, { chatModels: [{ name: 'Tiny', source: '/tiny/' }] });
  await open(page, url);
  await appears(page, page.getByText('Ready: Tiny'));

  await t.test('a double click sends once, and stops nothing', async () => {
    await page.getByLabel('Message').fill('~'.repeat(600));
    await button(page, 'Send').dblclick();
    await finished(page);
    assert.equal(await page.locator('.message').count(), 2);
  });

  await t.test('old turns are dropped from a full context, and the page says so', async () => {
    assert.doesNotMatch(await page.locator('.speed').textContent(), /oldest turns/);
    await send(page, NEARLY_FULL);
    assert.match(await (await finished(page)).locator('.speed').textContent(), /no longer sees the oldest turns/);
  });

  await t.test('a message that cannot fit is refused, and given back', async () => {
    await send(page, NEARLY_FULL.repeat(2));
    assert.match(await alertText(page), /^This message is too long.*1024/);
    assert.equal(await page.getByLabel('Message').inputValue(), NEARLY_FULL.repeat(2));
  });

  const text = (name, contents, encoding) => ({ name, bytes: [...Buffer.from(contents, encoding)] });

  await t.test('files that are no text are refused by name', async () => {
    for (const [file, advice] of [
      [text('old.txt', 'café', 'latin1'), /^old\.txt .* save it as UTF-8/],
      [text('blank.md', ' \n'), /^blank\.md is empty/],
      [{ ...text('logo.svg', '<svg/>'), type: 'image/svg+xml' }, /^logo\.svg is not a picture/],
    ]) {
      await button(page, 'New chat').click();
      await drop(page, file);
      assert.match(await alertText(page), advice);
    }
  });

  await t.test('a question about dropped files shows the passages that fit it, however they were saved', async () => {
    const topics = [
      'The bus leaves at noon',
      'Diesel is sold at the café',
      'Owls hunt by night',
      'Chess has 64 squares',
    ];
    const notes = topics.map((topic) => `${topic}. `.repeat(7)).join('\r\n\r\n');
    await drop(page, text('notes.txt', `\ufeff${notes}`, 'utf16le'), text('<b>.md', 'Kelp is a seaweed.'));
    await button(page, 'Remove <b>.md').waitFor();
    await send(page, 'Where can I buy fuel?');
    const passages = await (await finished(page)).locator('blockquote:has(cite)').allTextContents();
    assert.deepEqual([passages.length, passages[0]], [3, `notes.txt${`${topics[1]}. `.repeat(7).trim()}`]);
  });

  await t.test('on a phone, the last line of such a reply is in view, however long its passages are', async () => {
    await page.setViewportSize({ width: 375, height: 667 });
    const earlier = await page.locator('.assistant').count();
    await send(page, 'And when does the bus go?');
    await page.locator('.assistant').nth(earlier).waitFor();
    const answer = await finished(page);
    const reply = await answer.locator('.text').boundingBox();
    const view = await page.locator('#transcript').boundingBox();
    const [end, lineHeight] = [reply.y + reply.height - view.y, 22.5];
    assert.ok(end >= lineHeight && end <= view.height, `the reply ends at ${end} of ${view.height}`);
  });

  await t.test('a dropped picture is given back by a model that cannot see, and seen by one that can', async () => {
    await button(page, 'New chat').click();
    await drop(page, `${VISION}/wide.png`);
    await button(page, 'Remove wide.png').waitFor();
    await send(page, 'What is this?');
    assert.match(await alertText(page), /^This model cannot see/);
    await choose(page, `${VISION}/smolvlm`);
    await page.getByText('Ready: /fixtures').waitFor();
    await button(page, 'Send').click();
    await appears(page, page.locator('.assistant .text', { hasText: /./ }));
    assert.equal(await page.locator('.user img').getAttribute('alt'), 'wide.png');
  });
});

browserTest('a model with no settings for sampling draws no unlikely token', async (page, { url }) => {
  await open(page, url);
  // The page's own request, with a seed and with the log probabilities that it does not ask for.
  await page.evaluate(async () => {
    const { LanguageModel } = await import('/holdfast/index.js');
    const { countTokens } = LanguageModel.prototype;
    LanguageModel.prototype.countTokens = function (request) {
      LanguageModel.prototype.countTokens = countTokens;
      const { create } = this.chat.completions;
      this.chat.completions.create = async function* (request) {
        for await (const chunk of await create({ ...request, seed: 1, logprobs: true, top_logprobs: 1 })) {
          (globalThis.steps ??= []).push(...(chunk.choices[0].logprobs?.content ?? []));
          yield chunk;
        }
      };
      return this.countTokens(request);
    };
  });
  await load(page, TINY_LLAMA);
  await reply(page);
  const steps = await page.evaluate(() => globalThis.steps);
  const shares = steps.map(({ logprob, top_logprobs: [best] }) => Math.exp(logprob - best.logprob));
  assert.ok(Math.min(...shares) >= 0.1 && Math.min(...shares) < 0.5, `shares of the likeliest: ${shares}`);
});

browserTest('losing the device', { mounts }, async (page, { url, t }) => {
  await open(page, url);
  await page.getByLabel('Models run').selectOption('worker');
  await button(page, 'Try losing the device').click();
  await load(page, '/tiny');

  await t.test('a reply can be stopped, and markup stays text', async () => {
    const markup = '<img src="missing"><b>bold</b>';
    await page.evaluate(clickInMidReply, 'stop');
    await send(page, markup);
    await appears(page, page.getByText('Stopped'));
    assert.notEqual(await page.locator('.assistant .text').textContent(), '');
    assert.equal(await page.locator('.user .text').textContent(), markup);
    assert.equal(await page.locator('#transcript :is(img, b)').count(), 0);
  });

  await t.test('a reply goes on, unchanged, when the device is destroyed in the middle of it', async () => {
    const undisturbed = await reply(page);
    assert.match(await page.locator('#stats').textContent(), /Memory[1-9]\d* [kM]B.*Dispatches[1-9]/);
    await page.evaluate(clickInMidReply, 'destroy');
    assert.equal(await reply(page), undisturbed);
    assert.match(await page.locator('#loss').textContent(), /^Device lost\. The runtime takes a new one/);
  });

  const usePolicy = async (policy) => {
    await page.getByLabel('When the device is lost').selectOption(policy);
    await appears(page, page.getByText('Ready'));
    await button(page, 'New chat').click();
  };

  await t.test('under keep, the turn and the model stay, and all waits for Recover', async () => {
    await usePolicy('keep');
    await page.locator('#destroy:enabled').waitFor();
    await page.evaluate(clickInMidReply, 'destroy');
    await send(page, 'Go');
    await appears(page, page.getByText('Stopped, because the device was lost'));
    await send(page, NEARLY_FULL);
    for (const name of ['Send', 'Load']) assert.ok(await button(page, name).isDisabled(), name);
    assert.deepEqual(await page.locator('.user').allTextContents(), ['Go']);
    await button(page, 'Recover').click();
    await button(page, 'Send').click();
    await finished(page);
    assert.ok(await page.locator('#lost').isHidden());
  });

  await t.test('under dispose, no model is left', async () => {
    await usePolicy('dispose');
    await button(page, 'Destroy the device').click();
    await appears(page, panel(page).getByText('No model is loaded'));
    assert.ok(await button(page, 'Send').isDisabled());
  });
});

browserTest('without a GPU the page explains why, and chats on the CPU', { mounts }, async (page, { url }) => {
  const noticeWith = async (change) => {
    await page.addInitScript(change);
    await open(page, url);
    return page.locator('#adapter-notice:visible').textContent();
  };
  const software = () => Object.defineProperty(GPUAdapterInfo.prototype, 'isFallbackAdapter', { value: true });
  assert.match(await noticeWith(software), /only a software adapter/);
  assert.match(await noticeWith(() => (GPU.prototype.requestAdapter = async () => null)), /offers no adapter/);
  assert.match(await noticeWith(() => delete Navigator.prototype.gpu), /has no WebGPU/);
  await load(page, '/tiny');
  await reply(page);
  await page.getByLabel('Models run').selectOption('page');
  assert.match(await alertText(page), /^There is no WebGPU here/);
});

browserTest('a large download asks for lasting storage first, and a small one does not', async (page, { url }) => {
  await page.addInitScript(() => (StorageManager.prototype.persist = async () => (globalThis.isAsked = true)));
  await open(page, url);
  await load(page, TINY_LLAMA);
  assert.equal(await page.evaluate(() => globalThis.isAsked), undefined);
  await choose(page, SMOLLM2);
  await page.getByText(`Loading ${SMOLLM2}`).waitFor();
  assert.equal(await page.evaluate(() => globalThis.isAsked), true);
  await button(page, 'Cancel').click();
  await appears(page, panel(page).getByText('No model is loaded'));
});
