// Updates and downloads: the cached version loads until its successor is whole.
/* global warnings, load */
import assert from 'node:assert/strict';
import { browserTest, openBlank } from '../support/browser.mjs';
import { generatedLlama, memoryFile } from '../support/checkpoints.mjs';
import { MODEL } from '../support/hub.mjs';
import { assertRefused, hubTest, loadIn } from '../support/loading.mjs';

const version = (seed) => generatedLlama({ layers: 2, seed });
const sizeOf = (hub) => hub.files['model.safetensors'].size;
const list = (page) => page.evaluate(() => holdfast.listCachedModels());
const call = (page, name, source, options) =>
  page.evaluate(
    ([name, source, options]) => holdfast[name](source, { hub: globalThis.hub, ...options }),
    [name, source, options],
  );

/** The sums of the weights of versions 1 and 2. The hub is left at version 1. */
async function sums(page, hub) {
  hub.push(version(2));
  const second = await loadIn(page, MODEL, { cache: false });
  hub.push(version(1));
  return [await loadIn(page, MODEL, { cache: false }), second];
}

async function assertLoadsOffline(page, hub, expected, source = MODEL) {
  // A load that has just failed may have left a request on its way. A round trip to each server lets that arrive first.
  const servers = [hub.url, `${hub.cdn}/${hub.revisions.get('main')}/`, hub.host];
  await page.evaluate((urls) => Promise.all(urls.map((url) => fetch(url))), servers);
  hub.reset();
  assert.equal(await loadIn(page, source), expected);
  assert.deepEqual([hub.requests, (await list(page)).map(({ complete }) => complete)], [[], [true]]);
}

/** Starts a load in `page`, and returns once the hub has sent half of the weights and hangs. */
async function startHalfway(page, hub, source, options) {
  hub.reset();
  const stalled = new Promise((then) => (hub.limit = { bytes: sizeOf(hub) / 2, then }));
  await page.evaluate(
    ([source, options]) => {
      const controller = new AbortController();
      const loading = failure(() => load(source, { ...options, signal: controller.signal }));
      globalThis.abort = () => (controller.abort(), loading);
    },
    [source, options],
  );
  await stalled;
}

hubTest(
  'another query keeps the cached version until the new one is whole',
  () => version(1),
  async (page, hub) => {
    const [first, second] = await sums(page, hub);
    // Without validators the two versions have the same size, and nothing else to tell them apart.
    for (const lacks of [[], ['validators']]) {
      Object.assign(hub, { lacks }).push(version(1));
      await loadIn(page, `${hub.host}/?v=1`);
      hub.push(version(2));
      await startHalfway(page, hub, `${hub.host}/?v=2`);
      await page.evaluate(() => globalThis.abort());
      await assertLoadsOffline(page, hub, first, `${hub.host}/?v=1`);

      assert.equal(await loadIn(page, `${hub.host}/?v=2`), second);
      await assertLoadsOffline(page, hub, second, `${hub.host}/?v=2`);
      assert.ok((await list(page))[0].bytes < sizeOf(hub) + 1e5, 'the old pieces are gone');
      await call(page, 'deleteCachedModel', hub.host, { hub: null });
    }
  },
);

hubTest(
  'an update survives a closed tab, a bad successor, no network and full storage',
  () => version(1),
  async (page, hub, { newTab, url }) => {
    const [first, second] = await sums(page, hub);
    assert.equal(await call(page, 'checkForUpdate', MODEL), false, 'nothing is cached');
    await loadIn(page);
    assert.equal(await call(page, 'checkForUpdate', MODEL), false);

    hub.push({ ...version(2), 'tokenizer.json': memoryFile('{') });
    await assertRefused(page, MODEL, { update: true }, 'invalid-model', /tokenizer\.json/);
    await assertLoadsOffline(page, hub, first);

    hub.push(version(2));
    assert.equal(await call(page, 'checkForUpdate', MODEL), true);
    hub.intercept = (_, response) => response.destroy();
    assert.equal(await loadIn(page, MODEL, { update: true }), first);
    assert.match((await page.evaluate(() => warnings.splice(0))).join(), /loads the cached version of owner\/model/);

    const devtools = await page.context().newCDPSession(page);
    hub.reset();
    await devtools.send('Storage.overrideQuotaForOrigin', { origin: url, quotaSize: 1.2 * sizeOf(hub) });
    assert.equal(await loadIn(page, MODEL, { update: true }), second);
    await assert.rejects(
      call(page, 'downloadModel', MODEL, { update: true }),
      /expected room in the browser's storage/,
    );
    await assertLoadsOffline(page, hub, first);
    await devtools.send('Storage.overrideQuotaForOrigin', { origin: url });

    const tab = await newTab();
    await startHalfway(tab, hub, MODEL, { update: true });
    await tab.close();
    await assertLoadsOffline(page, hub, first);

    await call(page, 'downloadModel', MODEL, { update: true });
    await assertLoadsOffline(page, hub, second);
    assert.equal(await call(page, 'checkForUpdate', MODEL), false);
    assert.equal(await loadIn(page, MODEL, { update: true }), second);
    assert.ok(hub.sent < 1e5, `an update that finds nothing new fetched ${hub.sent} bytes`);
  },
);

hubTest(
  "an old model's reload leaves its successor's entry alone",
  () => version(1),
  async (page, hub) => {
    const [, second] = await sums(page, hub);
    await page.evaluate(async (source) => {
      globalThis.devices = (await import('/support/runtime.mjs')).watchDevices();
      globalThis.old = await holdfast.loadLanguageModel(source);
    }, `${hub.host}/?v=1`);
    hub.push(version(2));
    await loadIn(page, `${hub.host}/?v=2`);
    const before = await list(page);
    const { code } = await page.evaluate(async () => {
      const [device] = globalThis.devices;
      device.destroy();
      await device.lost;
      return failure(() => globalThis.old.completions.create({ prompt: [5], max_tokens: 1 }));
    });
    assert.deepEqual([code, await list(page)], ['network', before]);
    await assertLoadsOffline(page, hub, second, `${hub.host}/?v=2`);
  },
);

browserTest(
  'a model of each kind is downloaded with no GPU, and then loads with no network',
  async (page, { url, mounts }) => {
    const kinds = {
      'models/llama': 'Language',
      'gguf/llama.gguf': 'Language',
      'models/bert': 'Embedding',
      'models/klein': 'Image',
    };
    await page.evaluate(() => delete Navigator.prototype.gpu);
    for (const name of Object.keys(kinds)) {
      const { last, info } = await page.evaluate(async (source) => {
        let last;
        await holdfast.downloadModel(source, { onProgress: (report) => (last = report) });
        return { last, info: await holdfast.inspectModel(source) };
      }, `/fixtures/${name}`);
      assert.deepEqual(
        [last, info.cached],
        [{ phase: 'weights', loaded: info.downloadBytes, total: info.downloadBytes }, true],
      );
    }
    const requests = [];
    mounts.fixtures = (request, response) => (requests.push(request.url), response.destroy());
    await openBlank(page, url);
    await page.evaluate(async (kinds) => {
      (await import('/support/adapter.js')).compileNothing();
      for (const [name, kind] of Object.entries(kinds))
        (await holdfast[`load${kind}Model`](`/fixtures/${name}`)).dispose();
    }, kinds);
    assert.deepEqual(requests, []);
  },
);
