// A load's memory does not grow with the model.
/* global load */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { generatedLlama } from '../support/checkpoints.mjs';
import { MODEL } from '../support/hub.mjs';
import { hubTest, until } from '../support/loading.mjs';

const MAX_BYTES = 256e6;
/** 538 MB, which takes requests of 45. */
const longModel = () => generatedLlama({ layers: 64 });

/** The most that the page's heap, its array buffers (garbage included) and wasm memory take while `work` runs. */
async function peakBytes(page, work) {
  const devtools = await page.context().newCDPSession(page);
  let running = true;
  const done = work.finally(() => (running = false));
  let peak = 0;
  for (; running; await sleep(20)) {
    const { totalSize, embedderHeapUsedSize, backingStorageSize } = await devtools.send('Runtime.getHeapUsage');
    peak = Math.max(peak, totalSize + embedderHeapUsedSize + backingStorageSize);
  }
  await done;
  // Wasm memory never shrinks.
  const wasmBytes = async (module) => (await (await import(module)).startWasm()).memory().buffer.byteLength;
  return peak + (await page.evaluate(wasmBytes, '/holdfast/wasm.js'));
}

for (const layers of [32, 320]) {
  const files = () => generatedLlama({ layers });
  const gigabytes = (layers * 0.0084).toFixed(2);
  hubTest(`${gigabytes} GB load in under 256 MB, cold and cached`, files, async (page, hub, { t }) => {
    await page.evaluate(() => Object.assign(globalThis, { summing: false, realTime: true }));
    for (const state of ['cold', 'cached']) {
      hub.reset();
      const start = performance.now();
      const peak = await peakBytes(page, page.evaluate(async (model) => void (await load(model)), MODEL));
      t.diagnostic(`${state}: ${Math.round(peak / 1e6)} MB, ${Math.round(performance.now() - start)} ms`);
      assert.ok(peak < MAX_BYTES, `${state}: ${peak} bytes`);
      // A warning says why a load left the model uncached.
      assert.deepEqual(await page.evaluate(() => globalThis.warnings), []);
      assert.equal(hub.requests.length === 0, state === 'cached');
    }
    await page.evaluate((model) => holdfast.deleteCachedModel(model), MODEL);
  });
}

hubTest('so does a load from the cache in a page that may start no worker', longModel, async (page, hub, { t }) => {
  await page.evaluate(async (model) => {
    globalThis.summing = false;
    await holdfast.downloadModel(model, { hub: globalThis.hub });
    const policy = { httpEquiv: 'Content-Security-Policy', content: "worker-src 'none'" };
    document.head.append(Object.assign(document.createElement('meta'), policy));
  }, MODEL);
  hub.reset();
  await page.requestGC();
  const peak = await peakBytes(page, page.evaluate(async (model) => void (await load(model)), MODEL));
  t.diagnostic(`${Math.round(peak / 1e6)} MB`);
  assert.deepEqual([peak < MAX_BYTES, hub.requests], [true, []], `${peak} bytes`);
  await page.evaluate((model) => holdfast.deleteCachedModel(model), MODEL);
});

/** Starts a load whose requests are long, with a page that is busy for `busyMs` at each report of progress. */
function startLongLoad(page, busyMs) {
  return page.evaluate(([model, busyMs]) => {
    const onProgress = () => {
      for (const end = performance.now() + busyMs; performance.now() < end;);
    };
    load(model, { cache: false, onProgress }).catch(() => {});
  }, [MODEL, busyMs]);
}

hubTest('a page that is slower than the network reads one long response at a time', longModel, async (page, hub) => {
  await startLongLoad(page, 100);
  await until(() => hub.sent > 10e6, 'the first response');
  hub.mostOpen = 0;
  await until(() => hub.sent > 35e6, 'most of it');
  assert.ok(hub.mostOpen <= 1 && hub.open <= 1, `${hub.open} responses are open`);
});

/** Makes the hub wait for the page after each write. At any fixed rate, a busy machine can make the page the slower. */
async function keepBehindPage(hub, page) {
  await page.evaluate(() => {
    const { read } = ReadableStreamBYOBReader.prototype;
    globalThis.bytesRead = 0;
    ReadableStreamBYOBReader.prototype.read = async function (view) {
      const result = await read.call(this, view);
      globalThis.bytesRead += result.value?.length ?? 0;
      return result;
    };
  });
  const hasRead = (bytes) => page.evaluate((bytes) => globalThis.bytesRead >= bytes, bytes);
  hub.intercept = (_, response) => {
    const write = response.write.bind(response);
    response.write = (bytes, done) => {
      const { sent } = hub;
      // The last wait fails when the test closes the page.
      return write(bytes, () => until(() => hasRead(sent), 'the page').then(done, () => {}));
    };
  };
}

hubTest('a network that is slower than the page gets two long requests at a time', longModel, async (page, hub) => {
  await keepBehindPage(hub, page);
  // The first response stays open, so a second one can only be beside it.
  hub.limit = { bytes: 15e6, then() {} };
  await startLongLoad(page, 0);
  await until(() => hub.sent >= hub.limit.bytes, 'a third of the first response');
  await until(() => hub.open >= 2, 'a second response');
  assert.equal(hub.open, 2);
});
