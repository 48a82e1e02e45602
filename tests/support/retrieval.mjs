// Asks embedders and rerankers for what sentence-transformers computed.
import assert from 'node:assert/strict';

/** Runs in the page. */
export async function embed([source, options, cases, prompt_name]) {
  const model = await holdfast.loadEmbeddingModel(source, { cache: false, ...options });
  const input = cases.map(({ text }) => text);
  const response = await model.embeddings.create({ input, prompt_name });
  const ids = await Promise.all(input.map((text) => model.tokenize(text, { prompt_name })));
  model.dispose();
  return { response, ids, dimensions: model.dimensions, maxTokens: model.maxTokens };
}

/** Runs in the page. */
export async function rerank([source, options, cases]) {
  const model = await holdfast.loadRerankModel(source, { cache: false, ...options });
  const responses = await Promise.all(cases.map(({ query, documents }) => model.rerank({ query, documents })));
  model.dispose();
  return responses;
}

/** Returns the largest difference of a logit. */
export function assertRanks(responses, cases, tolerance) {
  const differences = cases.flatMap(({ logits, tokens }, index) => {
    const { results, usage } = responses[index];
    const order = [...logits.keys()].sort((a, b) => logits[b] - logits[a]);
    assert.deepEqual([results.map((result) => result.index), usage.total_tokens], [order, tokens]);
    return results.map(({ index, relevance_score: score }) => Math.abs(Math.log(score / (1 - score)) - logits[index]));
  });
  assert.ok(Math.max(...differences) < tolerance, String(differences));
  return Math.max(...differences);
}
