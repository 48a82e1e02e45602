// Qwen3.5's tower and its three positions for each token, against transformers.
/* global ask, devices */
import assert from 'node:assert/strict';
import { assertAgrees } from '../support/agreement.mjs';
import { browserTest } from '../support/browser.mjs';
import { edited, fixtureFile } from '../support/edited.mjs';
import { VISION, assertIs, chatsOf, startSeeing } from '../support/vision.mjs';

const [SOURCE, FOLDER] = [`${VISION}/qwen3_5`, '../vision/qwen3_5'];
const CHATS = chatsOf('qwen3_5');
const [TEXT, ONE, SECOND, OTHER] = CHATS;

browserTest('pictures of odd sizes over several turns agree, on the hardware tier', async (page, { t }) => {
  t.diagnostic(`largest difference: ${await assertAgrees(page, SOURCE, CHATS, { tier: 'hardware' })}`);
});

browserTest('the positions of pictures hold in every state of the model', async (page, { t, mounts }) => {
  await startSeeing(page, SOURCE, { cache: false });
  const asking = (chat) => page.evaluate((messages) => ask(messages), chat.messages);

  await t.test("pictures of odd sizes over several turns agree, on the adapter's own tier", async (t) => {
    const options = { runtime: await page.evaluateHandle(() => globalThis.runtime) };
    t.diagnostic(`largest difference: ${await assertAgrees(page, SOURCE, CHATS, { options })}`);
  });

  await t.test('a next turn goes on from the cached one, and another picture does not', async () => {
    const replies = [await asking(ONE), await asking(SECOND), await asking(OTHER)];
    [ONE, SECOND, OTHER].forEach((chat, index) => assertIs(replies[index], chat));
    assert.ok(replies[1].cached > 80 && replies[2].cached < 30, JSON.stringify(replies));
  });

  await t.test('chats whose positions are shifted differently share their steps', async () => {
    const all = (chats) => Promise.all(chats.map(({ messages }) => ask(messages)));
    const replies = await page.evaluate(all, [TEXT, SECOND, OTHER]);
    [TEXT, SECOND, OTHER].forEach((chat, index) => assertIs(replies[index], chat));
  });

  await t.test('a reply is the same after a lost device', async () => {
    await page.evaluate(() => devices.at(-1).destroy());
    assertIs(await asking(SECOND), SECOND);
  });

  await t.test('a picture that is too thin is refused', async () => {
    const error = await page.evaluate(() => {
      const content = [{ type: 'image', image: new ImageData(201, 1) }];
      return failure(() => ask([{ role: 'user', content }]));
    });
    assert.match(`${error.code}: ${error.message}`, /^invalid-argument: messages\[0\].content\[0\]: .*200 times/);
  });

  await t.test("both layouts of a processor's files bound the pixels", async () => {
    const [narrow] = chatsOf('narrow');
    const older = JSON.parse(fixtureFile(FOLDER, 'preprocessor_config.json'));
    const size = { shortest_edge: 4096, longest_edge: 11000 };
    mounts.older = edited(FOLDER, { 'preprocessor_config.json': { min_pixels: 4096, max_pixels: 11000 } });
    mounts.newer = edited(FOLDER, { 'processor_config.json': JSON.stringify({ image_processor: { ...older, size } }) });
    for (const source of ['/older', '/newer']) {
      await startSeeing(page, source, { cache: false });
      assertIs(await asking(narrow), narrow);
    }
  });
});
