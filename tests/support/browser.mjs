// Runs node:test tests in Chromium: one browser for a process, and a fresh server and page for each test.
import assert from 'node:assert/strict';
import path from 'node:path';
import { after, test } from 'node:test';
import { chromiumFlags, launchChromium } from '../../scripts/lib/chromium.mjs';
import { MODELS, ROOT } from '../../scripts/lib/project.mjs';
import { ISOLATION, sendBlankPage, serve } from '../../scripts/lib/server.mjs';
import { hideIntegerDots } from './adapter.js';
import { FIXTURES, PACKAGE } from './paths.mjs';

export { sendFile, serve } from '../../scripts/lib/server.mjs';
export * from './expected.mjs';
export * from './paths.mjs';

const STANDARD_MOUNTS = {
  '': sendBlankPage,
  holdfast: path.join(PACKAGE, 'dist'),
  fixtures: FIXTURES,
  models: MODELS,
  support: import.meta.dirname,
  www: path.join(ROOT, 'www'),
};
const UNCAPTURED = 'uncaptured WebGPU error: ';

let browser;
after(async () => (await browser)?.close());

/** The browser keeps what a test stored at its origin, so no port serves twice. */
const usedOrigins = new Set();

async function serveAtNewOrigin(mounts, options) {
  const server = await serve(mounts, options);
  if (usedOrigins.has(server.url)) return serveAtNewOrigin(mounts, options).finally(() => server.close());
  usedOrigins.add(server.url);
  return server;
}

/** Runs in every document before its own scripts. */
function reportGpuErrors(prefix) {
  if (!globalThis.GPUAdapter) return;
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function (descriptor) {
    const device = await requestDevice.call(this, descriptor);
    device.addEventListener('uncapturederror', (event) => console.error(prefix + event.error.message));
    return device;
  };
}

/** Opens a page whose uncaught errors, wasm panics and uncaptured WebGPU errors go into `problems`. */
async function watchedPage(problems) {
  // `gc()` lets a test collect garbage in a worker, which the page's DevTools session does not reach.
  browser ??= launchChromium([...chromiumFlags(), '--js-flags=--expose-gc']);
  const page = await (await browser).context.newPage();
  page.setDefaultTimeout(120_000);
  page.on('pageerror', (error) => problems.push(`page error: ${error.stack ?? error}`));
  page.on('crash', () => problems.push('the page crashed'));
  page.on('console', (message) => {
    const text = message.text();
    if (text.startsWith(UNCAPTURED) || text.startsWith('panicked at')) problems.push(text);
    if (process.env.VERBOSE) console.error(text);
  });
  await page.addInitScript(reportGpuErrors, UNCAPTURED);
  await page.addInitScript(hideIntegerDots);
  return page;
}

/** Gives the page two globals: `holdfast`, the package, and `failure(action)`, which describes what `action` throws. */
async function defineGlobals(entry) {
  const holdfast = await import(entry);
  const failure = async (action) => {
    try {
      await action();
    } catch (error) {
      const typed = error instanceof holdfast.HoldfastError;
      return { typed, name: error?.name, code: error?.code, message: error?.message };
    }
    throw new Error(`expected a failure from ${action}`);
  };
  Object.assign(globalThis, { holdfast, failure });
}

/** Goes to the blank page of the server at `url` and imports the package there. Call it again to test a reload. */
export async function openBlank(page, url) {
  await page.goto(`${url}/`);
  await page.evaluate(defineGlobals, '/holdfast/index.js');
}

/**
 * Declares a test: `browserTest(name, [options,] async (page, { url, mounts, problems, t }) => ...)`.
 *
 * The page has an origin of its own, and so empty storage. Its server has /holdfast (dist), /fixtures, /models (real
 * checkpoints), /support and /www. `options.mounts`, or assigning to `mounts`, adds folders and handlers, and
 * `options.isolated` gives the CPU back end its threads; the other options are node:test's.
 * Whatever is left in `problems` at the end fails the test.
 */
export function browserTest(name, ...rest) {
  const body = rest.pop();
  const { mounts: extraMounts, isolated, ...options } = rest[0] ?? {};
  return test(name, { timeout: 300_000, ...options }, async (t) => {
    const mounts = { ...STANDARD_MOUNTS, ...extraMounts };
    const server = await serveAtNewOrigin(mounts, { headers: isolated ? ISOLATION : {} });
    t.after(() => server.close());
    const problems = [];
    const page = await watchedPage(problems);
    t.after(() => page.close());
    try {
      await openBlank(page, server.url);
      await body(page, { url: server.url, mounts, problems, t });
      // Errors that the page has queued arrive before the answer to this.
      await page.evaluate(() => new Promise((resolve) => setTimeout(resolve)));
    } finally {
      for (const problem of problems) t.diagnostic(problem);
    }
    assert.deepEqual(problems, []);
  });
}

/**
 * Declares one test through `declare`, which is `browserTest` or its like, and returns the function that adds subtests
 * to it. They run in order on its page, where `prepare` can leave a runtime whose compiled shaders they all use.
 */
export function onOnePage(declare, title, prepare) {
  const subtests = [];
  declare(title, async (page, context) => {
    await prepare(page, context);
    for (const [name, body] of subtests) await context.t.test(name, (t) => body(page, { ...context, t }));
  });
  return (name, body) => subtests.push([name, body]);
}
