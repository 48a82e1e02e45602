// Rerankers and the newer embedders, against sentence-transformers (see scripts/fixtures/retrieval.py).
import assert from 'node:assert/strict';
import { assertEmbeds, runtimeOn } from '../support/agreement.mjs';
import { MPNET, MS_MARCO, browserTest, expectedCases } from '../support/browser.mjs';
import { edited, fixtureFile } from '../support/edited.mjs';
import { assertRanks, embed, rerank } from '../support/retrieval.mjs';

const source = (name) => `/fixtures/models/${name}`;
const EMBEDDERS = ['mpnet', 'modernbert', 'nomic_bert', 'qwen3-embedding', 'embeddinggemma'];

for (const tier of ['own', 'hardware']) {
  browserTest(`each family of embedders agrees, on the ${tier} tier`, async (page, { t }) => {
    const runtime = await runtimeOn(page, tier);
    for (const name of EMBEDDERS) {
      await t.test(name, async () => {
        const cases = expectedCases(name);
        const { response, ids, dimensions, maxTokens } = await page.evaluate(embed, [
          source(name),
          { runtime },
          cases,
          'query',
        ]);
        assertEmbeds(response, cases);
        assert.deepEqual([dimensions, maxTokens], [cases[0].embedding.length, 150]);
        const cut = (ids) => (ids.length > maxTokens ? [...ids.slice(0, maxTokens - 1), ids.at(-1)] : ids);
        assert.deepEqual(
          ids.map(cut),
          cases.map(({ ids }) => ids),
        );
      });
    }
  });
}

browserTest('all-mpnet-base-v2 agrees', async (page, { t }) => {
  const cases = expectedCases('mpnet-real');
  const { response, dimensions, maxTokens } = await page.evaluate(embed, [MPNET, { backend: 'auto' }, cases]);
  t.diagnostic(`lowest cosine: ${assertEmbeds(response, cases)}`);
  assert.deepEqual([dimensions, maxTokens], [768, 384]);
});

browserTest("nomic-bert's config may have GPT-2's names, as the published one does", async (page, { mounts }) => {
  const { vocab_size } = JSON.parse(fixtureFile('nomic_bert', 'config.json'));
  const sizes = { vocab_size, n_embd: 40, n_inner: 52, n_layer: 2, n_head: 4, n_positions: 8192 };
  const others = { rotary_emb_base: 1000, rotary_scaling_factor: null, activation_function: 'swiglu', prenorm: false };
  mounts.edited = edited('nomic_bert', {
    'config.json': JSON.stringify({ model_type: 'nomic_bert', ...sizes, ...others }),
  });
  const cases = expectedCases('nomic_bert');
  assertEmbeds((await page.evaluate(embed, ['/edited', { backend: 'auto' }, cases, 'query'])).response, cases);
});

browserTest('more inputs than a batch has places pass through Dense modules', async (page) => {
  const [shortest, next] = expectedCases('embeddinggemma').toSorted((a, b) => a.text.length - b.text.length);
  const cases = Array.from({ length: 300 }, (_, index) => (index % 7 ? shortest : next));
  const { ones, all } = await page.evaluate(
    async ([source, input]) => {
      const model = await holdfast.loadEmbeddingModel(source);
      // As ids, an input may be one token, of which 2,048 would fit a batch.
      const ones = await model.embeddings.create({ input: input.map((_, index) => [5 + (index % 3)]) });
      return { ones: ones.data, all: await model.embeddings.create({ input, prompt_name: 'query' }) };
    },
    [source('embeddinggemma'), cases.map(({ text }) => text)],
  );
  assertEmbeds(all, cases);
  const alike = (a, b) => a.embedding.every((value, at) => Math.abs(value - b.embedding[at]) < 1e-5);
  assert.deepEqual(
    ones.map((item) => ones.findIndex((first) => alike(first, item))),
    cases.map((_, index) => index % 3),
  );
});

