// Pictures in a chat, on a tiny SmolVLM, against transformers.
/* global ask, blobOf */
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { sendFile } from '../../scripts/lib/server.mjs';
import { assertAgrees } from '../support/agreement.mjs';
import { FIXTURES, TINY_LLAMA, browserTest } from '../support/browser.mjs';
import { edited, fixtureFile } from '../support/edited.mjs';
import { VISION, assertIs, chatsOf, startSeeing } from '../support/vision.mjs';

const [SOURCE, FOLDER] = [`${VISION}/smolvlm`, '../vision/smolvlm'];
const CHATS = chatsOf('smolvlm');
const [, ONE, SECOND, OTHER] = CHATS;

browserTest('pictures of odd sizes over several turns agree, on the hardware tier', async (page, { t }) => {
  t.diagnostic(`largest difference: ${await assertAgrees(page, SOURCE, CHATS, { tier: 'hardware' })}`);
});

browserTest("a processor's newer files are read, and may ask for one tile", async (page, { mounts }) => {
  const gone = (_, response) => response.writeHead(404).end();
  const json = (name) => JSON.parse(fixtureFile(FOLDER, name));
  mounts.newer = edited(FOLDER, {
    'processor_config.json': { image_processor: { ...json('preprocessor_config.json'), do_image_splitting: false } },
    'chat_template.jinja': json('chat_template.json').chat_template,
    'preprocessor_config.json': gone,
    'chat_template.json': gone,
    'config.json': { model_type: 'smolvlm' },
  });
  await assertAgrees(page, '/newer', chatsOf('unsplit'), { options: { backend: 'auto' } });
  for (const [file, edit, field] of [
    ['preprocessor_config.json', { resample: 3 }, 'resample'],
    ['preprocessor_config.json', { max_image_size: { longest_edge: 64 } }, 'max_image_size'],
    ['preprocessor_config.json', { size: { longest_edge: 4096 } }, 'longest_edge'],
    ['preprocessor_config.json', { image_std: [1, 0, 1] }, 'image_std'],
    ['config.json', { scale_factor: 3 }, 'scale_factor'],
    ['config.json', { vision_config: { image_size: 32, patch_size: 33 } }, 'patch_size'],
  ]) {
    mounts.wrong = edited(FOLDER, { [file]: edit });
    await startSeeing(page, '/wrong', { cache: false, backend: 'auto' });
    const error = await page.evaluate((messages) => failure(() => ask(messages)), ONE.messages);
    assert.match(`${error.code}: ${error.message}`, new RegExp(`^(invalid|unsupported)-model: .*${file}.*${field}`));
  }
});

for (const worker of [false, true]) {
  browserTest(`each form of a picture is the same picture, with worker: ${worker}`, async (page) => {
    await startSeeing(page, SOURCE, { worker, backend: 'auto' });
    const { replies, fetched } = await page.evaluate(async ([system, user]) => {
      const blob = await blobOf('wide');
      const bitmap = await createImageBitmap(blob);
      const canvas = new OffscreenCanvas(bitmap.width, bitmap.height);
      canvas.getContext('2d').drawImage(bitmap, 0, 0);
      const pixels = canvas.getContext('2d').getImageData(0, 0, bitmap.width, bitmap.height);
      const data = `data:image/png;base64,${btoa(String.fromCharCode(...(await blob.bytes())))}`;
      const urls = ['fixtures/vision/wide.png', URL.createObjectURL(blob), data];
      const chats = [
        ...[blob, bitmap, canvas, pixels].map((image) => ({ type: 'image', image })),
        ...urls.map((url) => ({ type: 'image_url', image_url: { url, detail: 'low' } })),
      ].map((part) => [system, { role: 'user', content: [part, user.content[1]] }]);
      const replies = [];
      for (const messages of chats) replies.push(await ask(messages));
      const body = JSON.stringify({ messages: chats.at(-1), temperature: 0, max_tokens: 4 });
      const response = await model.fetch('http://local/v1/chat/completions', { method: 'POST', body });
      return { replies, fetched: await response.json() };
    }, ONE.messages);
    for (const reply of replies) assertIs(reply, ONE);
    assert.ok(replies.slice(1).every(({ cached }) => cached > 140));
    assert.equal(fetched.choices[0].message.content, ONE.text);
  });
}

