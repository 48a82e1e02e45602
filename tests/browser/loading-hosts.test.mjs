// Hosts, browsers and storage that behave in their own ways.
/* global warnings, load */
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { chromiumFlags, launchChromium } from '../../scripts/lib/chromium.mjs';
import { FIXTURES, PACKAGE, expectedCases } from '../support/browser.mjs';
import { TINY_FOLDER, generatedLlama, tinyLlama } from '../support/checkpoints.mjs';
import { temporaryFolder } from '../support/folders.mjs';
import { MODEL } from '../support/hub.mjs';
import { assertRefused, hubTest, loadIn } from '../support/loading.mjs';

const UNCACHED = { cache: false };
const medium = () => generatedLlama({ layers: 4 });
const large = () => generatedLlama({ layers: 24 });
const list = (page) => page.evaluate(() => holdfast.listCachedModels());
const takeWarnings = (page) => page.evaluate(() => warnings.splice(0));

test('a model inside a Manifest V3 extension loads', { timeout: 300_000 }, async (t) => {
  const policy = { extension_pages: "script-src 'self' 'wasm-unsafe-eval'" };
  const manifest = {
    manifest_version: 3,
    name: 'app',
    version: '1',
    background: { service_worker: 'worker.js' },
    content_security_policy: policy,
  };
  const folder = temporaryFolder(t, { 'manifest.json': JSON.stringify(manifest), 'worker.js': '', 'page.html': '' });
  fs.cpSync(path.join(PACKAGE, 'dist'), path.join(folder, 'holdfast'), { recursive: true });
  fs.cpSync(TINY_FOLDER, path.join(folder, 'model'), { recursive: true });
  const { context, close } = await launchChromium([
    ...chromiumFlags(),
    `--disable-extensions-except=${folder}`,
    `--load-extension=${folder}`,
  ]);
  t.after(close);
  const worker = context.serviceWorkers()[0] ?? (await context.waitForEvent('serviceworker'));
  const page = await context.newPage();
  await page.goto(worker.url().replace('worker.js', 'page.html'));
  const [{ prompt, tokens, text }] = expectedCases('llama');
  const found = await page.evaluate(
    async (request) => {
      const model = await (await import('/holdfast/index.js')).loadLanguageModel('/model/');
      return (await model.completions.create(request)).choices[0].text;
    },
    { prompt, temperature: 0, max_tokens: tokens.length },
  );
  assert.equal(found, text);
});

hubTest('a host that always compresses will do', tinyLlama, async (page, hub) => {
  const expected = await loadIn(page, MODEL, UNCACHED);
  for (const lacks of [[], ['exposed headers']]) {
    hub.lacks = lacks;
    hub.intercept = ({ path }, response) => {
      const file = hub.files[path.slice(1)];
      const body = file && gzipSync(file.read(0, file.size));
      return file && response.writeHead(200, { 'content-encoding': 'gzip', 'content-length': body.length }).end(body);
    };
    assert.equal(await loadIn(page, hub.host, UNCACHED), expected);
  }
});

hubTest('an error names the real address of a GGUF file', tinyLlama, async (page, hub) => {
  for (const status of [503, 400]) {
    hub.intercept = (_, response) => response.writeHead(status).end();
    await assertRefused(page, `${hub.host}/q/m.gguf`, {}, 'network', new RegExp(`^${hub.host}/q/m\\.gguf: `));
    await assertRefused(page, `${MODEL}/q/m.gguf`, {}, 'network', /^owner\/model\/q\/m\.gguf: /);
  }
});

hubTest('the hub is sent no Referer, and its CDN may refuse for a while', tinyLlama, async (page, hub) => {
  const expected = await loadIn(page, MODEL, UNCACHED);
  hub.intercept = (_, response) => response.req.headers.referer && response.writeHead(404).end();
  assert.equal(await loadIn(page, MODEL, UNCACHED), expected);
  let refusals = 2;
  hub.intercept = ({ server }, response) => server === 'cdn' && refusals-- > 0 && response.writeHead(403).end();
  assert.equal(await loadIn(page, MODEL, UNCACHED), expected);
  refusals = Infinity;
  await assertRefused(
    page,
    MODEL,
    UNCACHED,
    'network',
    new RegExp(`the hub's CDN, ${hub.cdn}, answered with status 403`),
  );
});

hubTest('among local files a projector is never the model, and two models get a warning', tinyLlama, async (page) => {
  const bytes = fs.readFileSync(path.join(FIXTURES, 'gguf/qwen3.gguf'));
  const projector = Buffer.from(
    bytes.toString('latin1').replace('\x05\0\0\0\0\0\0\0qwen3', '\x04\0\0\0\0\0\0\0clip'),
    'latin1',
  );
  const inspect = (files) =>
    page.evaluate(async (files) => {
      const file = async ([name, source]) =>
        new File(
          [Array.isArray(source) ? new Uint8Array(source) : await (await fetch(`/fixtures/gguf/${source}`)).blob()],
          name,
        );
      return (await holdfast.inspectModel(await Promise.all(Object.entries(files).map(file)))).architecture;
    }, files);
  const start = [...projector.subarray(0, 4096)];
  assert.equal(await inspect({ 'mmproj-f16.gguf': start, 'eyes.gguf': start, 'qwen3.gguf': 'qwen3.gguf' }), 'qwen3');
  const shards = ['q4_k_m-00001-of-00002.gguf', 'q4_k_m-00002-of-00002.gguf'];
  await inspect(Object.fromEntries(shards.map((name) => [name, name])));
  assert.deepEqual(await takeWarnings(page), []);
  assert.equal(await inspect({ 'b.gguf': 'qwen3.gguf', 'a.gguf': 'llama.gguf' }), 'llama');
  assert.match((await takeWarnings(page)).join(), /loads a\.gguf.*a\.gguf or b\.gguf/);
});