browserTest('tiny cross-encoders agree, with pairs cut alike, in the page and in a worker', async (page) => {
  for (const [name, options] of [
    ['bert-rerank', {}],
    ['roberta-rerank', { worker: true }],
  ]) {
    assertRanks(await page.evaluate(rerank, [source(name), options, expectedCases(name)]), expectedCases(name), 1e-3);
  }
});

browserTest('ms-marco-MiniLM-L6-v2 agrees', async (page, { t }) => {
  const cases = expectedCases('ms-marco');
  const responses = await page.evaluate(rerank, [MS_MARCO, { backend: 'auto' }, cases]);
  t.diagnostic(`largest difference: ${assertRanks(responses, cases, 0.01)}`);
});

browserTest('a reranker answers fetch, and refuses a wrong request by its field', async (page) => {
  const [{ query, documents, logits }] = expectedCases('bert-rerank');
  const wrong = [
    [{ documents }, 'query'],
    [{ query: ['a'], documents }, 'query'],
    [{ query, documents: 'one' }, 'documents'],
    [{ query, documents: ['a', { text: 'b' }] }, 'documents[1]'],
    [{ query, documents: Array(2049).fill('a') }, 'documents'],
    [{ query, documents, top_n: 0 }, 'top_n'],
    [{ query, documents, topN: 1 }, 'topN'],
  ];
  const { best, none, refusals, ended } = await page.evaluate(
    async ([source, request, wrong]) => {
      const model = await holdfast.loadRerankModel(source);
      const post = async (body) =>
        (await model.fetch('/v1/rerank', { method: 'POST', body: JSON.stringify(body) })).json();
      const [best, none] = [
        await post({ ...request, top_n: 1, model: 'any' }),
        await post({ query: '', documents: [] }),
      ];
      const refusals = await Promise.all(wrong.map(post));
      const aborted = await failure(() => model.rerank(request, { signal: AbortSignal.abort() }));
      model.dispose();
      return { best, none, refusals, ended: [aborted.name, (await failure(() => model.rerank(request))).message] };
    },
    [source('bert-rerank'), { query, documents }, wrong.map(([body]) => body)],
  );
  assert.deepEqual([best.results.map(({ index }) => index), none.results], [[logits.indexOf(Math.max(...logits))], []]);
  assert.deepEqual(
    refusals.map(({ error }) => [error.code, error.param]),
    wrong.map(([, field]) => ['invalid-argument', field]),
  );
  assert.deepEqual(ended, ['AbortError', 'the rerank model has already been disposed']);
});

browserTest('each kind is told from its kin', async (page) => {
  const { errors, warnings, infos } = await page.evaluate(async () => {
    (await import('/support/adapter.js')).compileNothing();
    const [source, warnings] = [(name) => `/fixtures/models/${name}`, []];
    console.warn = (message) => warnings.push(message);
    const model = await holdfast.loadEmbeddingModel(source('bert-rerank'));
    const calls = [
      () => holdfast.loadRerankModel(source('bert')),
      () => holdfast.loadLanguageModel(source('bert-rerank')),
      () => holdfast.loadLanguageModel(source('embeddinggemma')),
      () => holdfast.loadEmbeddingModel(source('qwen3')),
      () => model.embeddings.create({ input: 'a', prompt_name: 'title' }),
    ];
    const [errors, infos] = [await Promise.all(calls.map(failure)), []];
    for (const name of ['roberta-rerank', 'embeddinggemma']) {
      await holdfast.downloadModel(source(name));
      infos.push(await holdfast.inspectModel(source(name)));
    }
    return { errors, warnings, infos };
  });
  const expected = [
    /no classifier.*loadEmbeddingModel/,
    /loadRerankModel/,
    /loadEmbeddingModel/,
    /modules.json.*loadLanguageModel/,
    /^prompt_name: expected query or document/,
  ];
  errors.forEach(({ message }, index) => assert.match(message, expected[index]));
  assert.match(warnings.join(), /bert-rerank is a cross-encoder.*loadRerankModel/);
  assert.deepEqual(
    infos.map(({ architecture, cached }) => [architecture, cached]),
    [
      ['xlm-roberta', true],
      ['gemma3_text', true],
    ],
  );
});
