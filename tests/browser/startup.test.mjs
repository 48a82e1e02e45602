// How the package finds and starts its wasm.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { gzipSync } from 'node:zlib';
import { PACKAGE, TINY_LLAMA, browserTest, openBlank, sendFile } from '../support/browser.mjs';

const DIST = path.join(PACKAGE, 'dist');
const start = async (module) => void (await (await import(module)).startWasm());
const MODULE = '/holdfast/wasm.js';
const [MAIN, DECODER] = ['generated/holdfast_bg.wasm.xz', 'generated/xz/xz.wasm'];
const read = (name) => fs.readFileSync(path.join(DIST, name));
const gzippedBytes = (names) => names.reduce((sum, name) => sum + gzipSync(read(name)).length, 0);

/** Serves the package, but lets `intercept(name, response)` answer first. Returns the names asked for. */
function watchPackage(mounts, intercept = (_name, _response) => false) {
  const names = [];
  mounts.holdfast = (request, response, name) => {
    names.push(name);
    if (!intercept(name, response)) sendFile(request, response, path.join(DIST, name));
  };
  return names;
}

browserTest('importing fetches no wasm, and starting twice fetches it once', async (page, { url, mounts }) => {
  const names = watchPackage(mounts);
  const fetched = () => names.filter((name) => /\.wasm|embedded-/.test(name));
  await openBlank(page, url);
  assert.deepEqual(fetched(), []);
  await Promise.all([page.evaluate(start, MODULE), page.evaluate(start, MODULE)]);
  assert.deepEqual(fetched().sort(), [MAIN, DECODER]);
});

browserTest('the object runtime takes at most 0.6 MB, and its objects outlive the upgrade', async (page, context) => {
  const names = watchPackage(context.mounts);
  await openBlank(page, context.url);
  await page.evaluate(async () => {
    const runtime = await holdfast.createRuntime();
    runtime.beginScope();
    runtime.registerFunc('twice', (number) => 2 * number);
    const host = runtime.empty(4_000_000).copyFrom(new Float32Array(4_000_000).fill(7));
    const onGpu = runtime.ops.relu(runtime.empty(2, 'float32', runtime.webgpu()).copyFrom([-1, 3]));
    globalThis.held = { runtime, host, onGpu };
  });
  const bytes = gzippedBytes(names);
  assert.ok(bytes <= 600_000, `${bytes} bytes`);

  const found = await page.evaluate(async (source) => {
    const { runtime, host, onGpu } = globalThis.held;
    let isLoading = true;
    // So that some read is pending at the moment of the move.
    const reading = (async () => {
      const seen = new Set();
      while (isLoading) seen.add((await onGpu.read()).join());
      return [...seen];
    })();
    await Promise.all([holdfast.inspectModel(source), holdfast.listCachedModels()]);
    isLoading = false;
    return [await reading, host.toArray().at(-1), runtime.getGlobalFunc('twice')(4)];
  }, TINY_LLAMA);
  assert.deepEqual(found, [['0,3'], 7, 8]);
  const modules = names.filter((name) => name.includes('.wasm')).sort();
  assert.deepEqual(modules, [MAIN, 'generated/runtime/runtime.wasm.xz', 'generated/text/text.wasm.xz', DECODER]);
});

const CHATS = {
  'in the page': {},
  'in a worker': { worker: true },
  'on the CPU': { backend: 'cpu' },
  'on the CPU in a worker': { backend: 'cpu', worker: true },
};
for (const [where, options] of Object.entries(CHATS)) {
  for (const embedded of [false, true]) {
    const title = `a chat ${where} takes at most 1.5 MB of ${embedded ? 'embedded copies' : 'files'}`;
    browserTest(title, { isolated: true }, async (page, { url, mounts, t }) => {
      const isLeftBehind = (name) => embedded && /\.wasm|generated\/worker\.js/.test(name);
      const names = watchPackage(mounts, (name, response) => isLeftBehind(name) && response.writeHead(404).end());
      await openBlank(page, url);
      await page.evaluate(
        async ([source, options]) => {
          const model = await holdfast.loadLanguageModel(source, options);
          await model.chat.completions.create({ messages: [{ role: 'user', content: 'Hello' }], max_tokens: 1 });
          model.dispose();
        },
        [TINY_LLAMA, options],
      );
      const sent = names.filter((name) => !isLeftBehind(name));
      assert.ok(sent.includes(embedded ? 'generated/embedded-0.js' : MAIN), sent.join());
      const bytes = gzippedBytes(sent);
      t.diagnostic(`${bytes} bytes`);
      assert.ok(bytes <= 1_500_000, `${bytes} bytes`);
    });
  }
}

