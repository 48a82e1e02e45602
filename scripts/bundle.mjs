// A step of the build: replaces the modules that tsc wrote by a few scripts, so that a page without a bundler does not
// fetch sixty of them, level by level.
import fs from 'node:fs';
import path from 'node:path';
import * as esbuild from 'esbuild-wasm';
import { DIST } from './lib/project.mjs';

/** @type {esbuild.BuildOptions} */
const COMMON = { bundle: true, format: 'esm', target: 'es2022', write: false };
/** Beside the package's own entry, the tests and the benchmark import these two. */
const ENTRIES = ['index.js', 'wasm.js', 'cpu/device.js'];
/** The embedded copies, which are imported on demand. */
const EMBEDDED = /embedded-\w+\.js$/;

/** One script that imports nothing, and a copy of it as a module's text. */
async function bundleWorker() {
  /** @type {esbuild.Plugin} */
  const workerSources = {
    name: 'worker-sources',
    setup(build) {
      const own = path.join(DIST, 'worker/wasm-sources.js');
      build.onResolve({ filter: /^\.\/wasm-sources\.js$/ }, () => ({ path: own }));
    },
  };
  const entryPoints = [path.join(DIST, 'worker/main.js')];
  const { outputFiles } = await esbuild.build({ ...COMMON, entryPoints, plugins: [workerSources], minify: true });
  const [{ text }] = outputFiles;
  const found = /\bimport\s*[(.].{0,50}/.exec(text);
  if (found) throw new Error(`expected a worker that names no other file, found ${found[0]}`);
  return [
    { path: path.join(DIST, 'generated/worker.js'), text },
    { path: path.join(DIST, 'generated/embedded-worker.js'), text: `export default ${JSON.stringify(text)};\n` },
  ];
}

/**
 * Names and lines stay, so that stack traces are readable and an app's bundler finds the addresses of the assets.
 * Comments go, as they are a sixth of the gzipped size and the declarations have them. esbuild drops them only with
 * the white space, so a second pass lays the code out again.
 */
async function bundlePage() {
  /** @type {esbuild.Plugin} */
  const keepEmbedded = {
    name: 'keep-embedded',
    setup(build) {
      build.onResolve({ filter: EMBEDDED }, ({ resolveDir, path: name }) => {
        const fromRoot = path.relative(DIST, path.join(resolveDir, name)).replaceAll(path.sep, '/');
        return { path: `./${fromRoot}`, external: true };
      });
    },
  };
  const { outputFiles } = await esbuild.build({
    ...COMMON,
    entryPoints: ENTRIES.map((name) => path.join(DIST, name)),
    plugins: [keepEmbedded],
    outdir: DIST,
    allowOverwrite: true,
    splitting: true,
    minifyWhitespace: true,
  });
  const layOut = async (text) => (await esbuild.transform(text, { target: COMMON.target })).code;
  return Promise.all(outputFiles.map(async ({ path, text }) => ({ path, text: await layOut(text) })));
}

const scripts = [...(await bundleWorker()), ...(await bundlePage())];
await esbuild.stop();
for (const name of fs.readdirSync(DIST, { recursive: true, encoding: 'utf8' })) {
  if (name.endsWith('.js') && !EMBEDDED.test(name)) fs.rmSync(path.join(DIST, name));
}
for (const script of scripts) fs.writeFileSync(script.path, script.text);
