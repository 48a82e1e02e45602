// Runs a measurement in Chromium.
import fs from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import { launchChromium } from '../scripts/lib/chromium.mjs';
import { ISOLATION, sendBlankPage, serve } from '../scripts/lib/server.mjs';
import { ensureNodeModules } from '../scripts/lib/toolchain.mjs';

/** The node_modules folder that holds the peers, installing them in bench/ if there is none. */
export function peersFolder() {
  const folders = createRequire(import.meta.url).resolve.paths('@wllama/wllama') ?? [];
  const found = folders.find((folder) => fs.existsSync(path.join(folder, '@wllama/wllama')));
  if (!found) ensureNodeModules(import.meta.dirname);
  return found ?? path.join(import.meta.dirname, 'node_modules');
}

/** Calls `measure(job)` of a module of bench/page in a fresh browser, so that no run warms another's caches. */
export async function measureInPage(module, job, mounts = {}) {
  const server = await serve({ '': sendBlankPage, bench: import.meta.dirname, ...mounts }, { headers: ISOLATION });
  let browser;
  try {
    browser = await launchChromium();
    const page = await browser.context.newPage();
    if (process.env.VERBOSE) page.on('console', (message) => console.error(message.text()));
    await page.goto(server.url);
    return await page.evaluate(async ([url, job]) => (await import(url)).measure(job), [`/bench/page/${module}`, job]);
  } finally {
    await browser?.close();
    server.close();
  }
}
