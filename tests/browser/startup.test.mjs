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
  const fetched = () => names.filter((name) => /\.wasm$|embedded-/.test(name));
  await openBlank(page, url);
  assert.deepEqual(fetched(), []);
  await Promise.all([page.evaluate(start, MODULE), page.evaluate(start, MODULE)]);
  assert.deepEqual(fetched(), ['generated/holdfast_bg.wasm']);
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
  const bytes = names.reduce((sum, name) => sum + gzipSync(fs.readFileSync(path.join(DIST, name))).length, 0);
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
  const modules = names.filter((name) => name.endsWith('.wasm'));
  const parts = ['holdfast_bg.wasm', 'runtime/runtime.wasm', 'text/text.wasm'];
  assert.deepEqual(modules.sort(), parts.map((part) => `generated/${part}`));
});

browserTest('a failed download is a network error, and the next call works', async (page, { mounts }) => {
  watchPackage(mounts, (name, response) => /\.wasm$|embedded-/.test(name) && response.writeHead(503).end());
  const error = await page.evaluate((module) => failure(async () => (await import(module)).startWasm()), MODULE);
  assert.deepEqual([error.typed, error.code], [true, 'network']);
  assert.match(error.message, /holdfast_bg\.wasm answered 503/);
  watchPackage(mounts);
  await page.evaluate(start, MODULE);
});

browserTest('the embedded copy stands in when a server answers with its index page', async (page, { mounts }) => {
  const names = watchPackage(mounts, (name, response) => name.endsWith('.wasm') && response.end('<!doctype html>'));
  await page.evaluate(start, MODULE);
  assert.ok(names.includes('generated/embedded-0.js'));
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
