// The result of `npm pack`, installed in an empty folder and used with no bundler configuration.
// `npm test -- install` packs it, installs the bundlers and runs this.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import * as esbuild from 'esbuild-wasm';
import webpack from 'webpack';
import { output, run } from '../../scripts/lib/commands.mjs';
import { ROOT } from '../../scripts/lib/project.mjs';
import { FIXTURES, browserTest, serve } from '../support/browser.mjs';
import { temporaryFolder } from '../support/folders.mjs';
import { MODULE_SCRIPT, assertChats, installApp, pageWith, publish } from './app.mjs';

const tarball = process.env.HOLDFAST_TARBALL;
assert.ok(tarball, 'expected HOLDFAST_TARBALL to name the packed package');

/** The embedded copies are a third larger than the files, and the worker's needs `blob:` in a page's policy. */
function assertUsesFiles(requested) {
  assert.deepEqual(requested.filter((url) => url.includes('/embedded-')), []);
  // Each of the app's two models indexes its vocabulary in a worker from a blob. A third would be the embedded one.
  assert.equal(requested.filter((url) => url.startsWith('blob:')).length, 4);
}

/** An app for Vite, which has the model among its public files and answers for a missing file with its page. */
function installViteApp(t) {
  const root = installApp(t, tarball);
  fs.writeFileSync(path.join(root, 'index.html'), `<!doctype html><link rel="icon" href="data:,">${MODULE_SCRIPT}`);
  fs.cpSync(path.join(FIXTURES, 'models/llama'), path.join(root, 'public/llama'), { recursive: true });
  return root;
}

browserTest('it chats from a plain module script', async (page, context) => {
  assertUsesFiles(await assertChats(page, publish(context, installApp(context.t, tarball))));
});

browserTest('it chats when the package is on another origin, as on a CDN', async (page, context) => {
  const app = installApp(context.t, tarball);
  const cdn = await serve({ '': path.join(app, 'node_modules') }, { headers: { 'access-control-allow-origin': '*' } });
  context.t.after(() => cdn.close());
  fs.writeFileSync(path.join(app, 'index.html'), pageWith(MODULE_SCRIPT, `${cdn.url}/holdfast/dist/index.js`));
  await assertChats(page, publish(context, app));
});

for (const name of ['vite', 'vite6']) {
  const vite = await import(name);

  browserTest(`it chats from the dev server of Vite ${vite.version}`, async (page, { t }) => {
    const server = await vite.createServer({ root: installViteApp(t), logLevel: 'error' });
    try {
      await server.listen(0);
      await assertChats(page, server.resolvedUrls.local[0], './llama/');
    } finally {
      await server.close();
    }
  });

  browserTest(`it chats from a build of Vite ${vite.version} under a sub-path`, async (page, context) => {
    const root = installViteApp(context.t);
    const warnings = [];
    const warn = (message) => warnings.push(message);
    const customLogger = { ...vite.createLogger('error'), warn, warnOnce: warn };
    await vite.build({ root, base: '/app/', logLevel: 'warn', customLogger });
    assert.deepEqual(warnings, []);
    assertUsesFiles(await assertChats(page, publish(context, path.join(root, 'dist')), './llama/'));
  });
}

browserTest(`it chats from a build of webpack ${webpack.version}`, async (page, context) => {
  const app = installApp(context.t, tarball);
  const dist = temporaryFolder(context.t, { 'index.html': pageWith('<script src="main.js"></script>') });
  const options = { context: app, entry: './app.js', mode: 'production', output: { path: dist } };
  const { errors, warnings } = (await promisify(webpack)(options)).toJson('errors-warnings');
  // webpack remarks on the size of any asset over 244 KiB.
  assert.deepEqual([...errors, ...warnings.filter(({ message }) => !/size limit/.test(message))], []);
  assertUsesFiles(await assertChats(page, publish(context, dist)));
});

browserTest('it chats from a bundle of esbuild, which copies no assets', async (page, context) => {
  const app = installApp(context.t, tarball);
  const outdir = temporaryFolder(context.t, { 'index.html': pageWith(MODULE_SCRIPT) });
  context.t.after(() => esbuild.stop());
  const entryPoints = [path.join(app, 'app.js')];
  const { warnings } = await esbuild.build({ entryPoints, outdir, bundle: true, format: 'esm', minify: true });
  assert.deepEqual(warnings, []);
  await assertChats(page, publish(context, outdir));
});

test('it brings no other package, type-checks in a strict app, and runs in plain Node', (t) => {
  const cwd = installApp(t, tarball);
  const installed = fs.readdirSync(path.join(cwd, 'node_modules')).filter((name) => !name.startsWith('.'));
  assert.deepEqual(installed, ['holdfast']);

  // The package's own declarations are checked too: there is no --skipLibCheck.
  const strict = ['--strict', '--exactOptionalPropertyTypes', '--noUncheckedIndexedAccess', '--noEmit'];
  for (const module of ['nodenext', 'preserve']) {
    const options = [...strict, '--module', module, '--target', 'es2022', '--skipDefaultLibCheck'];
    run(process.execPath, [path.join(ROOT, 'node_modules/typescript/bin/tsc'), ...options, 'app.ts'], { cwd });
  }

  const script = `import { createRuntime, loadLanguageModel } from 'holdfast';
    const runtime = await createRuntime({ device: null });
    console.log(runtime.withNewScope(() => runtime.makeShapeTuple([2, -3]).toArray().join()));
    console.log(await loadLanguageModel('owner/name', { worker: true }).catch((error) => error.code));`;
  assert.equal(output(process.execPath, ['--input-type=module', '--eval', script], { cwd }), '2,-3\ninvalid-argument');
});
