// The current clients of OpenAI's interface in a page, unchanged, with `model.fetch` in the place of the network.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import * as esbuild from 'esbuild-wasm';
import { ROOT, TARGET } from '../../scripts/lib/project.mjs';

const EXPORTS = `export { default as OpenAI } from 'openai';
  export { createOpenAI } from '@ai-sdk/openai';
  export { createOpenAICompatible } from '@ai-sdk/openai-compatible';
  export { Output, embedMany, generateText, jsonSchema, stepCountIs, streamText, tool } from 'ai';
  export { ChatOpenAI, OpenAIEmbeddings } from '@langchain/openai';`;

/** Bundling takes longer than the tests, so the result is kept until the packages change. */
async function bundle() {
  const hash = createHash('sha256')
    .update(EXPORTS)
    .update(fs.readFileSync(path.join(ROOT, 'package-lock.json')));
  const file = path.join(TARGET, `clients-${hash.digest('hex').slice(0, 16)}.js`);
  if (!fs.existsSync(file)) {
    const [stdin, outfile] = [{ contents: EXPORTS, resolveDir: ROOT }, `${file}.${process.pid}`];
    await esbuild.build({ stdin, outfile, bundle: true, format: 'esm' });
    await esbuild.stop();
    fs.renameSync(outfile, file);
  }
  return fs.readFileSync(file);
}

/** Gives the page the packages as `clients`, and `openai(model)`, `provider(model)` and `langChain(model, fields)`. */
export async function addClients(page, mounts) {
  const script = await bundle();
  const headers = { 'content-type': 'text/javascript' };
  mounts['clients.js'] = (_request, response) => response.writeHead(200, headers).end(script);
  await page.evaluate(async (address) => {
    const [clients, baseURL, apiKey] = [await import(address), 'http://holdfast.invalid/v1', 'none'];
    const features = { includeUsage: true, supportsStructuredOutputs: true };
    Object.assign(globalThis, {
      clients,
      openai: ({ fetch }) => new clients.OpenAI({ baseURL, fetch, apiKey, dangerouslyAllowBrowser: true }),
      provider: ({ fetch }) => clients.createOpenAICompatible({ name: 'holdfast', baseURL, fetch, ...features }),
      langChain: ({ fetch }, fields) =>
        new clients.ChatOpenAI({ model: 'local', apiKey, configuration: { baseURL, fetch }, ...fields }),
    });
  }, '/clients.js');
}
