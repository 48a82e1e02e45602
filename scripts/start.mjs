// npm start: sets up, builds, fetches the model, and serves the demo or answers one prompt.
import fs from 'node:fs';
import path from 'node:path';
import { parseArgs } from 'node:util';
import { ensureChromium } from './lib/browser-setup.mjs';
import { launchChromium } from './lib/chromium.mjs';
import { log, main } from './lib/commands.mjs';
import { ensureModel } from './lib/hub.mjs';
import { build } from './lib/package.mjs';
import { DEFAULT_MODEL, DIST, ROOT, fromCaller, readJson } from './lib/project.mjs';
import { sendBlankPage, serve } from './lib/server.mjs';
import { ensureNodeModules } from './lib/toolchain.mjs';

const USAGE = `npm start -- [options]

  --prompt TEXT    answer in headless Chromium instead of serving the page
  --max-tokens N   the longest answer to --prompt; 128
  --model SOURCE   owner/name on the hub, or a checkpoint's folder; ${DEFAULT_MODEL}
  --port N         8080, or any free port if that is taken
  --dev            build quickly, without optimisation
  --dist FOLDER    use this build instead of building one`;

/** Runs in the page. */
async function chat({ packageUrl, replyUrl, source, prompt, maxTokens }) {
  const [{ loadLanguageModel }, { streamReply, describeSpeed }] = await Promise.all([
    import(packageUrl),
    import(replyUrl),
  ]);
  try {
    const model = await loadLanguageModel(new URL(source, location.href), { cache: false });
    const request = { messages: [{ role: 'user', content: prompt }], max_tokens: maxTokens, temperature: 0 };
    const reply = await streamReply(model, request, { onText: globalThis.printText });
    const { info } = await navigator.gpu.requestAdapter();
    return { speed: `${describeSpeed(reply)}, on ${info.vendor} ${info.architecture}` };
  } catch (error) {
    return { failure: `${error.code ?? error.name}: ${error.message}` };
  }
}

async function answer(mounts, job) {
  const server = await serve({ ...mounts, blank: sendBlankPage });
  let browser;
  try {
    browser = await launchChromium();
    const page = await browser.context.newPage();
    await page.exposeFunction('printText', (text) => process.stdout.write(text));
    await page.goto(`${server.url}/blank`);
    const modules = { packageUrl: '/holdfast/index.js', replyUrl: '/reply.js' };
    const { speed, failure } = await page.evaluate(chat, { ...modules, ...job });
    if (failure) throw new Error(failure);
    console.log(`\n\n${speed}`);
  } finally {
    await browser?.close();
    server.close();
  }
}

async function serveDemo(mounts, model, port) {
  const settings = readJson(path.join(ROOT, 'www/settings.json'));
  settings.chatModels.unshift(model);
  const all = { ...mounts, 'settings.json': (_request, response) => response.end(JSON.stringify(settings)) };
  const server = await serve(all, { port: Number(port ?? 8080) }).catch((error) => {
    if (port !== undefined || error.code !== 'EADDRINUSE') throw error;
    return serve(all);
  });
  console.log(`Open ${server.url}/ in a browser with WebGPU. Ctrl+C stops the server.`);
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      prompt: { type: 'string' },
      'max-tokens': { type: 'string', default: '128' },
      model: { type: 'string', default: DEFAULT_MODEL },
      port: { type: 'string' },
      dev: { type: 'boolean' },
      dist: { type: 'string' },
      help: { type: 'boolean' },
    },
  });
  if (flags.help) return console.log(USAGE);
  if (flags.prompt !== undefined) ensureChromium();
  if (!flags.dist) ensureNodeModules();
  const folder = fs.existsSync(fromCaller(flags.model)) ? fromCaller(flags.model) : ensureModel(flags.model);
  if (!flags.dist) build({ dev: flags.dev });

  // The model's name is in its URL, so that the browser's cache tells models apart.
  const name = `model-${path.basename(folder)}`;
  const source = `/${encodeURIComponent(name)}/`;
  const mounts = { '': path.join(ROOT, 'www'), holdfast: flags.dist ? fromCaller(flags.dist) : DIST, [name]: folder };
  if (flags.prompt === undefined) return serveDemo(mounts, { name: path.basename(folder), source }, flags.port);
  log(`loading ${folder}`);
  return answer(mounts, { source, prompt: flags.prompt, maxTokens: Number(flags['max-tokens']) });
});