hubTest(
  'of a model over the quota, what fits is kept, and the warning comes first',
  medium,
  async (page, hub, { url }) => {
    const expected = await loadIn(page, MODEL, UNCACHED);
    const { size } = hub.files['model.safetensors'];
    const devtools = await page.context().newCDPSession(page);
    await devtools.send('Storage.overrideQuotaForOrigin', { origin: url, quotaSize: 0.6 * size });
    const loadedAtWarning = await page.evaluate(
      async ([model, quota]) => {
        // As Firefox does. Chromium tells a page nothing of its real quota.
        StorageManager.prototype.estimate = async () => ({ quota, usage: 0 });
        let [loaded, at] = [0, undefined];
        console.warn = () => (at ??= loaded);
        await load(model, { onProgress: (report) => (loaded = report.loaded) });
        return at;
      },
      [MODEL, 0.6 * size],
    );
    assert.ok(loadedAtWarning < 1e5, `the warning came after ${loadedAtWarning} bytes`);
    const [{ bytes, complete }] = await list(page);
    assert.ok(!complete && bytes > size / 8, `${bytes} bytes are kept`);
    hub.reset();
    assert.equal(await loadIn(page), expected);
    assert.ok(hub.sent < size - size / 8, `${hub.sent} bytes were fetched again`);
  },
);

hubTest("a browser that writes a view's whole buffer stores only each piece's bytes", tinyLlama, async (page, hub) => {
  await page.evaluate(() => {
    const { write } = FileSystemWritableFileStream.prototype;
    FileSystemWritableFileStream.prototype.write = function (view) {
      return write.call(this, view.buffer);
    };
  });
  await loadIn(page);
  const stored = await page.evaluate(async () => {
    const files = await Array.fromAsync((await globalThis.cacheFolder()).values(), (handle) => handle.getFile());
    return files.reduce((sum, { size }) => sum + size, 0);
  });
  assert.ok(stored < Object.values(hub.files).reduce((sum, { size }) => sum + size, 2000), `${stored} bytes`);
});

hubTest('the cache writes and reads every piece while garbage is being collected', large, async (page, hub) => {
  const expected = await loadIn(page, MODEL, UNCACHED);
  await page.evaluate(() => {
    const collect = () => {
      globalThis.gc();
      setTimeout(collect);
    };
    collect();
    globalThis.Blob = class extends Blob {
      constructor(parts, options) {
        const prelude = options?.type === 'text/javascript' ? `const collect = ${collect}; collect();` : '';
        super([prelude, ...parts], options);
      }
    };
    const transfers = (globalThis.transfers = []);
    const { postMessage } = Worker.prototype;
    Worker.prototype.postMessage = function (request, ...rest) {
      const index = transfers.push('unanswered') - 1;
      const onAnswer = ({ data }) => (transfers[index] = data.done ? (request.write ? 'written' : 'read') : 'failed');
      this.addEventListener('message', onAnswer, { once: true });
      postMessage.call(this, request, ...rest);
    };
  });
  const takeOutcomes = () => page.evaluate(() => [...new Set(globalThis.transfers.splice(0))]);
  assert.deepEqual([await loadIn(page), await takeOutcomes(), await takeWarnings(page)], [expected, ['written'], []]);
  hub.reset();
  assert.deepEqual([await loadIn(page), await takeOutcomes(), hub.requests], [expected, ['read'], []]);
});

for (const withEvent of [true, false]) {
  hubTest(
    `a disk worker that dies in a write ${withEvent ? 'with' : 'without'} an event leaves the model uncached`,
    medium,
    async (page, hub) => {
      const expected = await loadIn(page, MODEL, UNCACHED);
      await page.evaluate((withEvent) => {
        globalThis.silenceMs = 3000;
        const { postMessage } = Worker.prototype;
        Worker.prototype.postMessage = function (...message) {
          Worker.prototype.postMessage = postMessage;
          structuredClone(message[0], { transfer: message[1] });
          this.terminate();
          if (withEvent) setTimeout(() => this.dispatchEvent(new ErrorEvent('error')));
        };
      }, withEvent);
      const patience = new Promise((resolve) => setTimeout(resolve, 60_000).unref());
      assert.equal(await Promise.race([loadIn(page), patience]), expected);
      assert.match((await takeWarnings(page)).join(), /without being cached.*worker/);
      assert.deepEqual(
        (await list(page)).map(({ complete }) => complete),
        [false],
      );
      assert.equal(await loadIn(page), expected);
      hub.reset();
      assert.deepEqual([await loadIn(page), hub.requests], [expected, []]);
    },
  );
}

hubTest(
  'on iOS a model over a gibibyte is refused with advice, unless the app sets a budget',
  () => generatedLlama({ layers: 200 }),
  async (page, hub) => {
    await page.evaluate(() =>
      Object.defineProperty(navigator, 'userAgent', {
        value: 'Mozilla/5.0 (iPhone; CPU iPhone OS 26_0 like Mac OS X)',
      }),
    );
    hub.limit = { bytes: 1e6, then: (response) => response.destroy() };
    await assertRefused(
      page,
      MODEL,
      { runtime: null },
      'out-of-memory',
      /1073741824 bytes .* memoryBudget .* With quantize: 'q8'/,
    );
    await assertRefused(
      page,
      MODEL,
      { runtime: null, memoryBudget: 6e8 },
      'out-of-memory',
      /600000000 bytes .* With quantize: 'q4'/,
    );
  },
);
