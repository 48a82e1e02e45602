// A bad tokenizer or template fails its own model, and a trap of the main instance leaves the page able to go on.
/* global load, answer, memories, runtime, healthy */
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';
import { edited, fixtureFile } from '../support/edited.mjs';
import { seeded } from '../support/runtime.mjs';
import { watchWasmMemory } from '../support/wasm-memory.mjs';

const [SHORT] = expectedCases('llama');
const CHAT = { messages: [{ role: 'user', content: 'The kelp grows' }], max_tokens: 1 };
const MIB = 1 << 20;

/** Gives the page `load(source)` on a shared `runtime`, a `healthy` model, and `answer(model)` to the short case. */
function start(page) {
  return page.evaluate(
    async ([source, { prompt, tokens }]) => {
      const runtime = await holdfast.createRuntime();
      const load = (source) => holdfast.loadLanguageModel(source, { runtime, cache: false });
      const answer = async (model) =>
        (await model.completions.create({ prompt, temperature: 0, max_tokens: tokens.length })).choices[0].text;
      Object.assign(globalThis, { runtime, load, answer, healthy: await load(source) });
    },
    [TINY_LLAMA, SHORT],
  );
}

/** Runs in the page: what becomes of each request to the model at /bad, which is then disposed. */
async function outcomes(requests) {
  const describe = (error) =>
    error instanceof holdfast.HoldfastError ? `${error.code}: ${error.message}` : `untyped ${error}`;
  const found = [];
  try {
    const model = await load('/bad/');
    for (const request of requests) {
      const { create } = request.messages ? model.chat.completions : model.completions;
      found.push(await create(request).then(() => 'answered', describe));
    }
    model.dispose();
  } catch (error) {
    found.push(describe(error));
  }
  return found;
}

browserTest('bad tokenizers and templates', async (page, { mounts, t }) => {
  const wasmBytes = await watchWasmMemory(page);
  await start(page);
  const assertHealthy = async () => assert.equal(await page.evaluate(() => answer(healthy)), SHORT.text);

  await t.test('a tokenizer that panics is invalid, however often', async () => {
    const normalizers = [
      { type: 'Prepend', prepend: '' },
      { type: 'Replace', pattern: { Regex: '^' }, content: 'x' },
    ];
    for (const normalizer of normalizers) {
      mounts.bad = edited('llama', { 'tokenizer.json': { normalizer } });
      for (const outcome of await page.evaluate(outcomes, Array(40).fill(CHAT)))
        assert.match(outcome, /^invalid-model: .*tokenizer/);
    }
    await assertHealthy();
  });

  await t.test(
    'a template that overflows its stack or eats memory is invalid, and completions still work',
    async () => {
      const templates = [
        '{% set ns = namespace(l=[]) %}{% for i in range(100000) %}{% set ns.l = [ns.l] %}{% endfor %}',
        "{% set ns = namespace(s='ab') %}{% for i in range(40) %}{% set ns.s = ns.s ~ ns.s %}{% endfor %}",
        "{% set s = 'a' * 9000000 %}{% for i in range(100000) %}{% set t = s | upper %}{% endfor %}",
        `{{ ${'('.repeat(100_000)}1${')'.repeat(100_000)} }}`,
      ];
      for (const template of templates) {
        mounts.bad = edited('llama', { 'chat_template.jinja': template });
        const repeats = template === templates[0] ? 8 : 1;
        const found = await page.evaluate(outcomes, [...Array(repeats).fill(CHAT), { prompt: 'kelp', max_tokens: 1 }]);
        assert.equal(found.pop(), 'answered');
        for (const outcome of found) assert.match(outcome, /^invalid-model: the chat template/);
        const largest = await page.evaluate(() => Math.max(...memories().map((memory) => memory.buffer.byteLength)));
        assert.ok(largest <= 128 * MIB, `a memory of ${largest} bytes`);
      }
      await assertHealthy();
    },
  );

  await t.test("dispose gives a tokenizer's memory back", async () => {
    const { model } = JSON.parse(fixtureFile('llama', 'tokenizer.json'));
    const more = Array.from({ length: 200_000 }, (_, index) => [`w${index}x`, 1000 + index]);
    mounts.bad = edited('llama', {
      'tokenizer.json': { model: { ...model, vocab: { ...model.vocab, ...Object.fromEntries(more) } } },
    });
    const before = await wasmBytes();
    await page.evaluate(async () => void (globalThis.large = await load('/bad/')));
    const loaded = (await wasmBytes()) - before;
    await page.evaluate(() => globalThis.large.dispose());
    const left = (await wasmBytes()) - before;
    assert.ok(loaded > 20 * MIB && left < loaded / 3, `${loaded} bytes were taken, and ${left} are left`);
  });

  await t.test('after mutated tokenizers, templates and requests, a model answers and memory is flat', async (t) => {
    const random = seeded(12);
    const pick = (list) => list[Math.floor(random() * list.length)];
    const steps = [
      { type: 'Prepend', prepend: '' },
      { type: 'Replace', pattern: { Regex: '\\b' }, content: '\n' },
      { type: 'Strip', strip_left: true, strip_right: true },
      { type: 'NFKC' },
      { type: 'Metaspace', replacement: ' ' },
      { type: 'Split', pattern: { Regex: '' }, behavior: 'Removed', invert: true },
    ];
    const junk = [null, '', '\ud800', '<|im_end|>', -1, 0, 2 ** 32, true, [], {}, [[]], 'x'.repeat(70_000), ...steps];
    /** A copy with one value, at any depth, replaced. */
    const mutate = (value) => {
      const keys = Object.keys(value && typeof value === 'object' ? value : {});
      if (keys.length === 0 || random() < 0.15) return pick(junk);
      const [key, copy] = [pick(keys), Array.isArray(value) ? [...value] : { ...value }];
      return Object.assign(copy, { [key]: mutate(value[key]) });
    };
    const tokenizer = JSON.parse(fixtureFile('llama', 'tokenizer.json'));
    const { chat_template } = JSON.parse(fixtureFile('llama', 'tokenizer_config.json'));
    const tags = [
      '{{ messages * 999999 }}',
      '{% macro f(x) %}{{ f([x]) }}{% endmacro %}{{ f(1) }}',
      '{{ 1 // 0 }}',
      '{{',
      "{{ 'a'.split('') }}",
      '{{ 2 ** 999 }}',
      "{{ 'é'[::0] }}",
      '{{ [1] | batch(2 ** 31, 0) | list }}',
      '{{ messages | tojson }}',
    ];
    const kinds = new Set();
    const run = async (count) => {
      for (let round = 0; round < count; round++) {
        const at = Math.floor(random() * chat_template.length);
        mounts.bad = edited(
          'llama',
          pick([
            { 'tokenizer.json': JSON.stringify(mutate(tokenizer)) },
            { 'tokenizer.json': { [pick(['normalizer', 'pre_tokenizer'])]: pick(steps) } },
            { 'chat_template.jinja': chat_template.slice(0, at) + pick(tags) + chat_template.slice(at) },
            { 'chat_template.jinja': pick(tags) + chat_template },
          ]),
        );
        const requests = [CHAT, ...[1, 2].map(() => ({ ...mutate({ ...CHAT, stop: ['a'], seed: 1 }), max_tokens: 1 }))];
        for (const outcome of await page.evaluate(outcomes, requests)) {
          assert.match(outcome, /^(answered|(invalid-model|unsupported-model|invalid-argument|context-overflow): )/);
          kinds.add(outcome.split(':')[0]);
        }
      }
      await assertHealthy();
      return [await wasmBytes(), await page.evaluate(() => runtime.stats().gpuBytes)];
    };
    const [early, late] = [await run(20), await run(60)];
    t.diagnostic(`outcomes: ${[...kinds]}; wasm and GPU bytes: ${late}`);
    assert.ok(['answered', 'invalid-model', 'invalid-argument'].every((kind) => kinds.has(kind)));
    assert.deepEqual(late, early);
  });
});

