// GGUF models against transformers. For quantised files it runs the weights that the gguf package decodes.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { readJson } from '../../scripts/lib/project.mjs';
import { assertAgrees, runtimeOn } from '../support/agreement.mjs';
import { FIXTURES, browserTest } from '../support/browser.mjs';
import { temporaryFolder } from '../support/folders.mjs';

const FOLDER = path.join(FIXTURES, 'gguf');
const EXPECTED = readJson(path.join(FOLDER, 'expected.json'));
const PARTS = ['q4_k_m-00001-of-00002.gguf', 'q4_k_m-00002-of-00002.gguf'];
const url = (name) => `/fixtures/gguf/${name}`;
const read = (name) => fs.readFileSync(path.join(FOLDER, name));

/** A file with some text of its header replaced by as much other text. */
function edited(name, from, to) {
  const bytes = read(name);
  assert.ok(bytes.includes(from) && from.length === to.length);
  bytes.write(to, bytes.indexOf(from), 'latin1');
  return bytes;
}

/** A handler that serves `files` by name, whole and in writes of `step` bytes. */
function trickle(files, step = Infinity) {
  return async (_request, response, name) => {
    if (!files[name]) return response.writeHead(404).end();
    response.writeHead(200, { 'content-length': files[name].length });
    for (let start = 0; start < files[name].length && !response.destroyed; start += step) {
      response.write(files[name].subarray(start, start + step));
      await new Promise((resolve) => setTimeout(resolve, 1));
    }
    response.end();
  };
}

browserTest('each architecture agrees with transformers', async (page, { t }) => {
  const options = { runtime: await runtimeOn(page) };
  for (const name of ['llama', 'qwen2', 'qwen3', 'phi3', 'gemma3', 'smollm3', 'gpt2'].map((name) => `${name}.gguf`)) {
    const cases = EXPECTED[name].map((expected) => ({ ...expected, name: `${name}, ${expected.name}` }));
    t.diagnostic(`${name}: largest difference ${await assertAgrees(page, url(name), cases, { options })}`);
  }
});

browserTest('every quantised type agrees', async (page, { t }) => {
  const options = { runtime: await runtimeOn(page) };
  for (const name of ['mixed.gguf', 'rare.gguf']) {
    t.diagnostic(`${name}: largest difference ${await assertAgrees(page, url(name), EXPECTED[name], { options })}`);
  }
});

browserTest('a Q4_K_M model in two files agrees, however its bytes are cut', async (page, { mounts }) => {
  mounts.slow = trickle(Object.fromEntries(PARTS.map((name) => [name, read(name)])), 1001);
  // The table takes 82,468 bytes, and so is split.
  const settings = { bindingBytes: 70_000, options: { contextLength: 64 } };
  await assertAgrees(page, `/slow/${PARTS[1]}`, EXPECTED[PARTS[0]], settings);
});

browserTest('a header that takes several reads loads, and again from the cache', async (page, { mounts, t }) => {
  // One more key, of a multiple of 32 bytes, so that the tensors stay aligned.
  const [file, key] = [read('qwen2.gguf'), Buffer.alloc(700_000, 'k')];
  key.writeBigUInt64LE(1n, 0);
  key.writeUInt32LE(8, 9);
  key.writeBigUInt64LE(BigInt(key.length - 21), 13);
  file.writeBigUInt64LE(file.readBigUInt64LE(16) + 1n, 16);
  const folder = temporaryFolder(t);
  fs.writeFileSync(path.join(folder, 'model.gguf'), Buffer.concat([file.subarray(0, 24), key, file.subarray(24)]));
  mounts.long = folder;
  const options = { backend: 'auto' };
  await assertAgrees(page, '/long/model.gguf', EXPECTED['qwen2.gguf'], { options });
  assert.ok((await page.evaluate(() => holdfast.inspectModel('/long/model.gguf'))).cached);
  await assertAgrees(page, '/long/model.gguf', EXPECTED['qwen2.gguf'], { options });
});

browserTest('packed weights take at most 5% more on the GPU than in the file', async (page) => {
  for (const name of ['mixed.gguf', 'rare.gguf', PARTS[0]]) {
    const inspect = (source) => holdfast.inspectModel(source);
    const { architecture, gpuBytes, downloadBytes } = await page.evaluate(inspect, url(name));
    assert.equal(architecture, 'llama');
    assert.ok(downloadBytes <= gpuBytes && gpuBytes <= 1.05 * downloadBytes, `${gpuBytes} bytes for ${downloadBytes}`);
  }
});

