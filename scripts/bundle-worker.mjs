// A step of the build: writes the worker as one script that imports nothing, and a copy of it as a module's text.
import fs from 'node:fs';
import path from 'node:path';
import * as esbuild from 'esbuild-wasm';
import { DIST } from './lib/project.mjs';

/** @type {esbuild.Plugin} */
const workerSources = {
  name: 'worker-sources',
  setup(build) {
    build.onResolve({ filter: /^\.\/wasm-sources\.js$/ }, () => ({ path: path.join(DIST, 'worker/wasm-sources.js') }));
  },
};

const { outputFiles } = await esbuild.build({
  entryPoints: [path.join(DIST, 'worker/main.js')],
  plugins: [workerSources],
  bundle: true,
  format: 'esm',
  target: 'es2022',
  minify: true,
  write: false,
});
await esbuild.stop();

const [{ text }] = outputFiles;
const found = /\bimport\s*[(.]/.exec(text);
if (found) throw new Error(`expected a worker that names no other file, found ${text.slice(found.index).slice(0, 60)}`);
fs.writeFileSync(path.join(DIST, 'generated/worker.js'), text);
fs.writeFileSync(path.join(DIST, 'generated/embedded-worker.js'), `export default ${JSON.stringify(text)};\n`);