browserTest(
  'after a real trap, calls reject, GPU memory is freed, and the next load works',
  async (page, { mounts, problems }) => {
    const wasmBytes = await watchWasmMemory(page);
    mounts.stalled = () => {};
    const { errors, living, lost, disposed, text } = await page.evaluate(
      async ([source, { prompt, tokens }]) => {
        const [{ exhaust }, { intercept }] = await Promise.all([
          import('/support/memories.js'),
          import('/support/adapter.js'),
        ]);
        const living = new Set();
        const { createBuffer } = GPUDevice.prototype;
        GPUDevice.prototype.createBuffer = function (descriptor) {
          const buffer = createBuffer.call(this, descriptor);
          living.add(buffer);
          return buffer;
        };
        intercept(GPUBuffer, 'destroy', function () {
          living.delete(this);
        });
        const device = await (await navigator.gpu.requestAdapter()).requestDevice();
        const runtime = await holdfast.createRuntime({ device });
        const model = await holdfast.loadLanguageModel(source, { runtime, cache: false });
        const long = { prompt, max_tokens: 900, ignore_eos: true };
        const stream = await model.completions.create({ ...long, stream: true });
        const pending = [
          () => Array.fromAsync(stream),
          () => model.completions.create(long),
          () => holdfast.loadLanguageModel('/stalled/', { runtime }),
        ].map(failure);

        // The request's copy finds no memory.
        exhaust((await (await import('/holdfast/wasm.js')).startWasm()).memory());
        const trapped = failure(() => model.completions.create({ prompt, user: 'x'.repeat(30_000_000) }));
        const patience = new Promise((resolve) => setTimeout(resolve, 20_000, []));
        const errors = await Promise.race([Promise.all([trapped, ...pending]), patience]);
        errors.push(await failure(() => model.tokenize('a')), await failure(() => runtime.beginScope()));
        const left = living.size;
        model.dispose();
        runtime.dispose();

        globalThis.old = { model, runtime };
        const next = await holdfast.loadLanguageModel(source, { runtime: await holdfast.createRuntime({ device }) });
        const { choices } = await next.completions.create({ prompt, temperature: 0, max_tokens: tokens.length });
        return {
          errors,
          living: left,
          lost: await Promise.race([device.lost, false]),
          disposed: runtime.disposed,
          text: choices[0].text,
        };
      },
      [TINY_LLAMA, SHORT],
    );
    assert.deepEqual(
      errors.map(({ typed, code }) => [typed, code]),
      Array(6).fill([true, 'internal']),
    );
    assert.match(errors[0].message, /wasm has stopped \(RuntimeError: unreachable/);
    assert.deepEqual({ living, lost, disposed, text }, { living: 0, lost: false, disposed: true, text: SHORT.text });
    assert.ok((await wasmBytes()) < 100 * MIB, 'the old memory is kept alive');
    assert.deepEqual(problems, []);
  },
);