browserTest('a picked file loads', async (page) => {
  const [{ prompt, text, tokens }] = EXPECTED['qwen2.gguf'];
  const complete = async ([source, request]) => {
    const file = new File([await (await fetch(source)).blob()], 'model.gguf');
    const model = await holdfast.loadLanguageModel(file, { backend: 'auto' });
    return (await model.completions.create(request)).choices[0].text;
  };
  const request = { prompt, temperature: 0, max_tokens: tokens.length };
  assert.equal(await page.evaluate(complete, [url('qwen2.gguf'), request]), text);
});

browserTest('what cannot be run is refused by name', async (page, { mounts }) => {
  // A tensor's name is followed by its rank, two extents and its type.
  const retyped = (name, code) => {
    const bytes = read('mixed.gguf');
    bytes.writeUInt32LE(code, bytes.indexOf(name) + name.length + 20);
    return bytes;
  };
  const [unsupported, invalid] = ['unsupported-model', 'invalid-model'];
  const cases = {
    'a.gguf': [edited('llama.gguf', 'llama', 'mamba'), unsupported, /general\.architecture .* found "mamba"/],
    'b.gguf': [edited('llama.gguf', 'gpt-2', 'bloom'), unsupported, /tokenizer\.ggml\.pre .* found "bloom"/],
    'c.gguf': [edited('llama.gguf', 'attn_q.bias', 'attn_x.bias'), unsupported, /found blk\.0\.attn_x\.bias/],
    'd.gguf': [edited('llama.gguf', 'attention.key_length', 'rope.dimension_count'), invalid, /listed twice/],
    'e.gguf': [edited('qwen3.gguf', 'yarn', 'ntk!'), unsupported, /qwen3\.rope\.scaling\.type .* found "ntk!"/],
    'f.gguf': [edited('gemma3.gguf', 'attention.sliding_window', 'attention.max_alibi_bias'), unsupported, /alibi/],
    'g.gguf': [retyped('ffn_up.weight', 16), unsupported, /blk\.0\.ffn_up\.weight: .* found IQ2_XXS/],
    'i.gguf': [read('llama.gguf').subarray(0, -100), invalid, /i\.gguf is cut off/],
    'j.gguf': [read(PARTS[0]), invalid, /expected part 1 of 1, as its name says, found part 1 of 2/],
    [PARTS[0]]: [read(PARTS[0]), invalid, /q4_k_m-00002-of-00002\.gguf/],
  };
  mounts.bad = trickle(Object.fromEntries(Object.entries(cases).map(([name, [bytes]]) => [name, bytes])));
  for (const [name, [, code, message]] of Object.entries(cases)) {
    const error = await page.evaluate((source) => failure(() => holdfast.loadLanguageModel(source)), `/bad/${name}`);
    assert.match(error.message, message);
    assert.equal(error.code, code, error.message);
  }
});

/** llama.gguf with one byte changed, `offset` bytes after a key of its metadata. */
function withByte(key, offset, from, to, bytes = read('llama.gguf')) {
  const at = bytes.indexOf(key) + key.length + offset;
  assert.equal(bytes[at], from);
  bytes[at] = to;
  return bytes;
}

browserTest('start and end tokens are found as llama.cpp finds them', async (page, { mounts, t }) => {
  // A value follows its type, and the first of a list also its items' type and their count.
  // The file's own start token is the first that its template writes, so it gets another.
  const unwritten = withByte('tokenizer.ggml.bos_token_id', 4, 1, 2);
  mounts.edited = trickle({
    'start.gguf': withByte('tokenizer.ggml.add_bos_token', 4, 0, 1, unwritten),
    'end.gguf': withByte('tokenizer.ggml.token_type', 16, 3, 1),
  });
  // With empty kernels every draw is token 0, which is <|endoftext|>.
  await page.evaluate(async () => (await import('/support/adapter.js')).compileNothing());
  const chat = (source) =>
    page.evaluate(async (source) => {
      const model = await holdfast.loadLanguageModel(source, { cache: false });
      return model.chat.completions.create({ messages: [{ role: 'user', content: 'Go' }], max_tokens: 3 });
    }, source);

  await t.test('add_bos_token adds the start token that the template does not write', async () => {
    const [plain, started] = [await chat(url('llama.gguf')), await chat('/edited/start.gguf')];
    assert.equal(started.usage.prompt_tokens, plain.usage.prompt_tokens + 1);
  });

  await t.test('an end token that is typed as a normal one ends a reply', async () => {
    const { choices, usage } = await chat('/edited/end.gguf');
    assert.deepEqual([choices[0].finish_reason, usage.completion_tokens], ['stop', 1]);
  });
});
