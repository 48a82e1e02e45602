// A GGUF model's tower, from the mmproj files that llama.cpp's converter wrote.
/* global ask */
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { FIXTURES, browserTest } from '../support/browser.mjs';
import { memoryFile } from '../support/checkpoints.mjs';
import { Hub, MODEL } from '../support/hub.mjs';
import { VISION, assertIs, chatsOf, startSeeing } from '../support/vision.mjs';

const [WEIGHTS, PROJECTOR] = ['model-BF16.gguf', 'mmproj-BF16.gguf'];
const file = (family, name) => memoryFile(fs.readFileSync(path.join(FIXTURES, `vision/${family}-gguf`, name)));
const [TEXT, ONE, SECOND] = chatsOf('qwen3_5');

browserTest('a tower is found beside its model', async (page, { t }) => {
  const asking = (chat) => page.evaluate((messages) => ask(messages), chat.messages);
  const start = (source, options) => startSeeing(page, source, { backend: 'auto', ...options });
  const refusal = async () => {
    const { code, message } = await page.evaluate((messages) => failure(() => ask(messages)), ONE.messages);
    return `${code}: ${message}`;
  };
  const weights = { 'Tiny-BF16.gguf': file('qwen3_5', WEIGHTS) };
  const hub = await Hub.start(t, { ...weights, 'Tiny.mmproj-bf16.gguf': file('qwen3_5', PROJECTOR) });

  await t.test('by the usual names, on a host that lists nothing', async () => {
    for (const family of ['qwen3_5', 'smolvlm']) {
      await start(`${VISION}/${family}-gguf/${WEIGHTS}`, { cache: false });
      for (const chat of chatsOf(family).slice(0, 3)) assertIs(await asking(chat), chat);
    }
  });

  await t.test('in a repository, at the first picture, and then in the cache', async () => {
    await start(`${MODEL}:bf16`, { hub: hub.url });
    assertIs(await asking(TEXT), TEXT);
    assert.deepEqual(hub.requests.filter(({ path }) => path.includes('mmproj')), []);
    assertIs(await asking(ONE), ONE);
    await page.evaluate(() => model.dispose());
    hub.reset();
    await start(`${MODEL}:bf16`, { hub: hub.url });
    assertIs(await asking(SECOND), SECOND);
    assert.deepEqual(hub.requests, []);
  });

  await t.test("among a user's files, whatever its name", async () => {
    const fetchAll = (urls) =>
      Promise.all(urls.map(async (url, index) => new File([await (await fetch(url)).blob()], `${index}.gguf`)));
    const urls = [PROJECTOR, WEIGHTS].map((name) => `${VISION}/qwen3_5-gguf/${name}`);
    await start(await page.evaluateHandle(fetchAll, urls));
    assertIs(await asking(ONE), ONE);
  });

  await t.test("one that is missing, or another model's, is named, and text goes on", async () => {
    const foreign = { [PROJECTOR]: file('smolvlm', `mmproj-${WEIGHTS}`) };
    for (const [files, pattern] of [
      [{}, /^invalid-argument: messages\[1\].content\[0\]: .*without an mmproj file beside Tiny-BF16.gguf/],
      [foreign, /^unsupported-model: .*mmproj-BF16.gguf.*qwen3vl_merger.*idefics3/],
    ]) {
      hub.push({ ...weights, ...files });
      await start(`${MODEL}:BF16`, { hub: hub.url, cache: false });
      assert.match(await refusal(), pattern);
      assertIs(await asking(TEXT), TEXT);
    }
  });
});
