// What the tests of loading share: a hub, and a page that loads from it.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { browserTest, openBlank } from './browser.mjs';
import { Hub, MODEL } from './hub.mjs';

/**
 * Gives the page:
 * - `load(source, options)`, which loads a model, disposes it and returns its progress reports and `weights`, a sum
 *   of every byte written to the GPU's weight buffers, weighted by its place;
 * - `pauses`, the waits between attempts, which pass 20 times as fast unless `realTime` is set;
 * - `warnings`, and `cacheFolder()`, the only entry of the cache.
 */
async function defineHelpers(hub) {
  const scope = /** @type {any} */ (globalThis);
  const { setTimeout } = scope;
  const { writeBuffer } = GPUQueue.prototype;
  const state = { pauses: [], warnings: [], realTime: false, stallMs: 20_000, silenceMs: 120_000, summing: true };
  let sum = 0;
  scope.setTimeout = (callback, delay = 0) => {
    if (delay === 20_000) return setTimeout(callback, scope.stallMs);
    if (delay === 120_000) return setTimeout(callback, scope.silenceMs);
    if (delay <= 250 || scope.realTime) return setTimeout(callback, delay);
    scope.pauses.push(delay);
    return setTimeout(callback, delay / 20);
  };
  console.warn = (message) => scope.warnings.push(message);
  GPUQueue.prototype.writeBuffer = function (buffer, offset, data, ...rest) {
    if (scope.summing && buffer.label.endsWith('.weight')) {
      const words = new Int32Array(/** @type {Uint8Array} */ (data).slice().buffer);
      const salt = [...buffer.label].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), 0);
      let total = sum;
      for (let index = 0; index < words.length; index++) {
        total = (total + Math.imul(words[index], 2 * (salt + offset / 4 + index) + 1)) | 0;
      }
      sum = total;
    }
    return writeBuffer.call(this, buffer, offset, data, ...rest);
  };
  const { createBuffer } = GPUDevice.prototype;
  GPUDevice.prototype.createBuffer = function (descriptor) {
    if (descriptor.label === 'model.embed_tokens.weight') sum = 0;
    return createBuffer.call(this, descriptor);
  };
  (await import('/support/adapter.js')).compileNothing();
  const load = async (source, options) => {
    scope.runtime ??= await scope.holdfast.createRuntime();
    const progress = [];
    const defaults = { hub, runtime: scope.runtime, onProgress: (report) => progress.push(report) };
    (await scope.holdfast.loadLanguageModel(source, { ...defaults, ...options })).dispose();
    return { progress, weights: sum };
  };
  const cacheFolder = async () => {
    let folder = await navigator.storage.getDirectory();
    for (const name of ['holdfast', 'v1']) folder = await folder.getDirectoryHandle(name);
    return (await folder.values().next()).value;
  };
  Object.assign(scope, state, { hub, load, cacheFolder });
}

/** Loads `source` in `page`, checks the progress reports, and returns the sum of the weights. */
export async function loadIn(page, source = MODEL, options = {}) {
  const run = ([source, options]) => /** @type {any} */ (globalThis).load(source, options);
  const { progress, weights } = await page.evaluate(run, [source, options]);
  assert.ok(progress.every(({ loaded }, index) => loaded >= (progress[index - 1]?.loaded ?? 0)), 'progress went back');
  assert.ok(progress.at(-1).total > 0 && progress.at(-1).loaded === progress.at(-1).total, 'progress ended short');
  return weights;
}

/** Asserts that loading fails with a typed error. */
export async function assertRefused(page, source, options, code, message) {
  const run = ([source, options], scope = /** @type {any} */ (globalThis)) =>
    scope.failure(() => scope.load(source, options));
  const error = await page.evaluate(run, [source, options]);
  assert.deepEqual([error.typed, error.code], [true, code], error.message);
  assert.match(error.message, message);
}

export async function until(condition, what) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(20)) {
    assert.ok(Date.now() < deadline, `waited in vain for ${what}`);
  }
}

/** A browser test whose hub holds `files()`. `newTab()` opens another page of the same origin. */
export function hubTest(name, files, body) {
  browserTest(name, async (page, context) => {
    const hub = await Hub.start(context.t, files());
    await page.evaluate(defineHelpers, hub.url);
    const newTab = async () => {
      const tab = await page.context().newPage();
      context.t.after(() => tab.close());
      tab.on('pageerror', (error) => context.problems.push(`page error: ${error}`));
      await openBlank(tab, context.url);
      await tab.evaluate(defineHelpers, hub.url);
      return tab;
    };
    await body(page, hub, { ...context, newTab });
  });
}
