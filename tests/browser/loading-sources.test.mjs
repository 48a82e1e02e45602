// Where models come from: the hub, static hosts and local files.
/* global load, hub */
import assert from 'node:assert/strict';
import { TINY_LLAMA } from '../support/browser.mjs';
import { TINY_FOLDER, generatedLlama, memoryFile, tinyLlama } from '../support/checkpoints.mjs';
import { MODEL } from '../support/hub.mjs';
import { assertRefused, hubTest, loadIn } from '../support/loading.mjs';

const UNCACHED = { cache: false };
const small = (options) => generatedLlama({ layers: 2, hidden: 64, ...options });
const medium = () => generatedLlama({ layers: 4 });
const PAGE = '<!doctype html><title>An app</title>';
const sendPage = (response) => response.writeHead(200, { 'content-type': 'text/html' }).end(PAGE);

hubTest('a token goes to the hub alone, and is not stored', tinyLlama, async (page, hub) => {
  const expected = await loadIn(page, TINY_LLAMA, UNCACHED);
  hub.access = { kind: 'gated', token: 'secret' };
  assert.equal(await loadIn(page, MODEL, { token: 'secret' }), expected);
  const manifest = await page.evaluate(async () => {
    const handle = await (await globalThis.cacheFolder()).getFileHandle('model.json');
    return (await handle.getFile()).text();
  });
  assert.ok(manifest.includes(MODEL) && !manifest.includes('secret'));
  assert.equal(await loadIn(page, hub.host, { token: 'secret' }), expected);
  const seen = new Set(hub.requests.map(({ server, authorization }) => `${server} ${authorization}`));
  assert.deepEqual([...seen].sort(), ['cdn undefined', 'host undefined', 'hub Bearer secret']);
});

