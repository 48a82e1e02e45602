// npm start: sets up, builds, fetches the model, and serves the demo or answers one prompt.
import fs from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { ensureChromium } from './lib/browser-setup.mjs';
import { USES_GPU, launchChromium } from './lib/chromium.mjs';
import { log, main } from './lib/commands.mjs';
import { ensureModel } from './lib/hub.mjs';
import { build, copyDemoLibrary } from './lib/package.mjs';
import { DEFAULT_MODEL, DIST, ROOT, fromCaller, readJson } from './lib/project.mjs';
import { ISOLATION, sendBlankPage, sendFile, serve } from './lib/server.mjs';
import { ensureNodeModules } from './lib/toolchain.mjs';

const USAGE = `npm start -- [options]

  --prompt TEXT    answer once instead of serving the page
  --backend NAME   for --prompt: cpu in Node, or webgpu or auto in headless Chromium; on Linux cpu, unless GPU=1
  --max-tokens N   the longest answer to --prompt; 128
  --model SOURCE   owner/name on the hub, or a checkpoint's folder; ${DEFAULT_MODEL}
  --port N         8080, or any free port if that is taken
  --dev            build quickly, without optimisation
  --dist FOLDER    use this build instead of building one`;

/** Headless Chromium on Linux has no hardware adapter unless it is told which card to use. */
const DEFAULT_BACKEND = process.platform === 'linux' && !USES_GPU ? 'cpu' : 'auto';

/** Runs in a page, or in Node. */
async function chat({ packageUrl, replyUrl, source, backend, prompt, maxTokens }) {
  const [{ loadLanguageModel }, { streamReply, describeSpeed }] = await Promise.all([
    import(packageUrl),
    import(replyUrl),
  ]);
  try {
    const model = await loadLanguageModel(source, { cache: false, backend });
    const request = { messages: [{ role: 'user', content: prompt }], max_tokens: maxTokens, temperature: 0 };
    const reply = await streamReply(model, request, { onText: globalThis.printText });
    const { info } = (await globalThis.navigator?.gpu?.requestAdapter()) ?? {};
    const onGpu = info && (backend === 'webgpu' || !info.isFallbackAdapter);
    return { speed: `${describeSpeed(reply)}, on ${onGpu ? `${info.vendor} ${info.architecture}` : 'the CPU'}` };
  } catch (error) {
    return { failure: `${error.code ?? error.name}: ${error.message}` };
  }
}

const printText = (text) => process.stdout.write(text);

function answerInNode(mounts, job) {
  const urlOf = (folder, name) => pathToFileURL(path.join(folder, name)).href;
  Object.assign(globalThis, { printText });
  return chat({ packageUrl: urlOf(mounts.holdfast, 'index.js'), replyUrl: urlOf(mounts[''], 'reply.js'), ...job });
}

async function answerInChromium(mounts, job) {
  const server = await serve({ ...mounts, blank: sendBlankPage }, { headers: ISOLATION });
  let browser;
  try {
    browser = await launchChromium();
    const page = await browser.context.newPage();
    await page.exposeFunction('printText', printText);
    await page.goto(`${server.url}/blank`);
    const modules = { packageUrl: '/holdfast/index.js', replyUrl: '/reply.js' };
    return await page.evaluate(chat, { ...modules, ...job });
  } finally {
    await browser?.close();
    server.close();
  }
}

async function serveDemo(mounts, model, port) {
  const settings = readJson(path.join(ROOT, 'www/settings.json'));
  settings.chatModels.unshift(model);
  copyDemoLibrary();
  const embedder = path.basename(settings.embedder);
  const all = {
    ...mounts,
    'settings.json': (_request, response) => response.end(JSON.stringify({ ...settings, embedder: `/${embedder}/` })),
    // It is fetched when a question is first asked about a long file.
    [embedder]: (request, response, file) =>
      sendFile(request, response, path.join(ensureModel(settings.embedder), file)),
  };
  const server = await serve(all, { port: Number(port ?? 8080), headers: ISOLATION }).catch((error) => {
    if (port !== undefined || error.code !== 'EADDRINUSE') throw error;
    return serve(all, { headers: ISOLATION });
  });
  console.log(`Open ${server.url}/ in a browser. Ctrl+C stops the server.`);
}

await main(async () => {
  const { values: flags } = parseArgs({
    options: {
      prompt: { type: 'string' },
      backend: { type: 'string', default: DEFAULT_BACKEND },
      'max-tokens': { type: 'string', default: '128' },
      model: { type: 'string', default: DEFAULT_MODEL },
      port: { type: 'string' },
      dev: { type: 'boolean' },
      dist: { type: 'string' },
      help: { type: 'boolean' },
    },
  });
  if (flags.help) return console.log(USAGE);
  if (flags.prompt !== undefined && flags.backend !== 'cpu') ensureChromium();
  if (!flags.dist) ensureNodeModules();
  const folder = fs.existsSync(fromCaller(flags.model)) ? fromCaller(flags.model) : ensureModel(flags.model);
  if (!flags.dist) build({ dev: flags.dev });

  // The model's name is in its URL, so that the browser's cache tells models apart.
  const name = `model-${path.basename(folder)}`;
  const source = `/${encodeURIComponent(name)}/`;
  const mounts = { '': path.join(ROOT, 'www'), holdfast: flags.dist ? fromCaller(flags.dist) : DIST, [name]: folder };
  if (flags.prompt === undefined) return serveDemo(mounts, { name: path.basename(folder), source }, flags.port);
  log(`loading ${folder}`);
  const job = { backend: flags.backend, prompt: flags.prompt, maxTokens: Number(flags['max-tokens']) };
  const { speed, failure } = await (flags.backend === 'cpu'
    ? answerInNode(mounts, { ...job, source: folder })
    : answerInChromium(mounts, { ...job, source }));
  if (failure) throw new Error(failure);
  return console.log(`\n\n${speed}`);
});
