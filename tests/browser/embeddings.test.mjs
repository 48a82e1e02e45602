// Embedding models against sentence-transformers, and their requests as an app makes them.
/* global embed */
import assert from 'node:assert/strict';
import { assertEmbeds, cosine, dot } from '../support/agreement.mjs';
import { MINILM, browserTest, expectedCases } from '../support/browser.mjs';
import { edited, fixtureFile, splitSafetensors } from '../support/edited.mjs';

const source = (name) => `/fixtures/models/${name}`;
const CASES = expectedCases('bert');
const TEXTS = CASES.map(({ text }) => text);
/** More tokens than one batch holds. */
const MANY = Array.from({ length: 220 }, (_, index) => CASES[(index * 5) % CASES.length]);

/** Gives the page `model`, on a `runtime` of its own with these kernels, and `embed(input, fields, options)`. */
function load(page, source, tier = 'own') {
  return page.evaluate(
    async ([source, tier]) => {
      if (!globalThis.runtime) {
        globalThis.devices = (await import('/support/adapter.js')).useTier(tier);
        globalThis.runtime = await holdfast.createRuntime({ deviceLost: 'recover' });
      }
      globalThis.model?.dispose();
      globalThis.model = await holdfast.loadEmbeddingModel(source, { runtime: globalThis.runtime, cache: false });
      globalThis.embed = (input, fields, options) => model.embeddings.create({ input, ...fields }, options);
    },
    [source, tier],
  );
}

const request = (page, input, fields) => page.evaluate(([input, fields]) => embed(input, fields), [input, fields]);
const textsOf = (cases) => cases.map(({ text }) => text);

browserTest('tiny encoders agree with sentence-transformers', async (page) => {
  for (const name of ['bert-plain', 'roberta', 'bert']) {
    await load(page, source(name));
    assertEmbeds(await request(page, TEXTS), expectedCases(name));
  }
});

browserTest('packed inputs stay apart on the kernels of real GPUs', async (page) => {
  await load(page, source('bert'), 'hardware');
  assertEmbeds(await request(page, TEXTS), CASES);
});

browserTest('all-MiniLM-L6-v2 agrees with sentence-transformers', async (page, { t }) => {
  await load(page, MINILM);
  const cases = expectedCases('minilm');
  t.diagnostic(`lowest cosine: ${assertEmbeds(await request(page, textsOf(cases)), cases)}`);
});

browserTest('inspectModel measures an encoder, without its unused pooler', async (page) => {
  const { header } = splitSafetensors(fixtureFile('bert', 'model.safetensors'));
  const used = Object.entries(header).filter(([name, { shape }]) => shape && !name.startsWith('pooler.'));
  const parameters = used.reduce((sum, [, { shape }]) => sum + shape.reduce((a, b) => a * b), 0);
  const info = await page.evaluate((source) => holdfast.inspectModel(source), source('bert'));
  assert.deepEqual([info.architecture, info.parameters, info.downloadBytes], ['bert', parameters, 4 * parameters]);
});

browserTest('a model that was loaded once loads from the cache', async (page, { mounts }) => {
  mounts.hosted = edited('bert', {});
  await page.evaluate(async () => (await holdfast.loadEmbeddingModel('/hosted')).dispose());
  mounts.hosted = (_request, response) => response.destroy();
  const response = await page.evaluate(async (input) => {
    return (await holdfast.loadEmbeddingModel('/hosted')).embeddings.create({ input });
  }, TEXTS[0]);
  assertEmbeds(response, CASES.slice(0, 1));
});

