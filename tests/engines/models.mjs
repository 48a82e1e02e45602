// A tiny model of each kind on an engine that is not Chromium's. `npm test -- engines` runs this in Node and in Deno.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { PNG } from 'pngjs';
import { difference } from '../../bench/page/pixels.js';
import { readJson } from '../../scripts/lib/project.mjs';
import { serve } from '../../scripts/lib/server.mjs';
import { hideIntegerDots, offerIntegerDots, useTier } from '../support/adapter.js';
import { assertAgrees } from '../support/agreement.mjs';
import { expectedCases } from '../support/expected.mjs';
import { assertNear } from '../support/integers.mjs';
import { FIXTURES } from '../support/paths.mjs';
import { ENGINE, page, runChecks } from './engine.mjs';

/** Neither host has a browser's storage. */
const OPTIONS = { cache: false };

const server = await serve({ '': path.join(FIXTURES, 'models'), gguf: path.join(FIXTURES, 'gguf') });
const source = (name) => `${server.url}/${name}/`;
const imageFixture = (name) => path.join(FIXTURES, 'images', name);

function readPng(name) {
  const { data, width, height } = PNG.sync.read(fs.readFileSync(imageFixture(name)));
  return new ImageData(new Uint8ClampedArray(data), width, height);
}

async function adapter() {
  const runtime = await holdfast.createRuntime();
  const { adapter, features, limits } = runtime.info();
  runtime.dispose();
  assert.match(adapter.description, /llvmpipe/);
  assert.ok(features.includes('shader-f16') && (ENGINE === 'wgpu' || features.includes('subgroups')), `${features}`);
  assert.equal(limits.maxStorageBufferBindingSize, 128 << 20);
  return `${adapter.description}; ${features.join(', ')}`;
}

async function language(tier) {
  // The long case only repeats the others' kernels, and takes most of the time.
  const cases = expectedCases('llama').filter(({ name }) => name !== 'long');
  return `largest difference ${await assertAgrees(page, source('llama'), cases, { tier, options: OPTIONS })}`;
}

async function quantised() {
  hideIntegerDots();
  const cases = readJson(path.join(FIXTURES, 'gguf/expected.json'))['mixed.gguf'];
  const tier = ENGINE === 'Dawn' ? 'own' : 'hardware';
  const largest = await assertAgrees(page, `${server.url}/gguf/mixed.gguf`, cases, { tier, options: OPTIONS });
  return `largest difference ${largest}`;
}

async function integers() {
  useTier('hardware');
  const kernels = offerIntegerDots('floats');
  const [expected, rounding] = ['expected', 'rounding'].map((name) => readJson(`${FIXTURES}/gguf/${name}.json`));
  const model = await holdfast.loadLanguageModel(`${server.url}/gguf/mixed.gguf`, OPTIONS);
  const [cases, error] = [expected, rounding.inputs].map((byFile) => byFile['mixed.gguf']);
  const mean = await assertNear(page, model, cases, error).finally(() => model.dispose());
  assert.ok(kernels.includes('matvec_integer') && kernels.includes('matmul_integer'), `${[...new Set(kernels)]}`);
  return `mean difference ${mean}`;
}

async function embedding() {
  useTier('hardware');
  const cases = expectedCases('bert').slice(0, 2);
  const model = await holdfast.loadEmbeddingModel(source('bert'), OPTIONS);
  const { data } = await model.embeddings.create({ input: cases.map(({ text }) => text) });
  model.dispose();
  const gaps = cases.flatMap(({ embedding }, row) => embedding.map((value, at) => value - data[row].embedding[at]));
  const largest = Math.max(...gaps.map(Math.abs));
  assert.ok(largest < 1e-3, `a value is off by ${largest}`);
  return `largest difference ${largest}`;
}

async function image() {
  // Each has its own kernels: Dawn those of software adapters, and wgpu those of real GPUs.
  useTier(ENGINE === 'Dawn' ? 'own' : 'hardware');
  const settings = readJson(imageFixture('cases.json')).plain;
  const latents = new Float32Array(new Uint8Array(fs.readFileSync(imageFixture('plain.noise.f32'))).buffer);
  const model = await holdfast.loadImageModel(source('klein'), OPTIONS);
  const { image } = await model.generate({ ...settings, latents });
  model.dispose();
  const pixels = difference(image, readPng('plain.png'));
  assert.ok(pixels.mean <= 1 && pixels.largest <= 3, JSON.stringify(pixels));
  return JSON.stringify(pixels);
}

await runChecks({
  adapter,
  // wgpu does not call lavapipe a fallback adapter, so its own kernels are those of real GPUs.
  ...(ENGINE === 'Dawn' && { 'language, own kernels': () => language('own') }),
  'language, hardware kernels': () => language('hardware'),
  quantised,
  integers,
  embedding,
  image,
});
