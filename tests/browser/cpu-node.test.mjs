// The CPU back end in plain Node, with no browser.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { output } from '../../scripts/lib/commands.mjs';
import { readJson } from '../../scripts/lib/project.mjs';
import { assertEmbeds } from '../support/agreement.mjs';
import { TINY_FOLDER, tinyLlama } from '../support/checkpoints.mjs';
import { expectedCases } from '../support/expected.mjs';
import { temporaryFolder } from '../support/folders.mjs';
import { Hub, MODEL } from '../support/hub.mjs';
import { FIXTURES, PACKAGE, importPackage } from '../support/paths.mjs';

const holdfast = await importPackage();
const [CASE] = expectedCases('llama');

async function assertContinues(source, { promptIds, tokens, text } = CASE, options = {}) {
  const model = await holdfast.loadLanguageModel(source, { backend: 'auto', cache: false, ...options });
  const { choices } = await model.completions.create({ prompt: promptIds, max_tokens: tokens.length, temperature: 0 });
  model.dispose();
  assert.equal(choices[0].text, text, String(source));
}

test('a folder loads by any form of its path', async (t) => {
  const folder = temporaryFolder(t);
  const [awkward, home, before] = [path.join(folder, 'my model #1 ü%20'), process.env.HOME, process.cwd()];
  fs.cpSync(TINY_FOLDER, awkward, { recursive: true });
  process.chdir(folder);
  process.env.HOME = folder;
  t.after(() => (process.chdir(before), (process.env.HOME = home)));
  const name = path.basename(awkward);
  const url = pathToFileURL(awkward);
  const relative = [name, `./${name}`, `../${path.basename(folder)}/${name}`];
  const forms = [awkward, `${awkward}/`, ` ${awkward}\n`, ...relative, url, url.href];
  for (const source of [...forms, ...(os.homedir() === folder ? [`~/${name}`] : [])]) await assertContinues(source);
});

test('so do a GGUF file, one of its shards, a LoRA, an embedder with subfolders and a tokenizer', async () => {
  const expected = readJson(path.join(FIXTURES, 'gguf/expected.json'));
  await assertContinues(path.join(FIXTURES, 'gguf/qwen2.gguf'), expected['qwen2.gguf'][0]);
  const { architecture } = await holdfast.inspectModel(path.join(FIXTURES, 'gguf/q4_k_m-00002-of-00002.gguf'));
  assert.equal(architecture, 'llama');
  const [base, adapter] = ['llama3', 'llama3-lora'].map((name) => path.join(FIXTURES, 'models', name));
  await assertContinues(base, expectedCases('llama3-lora')[0], { adapter });

  const cases = expectedCases('embeddinggemma');
  const model = await holdfast.loadEmbeddingModel(path.join(FIXTURES, 'models/embeddinggemma'), { backend: 'cpu' });
  assertEmbeds(await model.embeddings.create({ input: cases.map(({ text }) => text), prompt_name: 'query' }), cases);
  model.dispose();
  const tokenizer = await holdfast.loadTokenizer(TINY_FOLDER);
  assert.deepEqual([...tokenizer.encode(CASE.prompt)], CASE.promptIds);
  tokenizer.dispose();
});

test('a model loads from a hub', async (t) => {
  const hub = await Hub.start(t, tinyLlama());
  await assertContinues(MODEL, CASE, { hub: hub.url });
});

test('what is missing is named', async (t) => {
  const folder = temporaryFolder(t);
  const load = (source, backend = 'cpu') => holdfast.loadLanguageModel(source, { backend });
  await assert.rejects(load(path.join(folder, 'gone')), { code: 'invalid-argument', message: /nothing at .*gone/ });
  await assert.rejects(load(folder), { code: 'invalid-model', message: /config\.json/ });
  await assert.rejects(load(TINY_FOLDER, 'webgpu'), { code: 'webgpu-unavailable', message: /backend: 'auto'/ });
  const seeing = await load(path.join(FIXTURES, 'vision/smolvlm'));
  const content = [{ type: 'image_url', image_url: { url: 'data:image/png;base64,AAAA' } }];
  const asking = seeing.chat.completions.create({ messages: [{ role: 'user', content }] });
  await assert.rejects(asking, { code: 'invalid-argument', message: /no image decoder/ });
  seeing.dispose();
});

test('a script has helpers, waits for its reply, and ends without disposing its model', () => {
  const script = `import os from 'node:os';
    import { loadLanguageModel } from '${pathToFileURL(path.join(PACKAGE, 'dist/index.js'))}';
    os.availableParallelism = () => 3;
    let helpers = 0;
    process.on('worker', (worker) => worker.on('error', console.log) && helpers++);
    const model = await loadLanguageModel(process.argv[1], { backend: 'cpu' });
    const { usage } = await model.completions.create({ prompt: [5], max_tokens: 900, ignore_eos: true });
    console.log(helpers, usage.completion_tokens);`;
  assert.equal(output(process.execPath, ['--input-type=module', '--eval', script, TINY_FOLDER]), '2 900');
});