browserTest('requests for embeddings', async (page, { t, mounts }) => {
  await load(page, source('bert'));

  await t.test('token ids give what their text gives', async () => {
    assertEmbeds(await request(page, CASES[0].ids), CASES.slice(0, 1));
    assertEmbeds(await page.evaluate(([a, b]) => embed([Uint32Array.from(a.ids), b.text]), CASES), CASES.slice(0, 2));
  });

  await t.test('many inputs share a few batches', async () => {
    const { response, dispatches } = await page.evaluate(async (texts) => {
      const counted = async (input) => {
        const before = globalThis.runtime.stats().dispatches;
        return { response: await embed(input), dispatches: globalThis.runtime.stats().dispatches - before };
      };
      const [one, all] = [await counted('a'), await counted(texts)];
      return { response: all.response, dispatches: all.dispatches / one.dispatches };
    }, textsOf(MANY));
    assertEmbeds(response, MANY);
    assert.ok(response.usage.total_tokens > 2048 && dispatches > 1 && dispatches <= 4, `${dispatches} times the work`);
  });

  await t.test('dimensions cuts and normalises, and base64 holds the same floats', async () => {
    const [{ embedding }] = (await request(page, TEXTS[0], { dimensions: 7, model: 'any', user: 'any' })).data;
    assert.ok(cosine(embedding, CASES[0].embedding.slice(0, 7)) > 0.9999 && embedding.length === 7);
    assert.ok(Math.abs(dot(embedding, embedding) - 1) < 1e-5);
    const { object, data } = await request(page, TEXTS[0], { dimensions: 7, encoding_format: 'base64' });
    const floats = new Float32Array(Uint8Array.from(Buffer.from(data[0].embedding, 'base64')).buffer);
    assert.deepEqual([object, floats], ['list', Float32Array.from(embedding)]);
  });

  await t.test('a wrong request is refused with its field', async () => {
    const table = [
      [{}, 'input'],
      [{ input: [] }, 'input'],
      [{ input: ['a', 5] }, 'input[1]'],
      [{ input: [[2], []] }, 'input[1]'],
      [{ input: [2, -1] }, 'input[1]'],
      [{ input: [2, 9999] }, 'input'],
      [{ input: Array(2049).fill('a') }, 'input'],
      [{ input: 'a', dimensions: 0 }, 'dimensions'],
      [{ input: 'a', dimensions: 61 }, 'dimensions'],
      [{ input: 'a', encoding_format: 'int8' }, 'encoding_format'],
      [{ input: 'a', stream: true }, 'stream'],
      [{ input: Array(42).fill(5) }, 'input', 'context-overflow'],
    ];
    const errors = await page.evaluate(
      (table) => Promise.all(table.map(([body]) => failure(() => model.embeddings.create(body)))),
      table,
    );
    assert.deepEqual(
      errors.map(({ code, message }) => [message.split(':')[0], code]),
      table.map(([, field, code = 'invalid-argument']) => [field, code]),
    );
  });

  await t.test('requests keep their order, and an abort ends only its own', async () => {
    const { order, responses } = await page.evaluate(
      async ([many, texts]) => {
        const [order, controller] = [[], new AbortController()];
        const doomed = () => embed(many, {}, { signal: controller.signal }).catch((reason) => order.push(reason));
        const kept = (index) => embed(texts[index]).finally(() => order.push(index));
        const pending = [doomed(), kept(4), doomed(), kept(1)];
        const { intercept } = await import('/support/adapter.js');
        const stop = intercept(GPUQueue, 'submit', () => queueMicrotask(() => controller.abort('aborted')));
        const [, first, , second] = await Promise.all(pending).finally(stop);
        return { order, responses: [first, second] };
      },
      [textsOf(MANY), TEXTS],
    );
    assert.deepEqual(order, ['aborted', 'aborted', 4, 1]);
    assertEmbeds(responses[0], [CASES[4]]);
    assertEmbeds(responses[1], [CASES[1]]);
  });

  await t.test('what Holdfast lacks is refused by name', async () => {
    const modules = JSON.parse(fixtureFile('bert', 'modules.json'));
    const other = { path: '2_LSTM', type: 'sentence_transformers.models.LSTM' };
    const table = [
      [{ 'modules.json': JSON.stringify([...modules.slice(0, 2), other]) }, 'models.LSTM'],
      [{ 'modules.json': JSON.stringify(modules.slice(0, 1)) }, 'Pooling'],
      [{ '1_Pooling/config.json': { pooling_mode: 'median' } }, 'median'],
      [{ 'config.json': { position_embedding_type: 'relative_key' } }, 'position_embedding_type'],
      [{ 'config.json': { is_decoder: true } }, 'is_decoder'],
      [{ 'config.json': { model_type: 'deberta' } }, 'deberta'],
      [{ 'tokenizer_config.json': { truncation_side: 'left' } }, 'truncation_side'],
    ];
    for (const [edits, name] of table) {
      mounts.edited = edited('bert', edits);
      const { code, message } = await page.evaluate(() =>
        failure(() => holdfast.loadEmbeddingModel('/edited', { runtime: globalThis.runtime, cache: false })),
      );
      assert.ok(code === 'unsupported-model' && message.includes(name), `${name}: ${code}: ${message}`);
    }
  });

  await t.test('a request goes on after the device is lost between its batches', async () => {
    // More batches than are in flight at once. A fast GPU could finish all of those before the first is read.
    const cases = Array(4).fill(MANY).flat();
    const { response, devices } = await page.evaluate(async (texts) => {
      let reads = 0;
      const { intercept } = await import('/support/adapter.js');
      const stop = intercept(GPUBuffer, 'getMappedRange', () => {
        if (++reads === 1) queueMicrotask(() => globalThis.devices[0].destroy());
      });
      return { response: await embed(texts).finally(stop), devices: globalThis.devices.length };
    }, textsOf(cases));
    assertEmbeds(response, cases);
    assert.equal(devices, 2);
  });

  await t.test('dispose rejects running, queued and later calls, and frees the memory', async () => {
    const errors = await page.evaluate(async (texts) => {
      const pending = [texts, 'a'].map((input) => failure(() => embed(input)));
      await new Promise((resolve) => setTimeout(resolve));
      model[Symbol.dispose]();
      model.dispose();
      return Promise.all([...pending, failure(() => embed('a'))]);
    }, textsOf(MANY));
    for (const { code, message } of errors) assert.match(`${code}: ${message}`, /^disposed: .*already been disposed/);
    await page.waitForFunction(() => globalThis.runtime.stats().gpuBytes === 0, undefined, { timeout: 20_000 });
  });
});
