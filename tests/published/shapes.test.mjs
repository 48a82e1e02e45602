// Each published shape against transformers, on a real GPU and on the CPU. HOLDFAST_SHAPES names the folder that
// scripts/fixtures/published_models.py wrote.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { fromCaller, readJson } from '../../scripts/lib/project.mjs';
import { assertAgrees, assertEmbeds, assertHistoryIsInvisible, runtimeOn } from '../support/agreement.mjs';
import { browserTest } from '../support/browser.mjs';
import { assertNear } from '../support/integers.mjs';
import { withMessages } from '../support/vision.mjs';

assert.ok(process.env.HOLDFAST_SHAPES, 'expected HOLDFAST_SHAPES to name the folder of published_models.py');
const FOLDER = fromCaller(process.env.HOLDFAST_SHAPES);
const names = fs.readdirSync(FOLDER).filter((name) => name.endsWith('.expected.json'));
assert.notEqual(names.length, 0, `expected checkpoints in ${FOLDER}`);

const TIERS = { shipping: 'the features that browsers ship', baseline: 'no optional feature', own: 'every feature' };

async function embed([source, options, input]) {
  const model = await holdfast.loadEmbeddingModel(source, options);
  return model.embeddings.create({ input }).finally(() => model.dispose());
}

for (const [tier, features] of Object.entries(TIERS)) {
  browserTest(`with ${features}`, { mounts: { shapes: FOLDER }, timeout: 1_800_000 }, async (page, { t }) => {
    const runtime = await runtimeOn(page, tier);
    t.diagnostic(JSON.stringify(await runtime.evaluate((runtime) => ({ ...runtime.info(), limits: undefined }))));
    const options = { runtime, cache: false };
    for (const { kind, source, cases } of names.map((name) => readJson(path.join(FOLDER, name)))) {
      await t.test(source, async (t) => {
        if (kind !== 'embedding') {
          const [asked, inCompany] = kind === 'vision' ? [withMessages(cases), false] : [cases, tier !== 'own'];
          const largest = await assertAgrees(page, `/shapes/${source}`, asked, { options, inCompany });
          return t.diagnostic(`largest difference: ${largest}`);
        }
        const response = await page.evaluate(embed, [`/shapes/${source}`, options, cases.map(({ ids }) => ids)]);
        t.diagnostic(`lowest cosine: ${assertEmbeds(response, cases)}`);
      });
    }
  });
}

for (const tier of ['shipping', 'baseline']) {
  browserTest(`with integers and ${TIERS[tier]}`, { mounts: { shapes: FOLDER } }, async (page, { t }) => {
    const runtime = await runtimeOn(page, tier);
    const kernels = await page.evaluateHandle(async () => (await import('/support/adapter.js')).offerIntegerDots());
    const files = names.map((name) => readJson(path.join(FOLDER, name))).filter(({ source }) => /gguf$/.test(source));
    for (const { source, cases, roundingError } of files) {
      const load = ([source, runtime]) => holdfast.loadLanguageModel(source, { runtime, cache: false });
      const model = await page.evaluateHandle(load, [`/shapes/${source}`, runtime]);
      t.diagnostic(`${source}: ${await assertNear(page, model, cases, roundingError)} against ${roundingError}`);
      await model.evaluate((model) => model.dispose());
    }
    assert.ok((await kernels.jsonValue()).includes('matmul_integer'), 'expected a GPU with integer dot products');
  });
}

browserTest('on the CPU', { mounts: { shapes: FOLDER }, isolated: true, timeout: 3_600_000 }, async (page, { t }) => {
  const options = { backend: 'cpu', cache: false };
  for (const { kind, source, cases, roundingError } of names.map((name) => readJson(path.join(FOLDER, name)))) {
    await t.test(source, async (t) => {
      const url = `/shapes/${source}`;
      const { gpuBytes } = await page.evaluate((call) => holdfast.inspectModel(...call), [url, options]);
      if (gpuBytes > 2 ** 32) {
        const refusal = await page.evaluate(
          (call) => failure(() => holdfast.loadLanguageModel(...call)),
          [url, options],
        );
        assert.equal(refusal?.code, 'out-of-memory');
        t.diagnostic(`too large for wasm: ${refusal.message}`);
      } else if (kind === 'embedding') {
        const response = await page.evaluate(embed, [url, options, cases.map(({ ids }) => ids)]);
        t.diagnostic(`lowest cosine: ${assertEmbeds(response, cases)}`);
      } else if (roundingError) {
        const model = await page.evaluateHandle((call) => holdfast.loadLanguageModel(...call), [url, options]);
        t.diagnostic(`${await assertNear(page, model, cases, roundingError)} against ${roundingError}`);
        await model.evaluate((model) => model.dispose());
      } else {
        const asked = kind === 'vision' ? withMessages(cases) : cases;
        t.diagnostic(`largest difference: ${await assertAgrees(page, url, asked, { options })}`);
      }
    });
  }
});

const hybrids = names.filter((name) => /^(qwen3\.5-0\.8b|gemma-4-e2b|lfm\d-[\d.]+b)\.expected/.test(name));
browserTest('no history shows in a reply', { mounts: { shapes: FOLDER }, timeout: 1_800_000 }, async (page, { t }) => {
  for (const { source } of hybrids.map((name) => readJson(path.join(FOLDER, name)))) {
    await t.test(source, () => assertHistoryIsInvisible(page, `/shapes/${source}`));
  }
});
