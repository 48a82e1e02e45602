// Every fixture on the CPU back end, with the tolerances that it has on a GPU.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { readJson } from '../../scripts/lib/project.mjs';
import { assertAgrees, assertEmbeds } from '../support/agreement.mjs';
import { FIXTURES, MINILM, browserTest, expectedCases } from '../support/browser.mjs';
import { assertNear } from '../support/integers.mjs';
import { assertRanks, embed, rerank } from '../support/retrieval.mjs';
import { VISION, chatsOf } from '../support/vision.mjs';

const options = { backend: 'cpu', cache: false };
const source = (name) => `/fixtures/models/${name}`;
const GGUF = readJson(path.join(FIXTURES, 'gguf/expected.json'));
const PACKED = ['mixed.gguf', 'rare.gguf', 'q4_k_m-00001-of-00002.gguf'];

/** The tiny checkpoints whose cases have `field`, so that a new one joins by itself. */
function checkpointsWith(field) {
  const folders = fs.readdirSync(path.join(FIXTURES, 'models'), { withFileTypes: true });
  const names = folders.filter((entry) => entry.isDirectory() && entry.name !== 'klein').map(({ name }) => name);
  return names.filter((name) => field in expectedCases(name)[0]);
}

/** Each case with its source, and with the options that it needs. */
function languageCases() {
  const all = checkpointsWith('top').map((name) => {
    const base = name === 'mixed-lora' ? '/fixtures/gguf/mixed.gguf' : source(name.replace(/-lora$/, ''));
    return [name, base, expectedCases(name), name.endsWith('-lora') && { adapter: source(name) }];
  });
  for (const [name, cases] of Object.entries(GGUF)) all.push([name, `/fixtures/gguf/${name}`, cases]);
  for (const name of fs.readdirSync(path.join(FIXTURES, 'gguf/converted'))) {
    // By ids, since llama.cpp gives Gemma 4 a start token that the tiny tokenizer does not.
    const cases = expectedCases(name.split('.')[0]).map((one) => ({ ...one, prompt: one.promptIds, messages: null }));
    all.push([name, `/fixtures/gguf/converted/${name}`, cases]);
  }
  for (const name of ['smolvlm', 'qwen3_5']) {
    all.push([`${name} with pictures`, `${VISION}/${name}`, chatsOf(name)]);
    all.push([`${name} with an mmproj`, `${VISION}/${name}-gguf/model-BF16.gguf`, chatsOf(name).slice(0, 3)]);
  }
  return all;
}

const builds = [
  { name: 'relaxed SIMD and threads', relaxed: true, isolated: true },
  { name: 'plain SIMD and one thread', relaxed: false, isolated: false },
];
for (const { name: build, relaxed, isolated } of builds) {
  browserTest(`the tiny models agree, with ${build}`, { isolated }, async (page, { t }) => {
    if (!relaxed) await page.evaluate(() => void (WebAssembly.validate = () => false));
    const fetched = new Set();
    page.on('request', (request) => fetched.add(/cpu[-\w]*\.wasm/.exec(request.url())?.[0]));

    // Inputs that are rounded to bytes have a test of their own, below. Those of 16 bits meet the usual tolerance.
    const exact = languageCases().filter(([, from]) => !relaxed || !PACKED.includes(path.basename(from)));
    for (const [name, from, cases, more] of exact) {
      await t.test(name, async (t) => {
        const settings = { options: { ...options, ...more }, inCompany: !cases[0].turns };
        t.diagnostic(`largest difference: ${await assertAgrees(page, from, cases, settings)}`);
      });
    }
    for (const name of checkpointsWith('embedding')) {
      await t.test(name, async () => {
        const [cases, prompt] = [expectedCases(name), /^(bert|roberta)/.test(name) ? undefined : 'query'];
        assertEmbeds((await page.evaluate(embed, [source(name), options, cases, prompt])).response, cases);
      });
    }
    for (const name of checkpointsWith('logits')) {
      await t.test(name, async () => {
        const cases = expectedCases(name);
        assertRanks(await page.evaluate(rerank, [source(name), options, cases]), cases, 1e-3);
      });
    }
    assert.deepEqual([...fetched].filter(Boolean), [relaxed ? 'cpu-relaxed.wasm' : 'cpu.wasm']);
  });
}

browserTest('inputs that are rounded to bytes cost what they cost in transformers', async (page, { t }) => {
  const rounding = readJson(path.join(FIXTURES, 'gguf/rounding.json'));
  for (const name of PACKED) {
    const load = ([source, options]) => holdfast.loadLanguageModel(source, options);
    const model = await page.evaluateHandle(load, [`/fixtures/gguf/${name}`, options]);
    t.diagnostic(`${name}: mean difference ${await assertNear(page, model, GGUF[name], rounding.inputs[name])}`);
  }
});

browserTest('all-MiniLM-L6-v2 agrees with sentence-transformers', { isolated: true }, async (page) => {
  const cases = expectedCases('minilm');
  assertEmbeds((await page.evaluate(embed, [MINILM, options, cases])).response, cases);
});
