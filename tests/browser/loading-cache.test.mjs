// The download cache: offline loads, damage, other tabs and full storage.
/* global cacheFolder, warnings */
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { FIXTURES } from '../support/browser.mjs';
import { generatedLlama, memoryFile, tinyLlama } from '../support/checkpoints.mjs';
import { MODEL } from '../support/hub.mjs';
import { assertRefused, hubTest, loadIn } from '../support/loading.mjs';

const UNCACHED = { cache: false };
const medium = (seed) => generatedLlama({ layers: 4, seed });
const list = (page) => page.evaluate(() => holdfast.listCachedModels());
const sizeOf = (hub) => hub.files['model.safetensors'].size;

async function assertLoadsFromCache(page, hub, expected, source = MODEL) {
  hub.reset();
  assert.equal(await loadIn(page, source), expected);
  assert.deepEqual(hub.requests, []);
}

/** Damages the largest piece, or the manifest. */
async function damage(how) {
  const folder = await cacheFolder();
  const files = await Promise.all((await Array.fromAsync(folder.values())).map((handle) => handle.getFile()));
  const { name, size } = files.reduce((a, b) => (a.size > b.size ? a : b));
  if (how === 'removed') return folder.removeEntry(name);
  const handle = await folder.getFileHandle(how === 'manifest' ? 'model.json' : name);
  const stream = await handle.createWritable({ keepExistingData: true });
  if (how === 'overwritten') await stream.write({ type: 'write', position: size >> 1, data: 'xyz' });
  else await stream.truncate(9);
  return stream.close();
}

hubTest('cached models load offline, and can be listed and deleted', tinyLlama, async (page, server, { newTab }) => {
  const expected = await loadIn(page, MODEL, UNCACHED);
  assert.deepEqual(await list(page), []);
  server.push(tinyLlama(), 'v2');
  await loadIn(page);
  await loadIn(page, MODEL, { revision: 'v2' });
  await loadIn(page, `${server.host}/`);

  const tab = await newTab();
  await tab.evaluate(() => holdfast.listCachedModels());
  await tab.context().setOffline(true);
  await assertLoadsFromCache(tab, server, expected).finally(() => tab.context().setOffline(false));

  const bytes = Object.values(server.files).reduce((sum, file) => sum + file.size, 0);
  const models = [
    { source: server.host, bytes, complete: true },
    { source: MODEL, hub: server.url, revision: 'main', bytes, complete: true },
    { source: MODEL, hub: server.url, revision: 'v2', bytes, complete: true },
  ];
  assert.deepEqual(await list(page), models);
  const remove = (...args) => page.evaluate((args) => holdfast.deleteCachedModel(...args), args);
  assert.equal(await remove(MODEL, models[2]), true);
  assert.deepEqual(await list(page), models.slice(0, 2));
  assert.deepEqual([await remove(MODEL), await remove(MODEL), await remove(server.host)], [true, false, true]);
  assert.deepEqual(await list(page), []);
});

hubTest('a damaged entry heals itself', medium, async (page, hub) => {
  const expected = await loadIn(page);
  // The cached commit stays the source of missing pieces.
  hub.push(medium(2));
  for (const how of ['overwritten', 'cut', 'removed', 'manifest']) {
    if (how === 'manifest') hub.push(medium(1));
    hub.reset();
    await page.evaluate(damage, how);
    if (how === 'removed') assert.equal((await list(page))[0].complete, false);
    assert.equal(await loadIn(page), expected, how);
    assert.ok(hub.sent > 0 && hub.sent < 9e6, `${how}: ${hub.sent} bytes`);
    assert.equal((await list(page))[0].complete, true, how);
  }
  await assertLoadsFromCache(page, hub, expected);
});

hubTest('pieces of a changed file are never mixed in', () => medium(2), async (page, hub) => {
  const expected = await loadIn(page, hub.host, UNCACHED);
  const cutShort = async (source) => {
    hub.limit = { bytes: sizeOf(hub) / 2, then: (response) => response.socket.end() };
    await assertRefused(page, source, {}, 'network', /attempts/);
  };
  const loadAndDamage = (source) => loadIn(page, source).then(() => page.evaluate(damage, 'removed'));
  const cases = [
    [MODEL, [], cutShort],
    [hub.host, ['validators'], cutShort],
    [hub.host, [], loadAndDamage],
    [hub.host, ['validators'], loadAndDamage],
  ];
  for (const [source, lacks, leaveIncomplete] of cases) {
    hub.reset();
    hub.lacks = lacks;
    hub.push(medium(1));
    await leaveIncomplete(source);
    hub.reset();
    hub.push(medium(2));
    assert.equal(await loadIn(page, source), expected);
    const [{ bytes, complete }] = await list(page);
    assert.ok(complete && bytes < sizeOf(hub) + 1e5, `${bytes} bytes are stored`);
    await page.evaluate((source) => holdfast.deleteCachedModel(source), source);
  }
});

hubTest('an error page is not cached for good', tinyLlama, async (page, hub) => {
  const good = tinyLlama();
  const expected = await loadIn(page, hub.host, UNCACHED);
  // A proxy's message under the file's own size and ETag.
  const { size, etag } = good['tokenizer.json'];
  hub.push({ ...good, 'tokenizer.json': { ...memoryFile('Bad gateway'.padEnd(size)), etag } });
  await assertRefused(page, hub.host, {}, 'invalid-model', /tokenizer\.json.*Bad gateway/);
  assert.deepEqual(await list(page), []);
  hub.push({ ...good, 'model.safetensors': memoryFile(good['model.safetensors'].read(0, 200_000)) });
  await assertRefused(page, hub.host, {}, 'invalid-model', /model\.safetensors is cut off/);
  hub.push(good);
  assert.equal(await loadIn(page, hub.host), expected);
  await assertLoadsFromCache(page, hub, expected, hub.host);
});

