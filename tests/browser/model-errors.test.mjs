// A load or a request that cannot work says why, keeps nothing, and leaves the runtime usable.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { FIXTURES, TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';
import { temporaryFolder } from '../support/folders.mjs';

const SOURCE = path.join(FIXTURES, 'models/llama');
const [SHORT] = expectedCases('llama');

const configWith = (changes) => (folder) => {
  const file = path.join(folder, 'config.json');
  fs.writeFileSync(file, JSON.stringify({ ...JSON.parse(fs.readFileSync(file)), ...changes }));
};
const cutTo = (name, bytes) => (folder) => fs.truncateSync(path.join(folder, name), bytes);

const DAMAGE = {
  architecture: [configWith({ model_type: 'mamba' }), 'unsupported-model', /model_type.*mamba/],
  missing: [configWith({ num_hidden_layers: 3 }), 'invalid-model', /model\.layers\.2\./],
  misshapen: [configWith({ intermediate_size: 144 }), 'invalid-model', /gate_proj.*\[144, 72\].*\[136, 72\]/],
  huge: [
    configWith({ num_attention_heads: 2 ** 24, head_dim: 1024 }),
    'unsupported-model',
    /num_attention_heads|heads/,
  ],
  text: [configWith({ hidden_size: '72' }), 'invalid-model', /hidden_size.*"72"/],
  cut: [cutTo('model.safetensors', 100_000), 'invalid-model', /model\.safetensors.*100000/],
  tokenizer: [cutTo('tokenizer.json', 500), 'invalid-model', /tokenizer\.json/],
};

browserTest('each fault of a checkpoint has its typed error, and the next load works', async (page, { mounts, t }) => {
  mounts.damaged = temporaryFolder(t);
  for (const [name, [damage]] of Object.entries(DAMAGE)) {
    fs.cpSync(SOURCE, path.join(mounts.damaged, name), { recursive: true });
    damage(path.join(mounts.damaged, name));
  }
  const { errors, overflow, text } = await page.evaluate(
    async ([names, source, { prompt, tokens }]) => {
      const runtime = await holdfast.createRuntime();
      const errors = {};
      for (const name of names) {
        const error = await failure(() => holdfast.loadLanguageModel(`/damaged/${name}`, { runtime }));
        errors[name] = { ...error, kept: [runtime.stats().liveObjects, runtime.stats().gpuBytes] };
      }
      const model = await holdfast.loadLanguageModel(source, { runtime, contextLength: 40 });
      const overflow = await failure(() => model.completions.create({ prompt: Array(41).fill(7) }));
      const reply = await model.completions.create({ prompt, temperature: 0, max_tokens: tokens.length });
      return { errors, overflow, text: reply.choices[0].text };
    },
    [Object.keys(DAMAGE), TINY_LLAMA, SHORT],
  );
  for (const [name, [, code, message]] of Object.entries(DAMAGE)) {
    assert.deepEqual([errors[name].typed, errors[name].code, errors[name].kept], [true, code, [0, 0]], name);
    assert.match(errors[name].message, message);
  }
  assert.equal(overflow.code, 'context-overflow');
  assert.match(overflow.message, /(?=.*\b41\b)(?=.*\b40\b)/);
  assert.equal(text, SHORT.text);
});

browserTest('a browser without WebGPU, or without an adapter, is named as the cause', async (page) => {
  const [noAdapter, noGpu] = await page.evaluate(async (source) => {
    navigator.gpu.requestAdapter = async () => null;
    const noAdapter = await failure(() => holdfast.loadLanguageModel(source));
    delete Navigator.prototype.gpu;
    return [noAdapter, await failure(() => holdfast.loadLanguageModel(source))];
  }, TINY_LLAMA);
  assert.deepEqual([noAdapter.code, noGpu.code], ['webgpu-unavailable', 'webgpu-unavailable']);
  assert.match(noAdapter.message, /adapter, found none/);
  assert.match(noGpu.message, /navigator\.gpu/);
});

browserTest('a kernel of ours that does not compile is named, with its line and the adapter', async (page) => {
  const { error, vendor } = await page.evaluate(async (source) => {
    const { intercept } = await import('/support/adapter.js');
    intercept(GPUDevice, 'createShaderModule', (descriptor) => {
      if (descriptor.label === 'embed') descriptor.code = descriptor.code.replace('let row =', 'let row = nonsense +');
    });
    const { vendor } = (await navigator.gpu.requestAdapter()).info;
    return { error: await failure(() => holdfast.loadLanguageModel(source)), vendor };
  }, TINY_LLAMA);
  assert.equal(error.code, 'kernel-compile');
  assert.match(error.message, new RegExp(`"embed".*${vendor}.*line \\d+: unresolved.*nonsense.*\\n +let row = `));
});

browserTest('subgroup matrices that are offered but do not compile are done without', async (page) => {
  const long = expectedCases('llama').at(-1);
  const { text, warnings } = await page.evaluate(
    async ([source, { prompt, tokens }]) => {
      const { intercept, offerMatrices } = await import('/support/adapter.js');
      offerMatrices();
      intercept(GPUDevice, 'createShaderModule', (descriptor) => {
        if (descriptor.label === 'matmul_subgroup') descriptor.code += 'not WGSL';
      });
      const warnings = [];
      console.warn = (message) => warnings.push(message);
      const model = await holdfast.loadLanguageModel(source);
      const reply = await model.completions.create({ prompt, temperature: 0, max_tokens: tokens.length });
      return { text: reply.choices[0].text, warnings };
    },
    [TINY_LLAMA, long],
  );
  assert.equal(text, long.text);
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /without subgroup matrices.*matmul_subgroup/);
});