browserTest('the tower is loaded for the first picture, and then cached', async (page, { mounts }) => {
  const file = fs.readFileSync(path.join(FIXTURES, 'models', FOLDER, 'model.safetensors'));
  let requests = 0;
  mounts.counted = (request, response, name) => {
    requests++;
    return sendFile(request, response, path.join(FIXTURES, 'models', FOLDER, name));
  };
  await startSeeing(page, '/counted');
  const [before, after] = await page.evaluate(
    async ([text, picture]) => {
      await ask(text);
      const before = globalThis.runtime.stats().gpuBytes;
      await ask(picture);
      return [before, globalThis.runtime.stats().gpuBytes];
    },
    [CHATS[0].messages, ONE.messages],
  );
  assert.ok(after - before > file.length / 4, `${before} bytes, then ${after}`);
  await page.evaluate(() => model.dispose());
  await page.waitForFunction(() => globalThis.runtime.stats().gpuBytes === 0);
  requests = 0;
  await startSeeing(page, '/counted');
  assertIs(await page.evaluate((messages) => ask(messages), ONE.messages), ONE);
  assert.equal(requests, 0);
});

browserTest('what is computed once, and what a failure leaves', async (page, { t }) => {
  await startSeeing(page, SOURCE, { cache: false });
  await page.evaluate(async () => {
    // Only a tile's 64 patches of 48 floats make a write of this size into that buffer.
    (await import('/support/adapter.js')).intercept(GPUQueue, 'writeBuffer', (buffer, _offset, data) => {
      if (buffer.label.includes('a tile') && data.byteLength === 4 * 64 * 48) globalThis.onTile?.();
    });
    globalThis.counting = async (work, onTile = () => {}) => {
      let tiles = 0;
      globalThis.onTile = () => onTile(++tiles);
      return { reply: await work(), tiles };
    };
  });

  await t.test("pictures of odd sizes over several turns agree, on the adapter's own tier", async (t) => {
    const options = { runtime: await page.evaluateHandle(() => globalThis.runtime) };
    t.diagnostic(`largest difference: ${await assertAgrees(page, SOURCE, CHATS, { options })}`);
  });

  await t.test('a picture is encoded once, by requests at once and through an abort', async () => {
    const { reply, tiles } = await page.evaluate(async (messages) => {
      const [controller, begun] = [new AbortController(), Promise.withResolvers()];
      const doomed = () => ask(messages, {}, { signal: controller.signal }).catch(String);
      // The request whose picture is decoded first gets the tower, so the others wait until the doomed one has it.
      const behind = (more) => begun.promise.then(() => ask(messages, more));
      const work = () => Promise.all([doomed(), behind(), behind({ repetition_penalty: 1.3 })]);
      return globalThis.counting(work, (tile) => {
        if (tile === 1) begun.resolve();
        if (tile === 3) queueMicrotask(() => controller.abort('aborted'));
      });
    }, ONE.messages);
    assert.equal(reply[0], 'aborted');
    assertIs(reply[1], ONE);
    // Six tiles and the whole, and again the one that the abort dropped.
    assert.equal(tiles, 8);
  });

  await t.test('another picture shares no more than the text before it, and goes on after a loss', async () => {
    const found = await page.evaluate(async (messages) => {
      const first = await globalThis.counting(
        () => ask(messages),
        (tile) => tile === 4 && globalThis.devices[0].destroy(),
      );
      return { ...first, devices: globalThis.devices.length };
    }, OTHER.messages);
    assertIs(found.reply, OTHER);
    assert.deepEqual([found.tiles, found.devices], [11, 2]);
  });

  await t.test('a next turn encodes only its new picture', async () => {
    const [, { reply, tiles }] = await page.evaluate(
      async (chats) => [await ask(chats[0]), await globalThis.counting(() => ask(chats[1]))],
      [ONE.messages, SECOND.messages],
    );
    assertIs(reply, SECOND);
    assert.deepEqual([tiles, reply.cached > 140], [4, true]);
  });

  await t.test('one changed pixel makes another picture', async () => {
    const replies = await page.evaluate(async () => {
      globalThis.onTile = () => {};
      const [image, replies] = [new ImageData(new Uint8ClampedArray(400).fill(255), 10), []];
      for (const red of [255, 255, 254]) {
        image.data[396] = red;
        replies.push(await ask([{ role: 'user', content: [{ type: 'image', image }] }]));
      }
      return replies;
    });
    assert.ok(replies[1].cached > 140 && replies[2].cached < 12, JSON.stringify(replies));
  });

  await t.test("a user's text is no picture, and a picture stays beside instructions for tools", async () => {
    const [split, whole, withTools] = await page.evaluate(async (picture) => {
      const text = (text) => ({ type: 'text', text });
      const chat = (...content) => [{ role: 'user', content }];
      const tools = [{ type: 'function', function: { name: 'tide', parameters: { type: 'object' } } }];
      // With the picture cached, neither of the two has a chunk so long that subgroup matrices would round it.
      await ask(chat(picture, text('Look.')));
      return Promise.all([
        ask(chat(picture, text('<im'), text('age>'))),
        ask(chat(picture, text('<image>'))),
        ask(chat(picture), { tools }),
      ]);
    }, ONE.messages[1].content[0]);
    assert.deepEqual(split.logprobs, whole.logprobs);
    assert.ok(whole.tokens < 170 && withTools.tokens > 250, `${whole.tokens} and ${withTools.tokens} tokens`);
  });

  await t.test('a wrong picture is refused by its place, before any is encoded', async () => {
    const { reply: rows, tiles } = await page.evaluate(async (blind) => {
      const good = { type: 'image', image: new ImageData(11, 11) };
      const user = (...content) => [{ role: 'user', content }];
      const at = (url) => user(good, { type: 'image_url', image_url: { url } });
      const rows = [
        [at('/fixtures/none.png?key=secret'), /^network: messages\[0\].content\[1\]: .*none.png: .*404/],
        [at(5), /^invalid-argument: messages\[0\].content\[1\].image_url.url/],
        [at('data:text/plain,kelp'), /^invalid-argument: messages\[0\].content\[1\]: .*decode/],
        [user({ type: 'image', image: 'cat.png' }), /^invalid-argument: messages\[0\].content\[0\].image/],
        [user({ type: 'image', image: new ImageData(16385, 1) }), /^invalid-argument: .*16384 on a side, found 16385/],
        [[{ role: 'system', content: [good] }], /^invalid-argument: .*only a user's message/],
        [[{ role: 'system', content: '<image>' }, ...user(good)], /^invalid-argument: messages: .*1 in all, found 2/],
        [user(...Array(7).fill(good)), /^context-overflow: messages\[0\].content\[5\]: .*of 1024/],
        [user(...Array(257).fill(good)), /^invalid-argument: messages: .*256 pictures/],
      ];
      const attempt = async ([messages, pattern]) => [await failure(() => ask(messages)), pattern];
      const found = await globalThis.counting(() => Promise.all(rows.map(attempt)));
      globalThis.model = await holdfast.loadLanguageModel(blind, { runtime: globalThis.runtime });
      found.reply.push(await attempt([user(good), /^invalid-argument: messages\[0\].content\[0\].type: .*cannot see/]));
      return found;
    }, TINY_LLAMA);
    for (const [{ code, message }, pattern] of rows) assert.match(`${code}: ${message}`, pattern);
    assert.equal(tiles, 0);
  });
});