hubTest('two tabs load one model at once, and download it once', medium, async (page, hub, { newTab }) => {
  const tabs = [page, await newTab()];
  const [expected] = await Promise.all(tabs.map((tab) => loadIn(tab, MODEL, UNCACHED)));
  const loadInBoth = async () => {
    hub.reset();
    assert.deepEqual(await Promise.all(tabs.map((tab) => loadIn(tab))), [expected, expected]);
  };
  await loadInBoth();
  assert.ok(hub.sent < sizeOf(hub) + 1e5, `${hub.sent} bytes were sent`);
  await loadInBoth();
  assert.deepEqual(hub.requests, []);
  for (const tab of tabs) assert.deepEqual(await tab.evaluate(() => warnings), []);
});

hubTest('a tab that hangs does not hold up another', medium, async (page, hub, { newTab }) => {
  const expected = await loadIn(page, MODEL, UNCACHED);
  hub.reset();
  const stalled = new Promise((then) => (hub.limit = { bytes: 1e6, then }));
  const tab = await newTab();
  await tab.evaluate((model) => void Object.assign(globalThis, { stallMs: 1e9 }).load(model), MODEL);
  await stalled;
  hub.limit = undefined;
  await page.evaluate(() => (globalThis.stallMs = 1500));
  assert.equal(await loadIn(page), expected);
});

hubTest('with storage full or absent a load finishes and warns', medium, async (page, hub, { url }) => {
  const expected = await loadIn(page, MODEL, UNCACHED);
  const assertUncached = async (warning) => {
    assert.equal(await loadIn(page), expected);
    const heard = await page.evaluate(() => warnings.splice(0));
    assert.equal(heard.length, 1, heard.join());
    assert.match(heard[0], warning);
    assert.ok((await list(page)).every(({ complete }) => !complete));
  };
  const devtools = await page.context().newCDPSession(page);
  await devtools.send('Storage.overrideQuotaForOrigin', { origin: url, quotaSize: 12e6 });
  await assertUncached(/owner\/model is loaded without being cached, as storage is full/);
  await page.evaluate(() => {
    StorageManager.prototype.getDirectory = () => Promise.reject(new DOMException('denied', 'SecurityError'));
  });
  await assertUncached(/storage is unavailable: denied/);
  await page.evaluate(() => delete Navigator.prototype.storage);
  await assertUncached(/storage is unavailable/);
  assert.equal(await page.evaluate((model) => holdfast.deleteCachedModel(model), MODEL), false);
});

hubTest('workers move large pieces, unless a policy forbids them', medium, async (page, hub) => {
  await page.evaluate(() => {
    const { getFile } = FileSystemFileHandle.prototype;
    FileSystemFileHandle.prototype.getFile = async function () {
      const file = await getFile.call(this);
      globalThis.largest = Math.max(globalThis.largest ?? 0, file.size);
      return file;
    };
  });
  const pageReadLargePieces = () => page.evaluate(() => globalThis.largest >= 1 << 20);
  const expected = await loadIn(page);
  await assertLoadsFromCache(page, hub, expected);
  assert.equal(await pageReadLargePieces(), false);

  await page.evaluate(() => {
    const policy = { httpEquiv: 'Content-Security-Policy', content: "worker-src 'none'" };
    document.head.append(Object.assign(document.createElement('meta'), policy));
  });
  // The page reads what the workers wrote.
  await assertLoadsFromCache(page, hub, expected);
  await page.evaluate((model) => holdfast.deleteCachedModel(model), MODEL);
  assert.equal(await loadIn(page), expected);
  await assertLoadsFromCache(page, hub, expected);
  assert.equal(await pageReadLargePieces(), true);
  assert.deepEqual(await page.evaluate(() => warnings), []);
});

hubTest('a cache in format version 1 opens', tinyLlama, async (page, server) => {
  const stored = path.join(FIXTURES, 'cache-v1');
  const [entry] = fs.readdirSync(stored);
  const names = fs.readdirSync(path.join(stored, entry));
  const { source, hub } = JSON.parse(fs.readFileSync(path.join(stored, entry, 'model.json'), 'utf8'));
  const requests = [];
  await page.route(`${hub}/**`, (route) => (requests.push(route.request().url()), route.abort()));
  await page.evaluate(async ([entry, names]) => {
    let folder = await navigator.storage.getDirectory();
    for (const name of ['holdfast', 'v1', entry]) folder = await folder.getDirectoryHandle(name, { create: true });
    for (const name of names) {
      const { body } = await fetch(`/fixtures/cache-v1/${entry}/${name}`);
      await body.pipeTo(await (await folder.getFileHandle(name, { create: true })).createWritable());
    }
  }, [entry, names]);
  assert.deepEqual((await list(page)).map((model) => [model.source, model.complete]), [[source, true]]);
  server.push(generatedLlama({ layers: 1, hidden: 16 }));
  assert.equal(await loadIn(page, source, { hub }), await loadIn(page, MODEL, UNCACHED));
  assert.deepEqual(requests, []);
});
