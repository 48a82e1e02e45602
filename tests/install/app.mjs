// An app in an empty folder that depends on the package.
import assert from 'node:assert/strict';
import { npm } from '../../scripts/lib/commands.mjs';
import { TINY_LLAMA, expectedCases } from '../support/browser.mjs';
import { temporaryFolder } from '../support/folders.mjs';

/** Valid as JavaScript and as strict TypeScript. */
const SOURCE = `
import { loadLanguageModel } from 'holdfast';

async function chat(source = '', system = '', question = '', maxTokens = 1, worker = false, onCpu = false) {
  const model = await loadLanguageModel(source, { worker, backend: onCpu ? 'cpu' : 'webgpu' });
  const stream = await model.chat.completions.create({
    messages: [{ role: 'system', content: system }, { role: 'user', content: question }],
    max_tokens: maxTokens,
    temperature: 0,
    stream: true,
  });
  let text = '';
  for await (const chunk of stream) text += chunk.choices[0]?.delta.content ?? '';
  // This needs the second wasm module.
  const { choices } = await model.chat.completions.create({
    messages: [{ role: 'user', content: question }],
    temperature: 0,
    response_format: { type: 'json_schema', json_schema: { name: 'answer', schema: { const: true } } },
  });
  model.dispose();
  return [text, JSON.parse(choices[0]?.message.content ?? '')];
}
Object.assign(globalThis, { chat });`;

/** A page that runs `script`. Bundlers leave the import map unused. */
export function pageWith(script, entry = './node_modules/holdfast/dist/index.js') {
  return `<!doctype html><link rel="icon" href="data:,">
<script type="importmap">{ "imports": { "holdfast": "${entry}" } }</script>
${script}`;
}

export const MODULE_SCRIPT = '<script type="module" src="./app.js"></script>';

/** Makes the app and runs `npm install SPECIFIER` in it. */
export function installApp(t, specifier, env = {}) {
  const manifest = JSON.stringify({ name: 'app', private: true, type: 'module' });
  const files = { 'package.json': manifest, 'app.js': SOURCE, 'app.ts': SOURCE, 'index.html': pageWith(MODULE_SCRIPT) };
  const cwd = temporaryFolder(t, files);
  npm(['install', '--no-audit', '--no-fund', '--prefix', cwd, specifier], { cwd, env });
  return cwd;
}

/**
 * Checks that the app at `address` answers as transformers does, in its page and in a worker, on each back end.
 * Returns the URLs that it asked for.
 */
export async function assertChats(page, address, source = `${TINY_LLAMA}/`) {
  const { messages, tokens, text } = expectedCases('llama').find((entry) => entry.name === 'chat');
  const requested = [];
  page.on('request', (request) => requested.push(request.url()));
  await page.goto(address);
  await page.waitForFunction(() => globalThis.chat);
  for (const [worker, onCpu] of [[false, false], [true, false], [false, true], [true, true]]) {
    const request = [source, ...messages.map((message) => message.content), tokens.length, worker, onCpu];
    const found = await page.evaluate((request) => globalThis.chat(...request), request);
    assert.deepEqual({ worker, onCpu, found }, { worker, onCpu, found: [text, true] });
  }
  return requested;
}

/** Serves `folder` under a sub-path, in place of the package, and returns its address. */
export function publish({ url, mounts }, folder) {
  mounts.app = folder;
  delete mounts.holdfast;
  return `${url}/app/`;
}