browserTest('a failed download is a network error, and the next call works', async (page, { mounts }) => {
  watchPackage(mounts, (name, response) => /\.wasm|embedded-/.test(name) && response.writeHead(503).end());
  const error = await page.evaluate((module) => failure(async () => (await import(module)).startWasm()), MODULE);
  assert.deepEqual([error.typed, error.code], [true, 'network']);
  assert.match(error.message, /holdfast_bg\.wasm\.xz answered 503/);
  watchPackage(mounts);
  await page.evaluate(start, MODULE);
});

const FAULTS = {
  'is an index page': () => '<!doctype html>',
  'is empty': () => '',
  // The wasm is whole by then, so only the decoder can tell.
  'lacks its last byte': (file) => file.subarray(0, -1),
  'has a wrong bit': (file) => file.with(300_000, file[300_000] ^ 1),
};
for (const [fault, damage] of Object.entries(FAULTS)) {
  browserTest(`the embedded copy stands in when the file ${fault}`, async (page, { mounts }) => {
    const names = watchPackage(mounts, (name, response) => name === MAIN && response.end(damage(read(name))));
    await page.evaluate(start, MODULE);
    assert.ok(names.includes('generated/embedded-0.js'));
  });
}

browserTest('the decoder has an embedded copy, and without both the error names it', async (page, { url, mounts }) => {
  watchPackage(mounts, (name, response) => /xz\/(xz|embedded-)/.test(name) && response.writeHead(503).end());
  const error = await page.evaluate((module) => failure(async () => (await import(module)).startWasm()), MODULE);
  assert.deepEqual([error.typed, error.code], [true, 'network']);
  assert.match(error.message, /xz\.wasm answered 503/);

  const names = watchPackage(mounts, (name, response) => name === DECODER && response.end('<!doctype html>'));
  await openBlank(page, url);
  await page.evaluate(start, MODULE);
  assert.deepEqual(names.filter((name) => name.includes('embedded-')), ['generated/xz/embedded-0.js']);
});

browserTest('a file may arrive in pieces of any length', async (page, { mounts }) => {
  const names = watchPackage(mounts);
  await page.evaluate(async () => {
    const [fetchWhole, random] = [fetch, (await import('/support/runtime.mjs')).seeded(1)];
    globalThis.fetch = async (url) => {
      const file = new Uint8Array(await (await fetchWhole(url)).arrayBuffer());
      const pieces = [];
      // The header and the footer come byte by byte.
      for (let at = 0; at < file.length; at += pieces.at(-1).length) {
        const length = at < 64 ? 1 : Math.max(1, Math.min(Math.floor(2 ** (17 * random())), file.length - 64 - at));
        pieces.push(file.slice(at, at + length));
      }
      return new Response(new ReadableStream({ pull: (to) => (pieces[0] ? to.enqueue(pieces.shift()) : to.close()) }));
    };
  });
  await page.evaluate(start, MODULE);
  assert.deepEqual(names.filter((name) => /\.wasm|embedded-/.test(name)).sort(), [MAIN, DECODER]);
});

browserTest('the wasm starts in a worker', async (page, { url }) => {
  const answer = await page.evaluate((module) => {
    const code = `import(${JSON.stringify(module)}).then((m) => m.startWasm()).then(() => 'started', String)
      .then(postMessage)`;
    const worker = new Worker(URL.createObjectURL(new Blob([code], { type: 'text/javascript' })), { type: 'module' });
    return new Promise((resolve) => (worker.onmessage = (event) => resolve(event.data)));
  }, url + MODULE);
  assert.equal(answer, 'started');
});

test('the wasm starts in plain Node', async () => {
  await assert.doesNotReject(start(pathToFileURL(path.join(DIST, 'wasm.js')).href));
});

browserTest('the harness notices uncaptured WebGPU errors', async (page, { problems }) => {
  await page.evaluate(async () => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const reported = new Promise((resolve) => device.addEventListener('uncapturederror', resolve));
    device.createBuffer({ size: 4, usage: 0 });
    await device.queue.onSubmittedWorkDone();
    await reported;
  });
  assert.match(problems.splice(0).join(), /^uncaptured WebGPU error/);
});
