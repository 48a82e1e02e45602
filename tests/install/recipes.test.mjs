// The apps of docs/recipes.md, built as their users would build them, on real SmolLM2.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import * as vite from 'vite';
import { chromiumFlags, launchChromium } from '../../scripts/lib/chromium.mjs';
import { run } from '../../scripts/lib/commands.mjs';
import { MODELS } from '../../scripts/lib/project.mjs';
import { PACKAGE, browserTest, serve } from '../support/browser.mjs';
import { temporaryFolder } from '../support/folders.mjs';
import { assertAnswers, recipeFile } from '../support/recipes.mjs';

/** An app with the package installed. It lies in this folder, where its bundler finds React. */
function makeApp(t, files) {
  const root = fs.mkdtempSync(path.join(import.meta.dirname, '.app-'));
  t.after(() => fs.rmSync(root, { recursive: true }));
  for (const name of ['package.json', 'dist']) {
    fs.cpSync(path.join(PACKAGE, name), path.join(root, 'node_modules/holdfast', name), { recursive: true });
  }
  for (const [name, text] of Object.entries({ 'package.json': '{ "private": true }', ...files })) {
    fs.mkdirSync(path.dirname(path.join(root, name)), { recursive: true });
    fs.writeFileSync(path.join(root, name), text);
  }
  return root;
}

browserTest('React, in Strict Mode, keeps one model and frees it at the end', async (page, { url, mounts, t }) => {
  const root = makeApp(t, {
    'Chat.jsx': recipeFile('Chat.jsx'),
    'index.html': '<link rel="icon" href="data:,"><div id="app"></div><script type="module" src="/main.jsx"></script>',
    'main.jsx': `import { StrictMode } from 'react';
      import { createRoot } from 'react-dom/client';
      import Chat from './Chat.jsx';
      globalThis.root = createRoot(document.getElementById('app'));
      globalThis.root.render(<StrictMode><Chat /></StrictMode>);`,
  });
  // Only React's development build runs effects twice.
  await vite.build({ root, logLevel: 'error', define: { 'process.env.NODE_ENV': '"development"' } });
  mounts[''] = path.join(root, 'dist');
  await page.goto(url);
  await assertAnswers(page);
  const workers = page.workers().filter((worker) => !worker.url().startsWith('blob:'));
  assert.equal(workers.length, 1);
  await Promise.all([workers[0].waitForEvent('close'), page.evaluate(() => globalThis.root.unmount())]);
});

browserTest('Next.js renders the page on the server, and chats in the browser', async (page, { url, mounts, t }) => {
  // Files are simpler to serve, and the root is where Next.js itself is installed.
  const config = { output: 'export', turbopack: { root: import.meta.dirname } };
  const root = makeApp(t, {
    'app/Chat.jsx': recipeFile('Chat.jsx'),
    'app/page.jsx': recipeFile('page.jsx'),
    'app/layout.jsx': 'export default function Layout({ children }) { return <html><body>{children}</body></html>; }',
    'next.config.mjs': `export default ${JSON.stringify(config)};`,
  });
  const next = path.join(import.meta.dirname, 'node_modules/next/dist/bin/next');
  run(process.execPath, [next, 'build'], { cwd: root, env: { NEXT_TELEMETRY_DISABLED: '1' } });
  mounts[''] = path.join(root, 'out');
  await page.goto(url);
  await assertAnswers(page);
});

test("an extension's panel chats with a model from another host", { timeout: 300_000 }, async (t) => {
  const host = await serve({ models: MODELS }, { headers: { 'access-control-allow-origin': '*' } });
  t.after(() => host.close());
  const files = Object.fromEntries(['panel.html', 'panel.js'].map((name) => [name, recipeFile(name, host.url)]));
  // The service worker only tells the test the extension's address.
  const manifest = { ...JSON.parse(recipeFile('manifest.json')), background: { service_worker: 'empty.js' } };
  const folder = temporaryFolder(t, { ...files, 'manifest.json': JSON.stringify(manifest), 'empty.js': '' });
  fs.cpSync(path.join(PACKAGE, 'dist'), path.join(folder, 'holdfast'), { recursive: true });
  const flags = [`--disable-extensions-except=${folder}`, `--load-extension=${folder}`];
  const { context, close } = await launchChromium([...chromiumFlags(), ...flags]);
  t.after(close);
  const worker = context.serviceWorkers()[0] ?? (await context.waitForEvent('serviceworker'));
  const page = await context.newPage();
  page.setDefaultTimeout(120_000);
  await page.goto(worker.url().replace('empty.js', 'panel.html'));
  await assertAnswers(page);
});