hubTest('refusals say what to do, are not retried, and leave nothing cached', tinyLlama, async (page, hub) => {
  await assertRefused(page, 'owner/typo', {}, 'network', /owner\/typo.*401.*name; a private model needs a `token`/);
  await assertRefused(page, MODEL, { revision: 'v9' }, 'network', /no revision "v9"/);
  hub.access = { kind: 'private', token: 'secret' };
  await assertRefused(page, MODEL, { token: 'other' }, 'network', /404.*`token` is valid/);
  hub.access.kind = 'gated';
  await assertRefused(page, MODEL, {}, 'network', new RegExp(`401.*ask for access at ${hub.url}/${MODEL}.*\`token\``));
  await assertRefused(page, MODEL, { token: 'other' }, 'network', /403.*gated.*check that `token`/);
  assert.equal(hub.requests.length, 5);
  await assertRefused(page, `${hub.host}/typo`, {}, 'invalid-model', /config\.json in .*typo, found none \(status 404/);
  assert.deepEqual(await page.evaluate(() => holdfast.listCachedModels()), []);
});

hubTest('bad sources and options are refused before any request', tinyLlama, async (page, hub) => {
  const cases = [
    ['gpt2', {}, /expected 'owner\/name'/],
    ['owner/../x.gguf', {}, /expected 'owner\/name'/],
    [7, {}, /source: expected a hub id/],
    [[], {}, /an empty list/],
    [['config.json'], {}, /a list of files/],
    ['data:,x', {}, /the URL of a folder/],
    [MODEL, { revision: '..' }, /revision/],
    [MODEL, { token: 'a\nb' }, /token/],
    [MODEL, { cache: 'no' }, /cache: expected true or false/],
    [MODEL, { signal: {} }, /an AbortSignal/],
  ];
  for (const [source, options, message] of cases) {
    await assertRefused(page, source, options, 'invalid-argument', message);
  }
  assert.deepEqual(hub.requests, []);
});

hubTest('a revision is loaded whole, even if it moves meanwhile', small, async (page, hub) => {
  const first = await loadIn(page, MODEL, UNCACHED);
  hub.push(small({ seed: 2 }), 'refs/pr/1');
  const second = await loadIn(page, MODEL, { revision: 'refs/pr/1', ...UNCACHED });
  assert.notEqual(second, first);
  hub.intercept = ({ path }) => void (path.endsWith('.safetensors') && hub.push(small({ seed: 3 })));
  assert.equal(await loadIn(page), first);
});

hubTest('429 is waited out, unless the wait is long', tinyLlama, async (page, hub) => {
  await page.evaluate(() => (globalThis.realTime = true));
  const limits = [
    [MODEL, { ratelimit: '"resolvers";r=0;t=1' }],
    [hub.host, { 'retry-after': '1' }],
  ];
  for (const [source, headers] of limits) {
    hub.reset();
    hub.intercept = (_, response) => hub.requests.length === 1 && response.writeHead(429, headers).end();
    await loadIn(page, source, UNCACHED);
    assert.ok(hub.requests[1].time - hub.requests[0].time >= 990);
  }
  hub.intercept = (_, response) => response.writeHead(429, { 'retry-after': '3600' }).end();
  await assertRefused(page, hub.host, UNCACHED, 'network', /429 and asks to wait for 3600 s/);
});

hubTest('any static host will do', () => generatedLlama({ layers: 4, shards: 2 }), async (page, hub) => {
  const expected = await loadIn(page, hub.host, UNCACHED);
  const hosts = [['ranges'], ['ranges', 'lengths'], ['exposed headers'], ['validators']];
  for (const lacks of hosts) {
    hub.lacks = lacks;
    assert.equal(await loadIn(page, `${hub.host}/?key=1`), expected, lacks.join());
    assert.ok(await page.evaluate((source) => holdfast.deleteCachedModel(source), hub.host));
  }
  assert.ok(hub.requests.at(-1).path.endsWith('?key=1'));
});

hubTest('an index page or a 403 stands for a missing file', small, async (page, hub) => {
  const expected = await loadIn(page, hub.host, UNCACHED);
  hub.push({ ...small(), 'chat_template.jinja': memoryFile('') });
  assert.equal(await loadIn(page, hub.host, UNCACHED), expected);
  hub.push(small({ shards: 2 }));
  const sharded = await loadIn(page, hub.host, UNCACHED);
  for (const answer of [(response) => response.writeHead(403).end(), sendPage]) {
    hub.intercept = ({ path }, response) => !hub.files[path.slice(1)] && answer(response);
    assert.equal(await loadIn(page, hub.host, UNCACHED), sharded);
  }
  await assertRefused(page, `${hub.host}/typo`, {}, 'invalid-model', /config\.json .* found a web page/);
});

hubTest('picked files and folders load', tinyLlama, async (page) => {
  const expected = await loadIn(page, TINY_LLAMA, UNCACHED);
  await page.setContent('<input type="file" webkitdirectory>');
  await page.setInputFiles('input', TINY_FOLDER);
  const { sums, error, cached } = await page.evaluate(async () => {
    const { files } = document.querySelector('input');
    const loose = [...files].map((file) => new File([file], file.name));
    const folder = await (await navigator.storage.getDirectory()).getDirectoryHandle('picked', { create: true });
    for (const file of files) {
      await file.stream().pipeTo(await (await folder.getFileHandle(file.name, { create: true })).createWritable());
    }
    const sums = [];
    for (const source of [files, loose, folder]) sums.push((await load(source)).weights);
    await folder.removeEntry('model.safetensors');
    return { sums, error: await failure(() => load(folder)), cached: await holdfast.listCachedModels() };
  });
  assert.deepEqual([sums, cached], [[expected, expected, expected], []]);
  assert.match(error.message, /model\.safetensors in picked, found none, nor model\.safetensors\.index\.json/);
});

/** Skipping whole periods of the generated weights leaves the same model. */
const padded = (periods = 1) => small({ unusedBytes: 2_000_006 * periods });

hubTest('only the used tensors are fetched, also from past 4 GiB', padded, async (page, hub) => {
  const expected = await loadIn(page, MODEL, UNCACHED);
  hub.push(padded(3000));
  hub.reset();
  assert.equal(await loadIn(page), expected);
  assert.ok(hub.sent < 400_000, `${hub.sent} bytes`);
  hub.reset();
  assert.equal(await loadIn(page), expected);
  assert.deepEqual(hub.requests, []);
});

hubTest('a model is measured, or refused, from its headers', medium, async (page, server) => {
  const inspect = () => page.evaluate((model) => holdfast.inspectModel(model, { hub }), MODEL);
  const [matrices, norms] = [389 * 512 + 4 * 16 * 512 * 512, 9 * 512];
  const parameters = matrices + norms;
  const info = { architecture: 'llama', parameters, downloadBytes: 2 * parameters, gpuBytes: 2 * matrices + 4 * norms };
  const { requiredBytes } = await inspect();
  assert.ok(requiredBytes > info.gpuBytes);
  Object.assign(info, { kind: 'language', contextLength: 2048, requiredBytes, fits: true });
  server.reset();
  assert.deepEqual(await inspect(), { ...info, cached: false });
  assert.deepEqual(await page.evaluate(() => holdfast.listCachedModels()), []);
  assert.ok(!server.requests.some(({ path }) => path.includes('tokenizer')));

  const loadWithin = (memoryBudget, quantize) =>
    page.evaluate(
      async ([model, memoryBudget, quantize]) => {
        const runtime = await holdfast.createRuntime({ memoryBudget });
        const outcome = await load(model, { runtime, quantize }).then(() => 'loaded', (e) => `${e.code}: ${e.message}`);
        return `${outcome}; ${runtime.stats().gpuBytes} bytes held`;
      },
      [MODEL, memoryBudget, quantize],
    );
  const refusal = '^out-of-memory: the model needs at least \\d+ bytes \\(36.1 MB\\) of GPU memory, but';
  assert.match(await loadWithin(30e6), new RegExp(`${refusal} 30000000 .* With quantize: 'q8' .* fits; 0 bytes held`));
  assert.match(await loadWithin(20e6), new RegExp(`${refusal} 20000000 .* With quantize: 'q4' .* fits; 0 bytes held`));
  assert.match(await loadWithin(5e6), new RegExp(`${refusal} 5000000 .* No quantize setting fits`));
  assert.equal(server.sent, 4 * 16384);
  assert.match(await loadWithin(20e6, 'q4'), /^loaded/);

  const { progress } = await page.evaluate((model) => load(model), MODEL);
  assert.equal(progress.at(-1).total, info.downloadBytes);
  server.reset();
  assert.deepEqual([await inspect(), server.requests], [{ ...info, cached: true }, []]);
});
