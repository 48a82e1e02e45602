// The `quantize` option.
import assert from 'node:assert/strict';
import path from 'node:path';
import { readJson } from '../../scripts/lib/project.mjs';
import { FIXTURES, TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';

const GGUF = '/fixtures/gguf/llama.gguf';

/** Runs in the page: the log probabilities of the likeliest tokens after `prompt`, and the memory after the load. */
async function firstStep([source, options, prompt]) {
  const runtime = await holdfast.createRuntime();
  const model = await holdfast.loadLanguageModel(source, { ...options, runtime });
  const { gpuBytes } = runtime.stats();
  const { choices } = await model.completions.create({ prompt, max_tokens: 1, temperature: 0, logprobs: 5 });
  runtime.dispose();
  return { gpuBytes, top: choices[0].logprobs.top_logprobs[0] };
}

browserTest('matrices whose rows are not whole blocks stay as they are stored', async (page) => {
  // Of this model, only the two output projections of [72, 96] have rows that are multiples of 32.
  const [{ prompt, top }] = expectedCases('llama');
  const stored = await page.evaluate(firstStep, [TINY_LLAMA, {}, prompt]);
  const q8 = await page.evaluate(firstStep, [TINY_LLAMA, { quantize: 'q8' }, prompt]);
  assert.equal(stored.gpuBytes - q8.gpuBytes, 2 * 72 * (192 - 104));
  const [{ token, logprob }] = top[0];
  assert.ok(Math.abs(q8.top[token] - logprob) < 0.05, `expected ${logprob}, found ${q8.top[token]}`);
});

/** Runs in the page: for each step of each case, the 20 likeliest tokens after the tokens that transformers chose. */
async function everyStep([source, options, cases]) {
  const runtime = await holdfast.createRuntime();
  const model = await holdfast.loadLanguageModel(source, { ...options, runtime });
  const { gpuBytes } = runtime.stats();
  const prompt = cases.flatMap(({ promptIds, tokens }) =>
    tokens.map((_, step) => [...promptIds, ...tokens.slice(0, step)]),
  );
  const { choices } = await model.completions.create({
    prompt,
    max_tokens: 1,
    temperature: 0,
    logprobs: 20,
    ignore_eos: true,
  });
  runtime.dispose();
  return { gpuBytes, tops: choices.map(({ logprobs }) => logprobs.top_logprobs[0]) };
}

browserTest('quantising packs every matrix, and stays near the exact result', async (page, { t }) => {
  const cases = readJson(path.join(FIXTURES, 'gguf/expected.json'))['llama.gguf'];
  const expected = cases.flatMap(({ top }) => top);
  const stored = await page.evaluate(firstStep, [GGUF, {}, cases[0].prompt]);
  // Every row has 32 weights in bf16. The layer has 192 rows, and each of the two tables 389.
  for (const [quantize, matrixRow, tableRow] of [
    ['q8', 40, 40],
    ['q4', 20, 28],
  ]) {
    // llama.cpp's blocks of the same size round each weight otherwise, so the means agree only roughly.
    const tolerance = 1.5 * readJson(path.join(FIXTURES, 'gguf/rounding.json'))[quantize];
    const { gpuBytes, tops } = await page.evaluate(everyStep, [GGUF, { quantize }, cases]);
    const saved = 192 * (64 - matrixRow) + 2 * 389 * (64 - tableRow);
    assert.ok(Math.abs(stored.gpuBytes - gpuBytes - saved) <= 32, `${quantize}: ${gpuBytes} bytes`);
    // A token that fell out of the twenty is at most as likely as the last of them.
    const errorOf = (top, { token, logprob }) => Math.abs((top[token] ?? Math.min(...Object.values(top))) - logprob);
    const errors = expected.flatMap((best, step) =>
      best.filter(({ token }) => !token.includes('\ufffd')).map((one) => errorOf(tops[step], one)),
    );
    const mean = errors.reduce((sum, error) => sum + error) / errors.length;
    t.diagnostic(`${quantize}: a mean error of ${mean} over ${errors.length} log probabilities`);
    assert.ok(errors.length >= 30 && mean < tolerance && mean > tolerance / 30);
  }
});

browserTest('an unknown quantize is refused', async (page) => {
  for (const quantize of ['q5', 'Q4', 4, true]) {
    const load = ([source, quantize]) => failure(() => holdfast.loadLanguageModel(source, { quantize }));
    const { code, message } = await page.evaluate(load, [TINY_LLAMA, quantize]);
    assert.equal(code, 'invalid-argument');
    assert.match(message, /^quantize: expected 'q8' or 'q4', found /);
  }
});
