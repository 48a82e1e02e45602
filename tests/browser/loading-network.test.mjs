// Loads over a network that drops, stalls and lies.
/* global load, pauses, runtime */
import assert from 'node:assert/strict';
import { generatedLlama, tinyLlama } from '../support/checkpoints.mjs';
import { MODEL } from '../support/hub.mjs';
import { assertRefused, hubTest, loadIn, until } from '../support/loading.mjs';

const UNCACHED = { cache: false };
const MAX_REFETCHED = 16e6;
const medium = (seed) => generatedLlama({ layers: 4, seed });
/** 134 MB: more requests than run at once. */
const large = () => generatedLlama({ layers: 16 });
const sizeOf = (hub) => hub.files['model.safetensors'].size;
const drop = (response) => response.socket.end();
const stall = () => {};

/** Loads undisturbed, and returns the sum of the weights. */
async function reference(page, hub, source = MODEL) {
  const weights = await loadIn(page, source, UNCACHED);
  hub.reset();
  return weights;
}

function assertLittleRefetched(hub, t) {
  const again = hub.sent - sizeOf(hub);
  t.diagnostic(`${again} bytes were fetched again`);
  assert.ok(again <= MAX_REFETCHED, `${again} bytes were fetched again`);
}

hubTest('a cut at 95% costs little, whatever stops the load', large, async (page, hub, { newTab, t }) => {
  const expected = await reference(page, hub);
  const bytes = 0.95 * sizeOf(hub);
  const stored = async () => (await page.evaluate(() => holdfast.listCachedModels()))[0]?.bytes ?? 0;
  const writesBehind = () => until(async () => (await stored()) > bytes - 10e6, 'the writes behind the download');
  const startAndStall = async (tab) => {
    hub.limit = { bytes, then: stall };
    await tab.evaluate((model) => {
      const controller = new AbortController();
      const onProgress = ({ loaded }) => (globalThis.loaded = loaded);
      const ended = load(model, { signal: controller.signal, onProgress }).catch((reason) => reason);
      Object.assign(globalThis, { loaded: 0, controller, ended });
    }, MODEL);
    await until(async () => (await tab.evaluate(() => globalThis.loaded)) > 0.99 * bytes, 'the stall');
  };
  const stops = {
    async 'an outage'() {
      // A browser throws away what a page has yet to read of a broken response, which on a busy machine is much.
      let written;
      hub.limit = { bytes, then: (response) => (written ??= writesBehind()).then(() => drop(response)) };
      await assertRefused(page, MODEL, {}, 'network', /model\.safetensors: .* \(8 attempts\)/);
    },
    async 'an abort'() {
      await startAndStall(page);
      assert.equal(await page.evaluate(() => (globalThis.controller.abort('enough'), globalThis.ended)), 'enough');
      assert.equal(await page.evaluate(() => runtime.stats().gpuBytes), 0);
      await until(() => hub.open === 0, 'the connections to close');
    },
    async 'a closed tab'() {
      const tab = await newTab();
      await startAndStall(tab);
      await writesBehind();
      await tab.close();
    },
  };
  for (const [name, stop] of Object.entries(stops)) {
    await stop();
    assert.equal((await page.evaluate(() => holdfast.listCachedModels()))[0].complete, false, name);
    hub.limit = undefined;
    assert.equal(await loadIn(page), expected, name);
    assertLittleRefetched(hub, t);
    assert.ok(hub.mostOpen >= 4, 'requests ran one after the other');
    await page.evaluate((model) => holdfast.deleteCachedModel(model), MODEL);
    hub.reset();
  }
});

hubTest('a load goes on through drops, stalls and errors', medium, async (page, hub, { t }) => {
  const expected = await reference(page, hub);
  const once = (fault) => (response) => {
    hub.limit = undefined;
    fault(response);
  };
  hub.limit = { bytes: 0.95 * sizeOf(hub), then: once(drop) };
  assert.equal(await loadIn(page, MODEL, UNCACHED), expected);
  assertLittleRefetched(hub, t);

  hub.reset();
  await page.evaluate(() => (globalThis.stallMs = 1500));
  hub.limit = { bytes: sizeOf(hub) / 3, then: once(stall) };
  assert.equal(await loadIn(page, MODEL, UNCACHED), expected);
  await page.evaluate(() => (globalThis.stallMs = 20_000));

  // More failures than one request may have in a row, with progress between them.
  hub.reset();
  const last = sizeOf(hub) - 1;
  const faults = [
    (response) => response.writeHead(503).end(),
    (response) => response.writeHead(200, { 'content-type': 'text/html' }).end('<html>Sign in to this network'),
    (response) => response.writeHead(206, { 'content-range': `bytes ${last}-${last}/*` }).end('x'),
  ];
  hub.limit = { bytes: 1e6, then: (response) => ((hub.limit.bytes += 2e6), drop(response)) };
  hub.intercept = ({ server }, response) => server === 'cdn' && hub.sent > 1e6 && faults.pop()?.(response);
  assert.equal(await loadIn(page), expected);
  assert.deepEqual(faults, []);

  hub.reset();
  hub.lacks = ['ranges'];
  hub.limit = { bytes: sizeOf(hub) * 0.8, then: once(drop) };
  assert.equal(await loadIn(page, hub.host, UNCACHED), expected);
});

hubTest('retries back off and end', tinyLlama, async (page, hub) => {
  hub.intercept = ({ path }, response) => path.endsWith('tokenizer.json') && response.writeHead(500).end();
  await assertRefused(page, hub.host, UNCACHED, 'network', /tokenizer\.json: .* status 500 \(8 attempts\)/);
  const waits = await page.evaluate(() => pauses.slice(-6));
  assert.ok(waits[0] < 1000 && waits[5] >= 8000, waits.join());
  assert.ok(waits.slice(1, 5).every((wait, index) => wait > waits[index]), waits.join());

  hub.reset();
  hub.intercept = (_, response) => response.removeHeader('access-control-allow-origin');
  await assertRefused(page, hub.host, {}, 'network', /3 attempts.*CORS/);
  // One request more asks whether it is the Range header that the host refuses.
  assert.deepEqual(hub.requests.map(({ range }) => Boolean(range)), [true, true, false, true]);
});

hubTest('a file that changes during a load is loaded anew', medium, async (page, hub) => {
  hub.push(medium(2));
  const expected = await reference(page, hub, hub.host);
  for (const options of [UNCACHED, {}]) {
    hub.reset();
    hub.push(medium(1));
    const change = (response) => {
      hub.limit = undefined;
      hub.push(medium(2));
      drop(response);
    };
    hub.limit = { bytes: sizeOf(hub) / 2, then: change };
    assert.equal(await loadIn(page, hub.host, options), expected);
  }
  hub.intercept = ({ path }) => void (path.endsWith('.safetensors') && hub.push(medium(hub.commits.size)));
  await assertRefused(page, hub.host, UNCACHED, 'network', /model\.safetensors changed on the server/);
});

hubTest('what a progress callback throws ends the load', medium, async (page, hub) => {
  const outcome = await page.evaluate(async (model) => {
    const onProgress = ({ loaded }) => {
      if (loaded > 0) throw 'mine';
    };
    const thrown = await load(model, { onProgress }).catch((reason) => reason);
    const aborted = await load(model, { signal: AbortSignal.abort('early') }).catch((reason) => reason);
    return [thrown, aborted, runtime.stats().gpuBytes];
  }, MODEL);
  assert.deepEqual(outcome, ['mine', 'early', 0]);
  await until(() => hub.open === 0, 'the connections to close');
});
