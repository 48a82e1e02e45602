// Builds dist/: cargo, wasm-bindgen, tsc.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { gzipSync } from 'node:zlib';
import { log, run, runNode } from './commands.mjs';
import { CACHE, DIST, GRAMMAR, PKG, ROOT, TARGET } from './project.mjs';
import { WASM_TARGET, ensureNodeModules, ensureRust, ensureWasmBindgen } from './toolchain.mjs';

const BUILD_SCRIPTS = ['scripts/lib/package.mjs', 'scripts/bundle-worker.mjs'];
const INPUTS = ['src', '.cargo', 'Cargo.toml', 'Cargo.lock', 'pkg.json', 'tsconfig.json', ...BUILD_SCRIPTS];
const GRAMMAR_INPUTS = ['src', '.cargo', 'Cargo.toml', 'Cargo.lock'];
const STAMP = path.join(DIST, '.stamp');

function filesUnder(file) {
  if (!fs.statSync(file).isDirectory()) return [file];
  return fs.readdirSync(file).flatMap((name) => filesUnder(path.join(file, name)));
}

function digest(label, files) {
  const hash = createHash('sha256').update(label);
  for (const file of files) hash.update(path.basename(file)).update(fs.readFileSync(file));
  return hash.digest('hex');
}

function grammarSources() {
  return GRAMMAR_INPUTS.flatMap((input) => filesUnder(path.join(GRAMMAR, input)));
}

function isStamped(file, stamp) {
  return fs.existsSync(file) && fs.readFileSync(file, 'utf8') === stamp;
}

/** Writes the wasm's embedded copy as modules that load on demand, each below the size at which Vite warns. */
function writeEmbedded(folder, base64) {
  const partLength = 480_000;
  const imports = [];
  for (let start = 0; start < base64.length; start += partLength) {
    const name = `embedded-${imports.length}.js`;
    fs.writeFileSync(path.join(folder, name), `export default '${base64.slice(start, start + partLength)}';\n`);
    imports.push(`import('./${name}')`);
  }
  fs.writeFileSync(path.join(folder, 'embedded.js'), `export const importParts = () => [${imports.join(', ')}];\n`);
  const declaration = 'export function importParts(): Promise<{ default: string }>[];\n';
  fs.writeFileSync(path.join(folder, 'embedded.d.ts'), declaration);
}

/** Returns a folder with the wasm, its embedded copy and its bindings. It is kept until cargo's output changes. */
function generateBindings(dev) {
  run('cargo', ['build', '--lib', '--target', WASM_TARGET, ...(dev ? [] : ['--release', '--locked'])]);
  const built = path.join(TARGET, WASM_TARGET, dev ? 'debug' : 'release');
  const folder = path.join(built, 'generated');
  const input = path.join(built, 'holdfast.wasm');
  const stamp = digest(JSON.stringify(PKG), [input, import.meta.filename]);
  if (isStamped(`${folder}.stamp`, stamp)) return folder;

  for (const stale of [folder, `${folder}.stamp`]) fs.rmSync(stale, { recursive: true, force: true });
  run('wasm-bindgen', [input, '--target', 'web', '--omit-default-module-path', '--out-dir', folder]);
  const wasm = path.join(folder, 'holdfast_bg.wasm');
  if (!dev) runNode('binaryen/bin/wasm-opt', [wasm, ...PKG.wasmOpt, '--output', wasm]);
  writeEmbedded(folder, gzipSync(fs.readFileSync(wasm), { level: dev ? 1 : 9 }).toString('base64'));
  fs.writeFileSync(`${folder}.stamp`, stamp);
  return folder;
}

/**
 * Writes the grammar engine and its embedded copy. It takes a minute to build and seldom changes, so there is no dev
 * build of it, and the cache keeps it for every checkout.
 */
function generateGrammar(folder) {
  const stamp = digest(PKG.tools.rust, grammarSources());
  const kept = path.join(CACHE, 'grammar', `${stamp}.wasm`);
  if (!fs.existsSync(kept)) {
    const target = path.join(TARGET, 'grammar');
    run('cargo', ['build', '--release', '--locked', '--target-dir', target], { cwd: GRAMMAR });
    fs.mkdirSync(path.dirname(kept), { recursive: true });
    const partial = `${kept}.${process.pid}`;
    fs.copyFileSync(path.join(target, WASM_TARGET, 'release/holdfast_grammar.wasm'), partial);
    fs.renameSync(partial, kept);
  }
  fs.mkdirSync(folder);
  fs.copyFileSync(kept, path.join(folder, 'grammar.wasm'));
  writeEmbedded(folder, gzipSync(fs.readFileSync(kept), { level: 9 }).toString('base64'));
}

/** Measures what a page downloads: the wasm and the scripts, but not the embedded copy that stands in for the wasm. */
function enforceSizeBudget() {
  const files = filesUnder(DIST).filter((file) => /\.(js|wasm)$/.test(file) && !/embedded-\w+\.js$/.test(file));
  const isGrammar = (file) => path.basename(file) === 'grammar.wasm';
  const check = (name, part, budget) => {
    const bytes = part.reduce((sum, file) => sum + gzipSync(fs.readFileSync(file), { level: 9 }).length, 0);
    const report = `${name} is ${bytes} bytes gzipped, and its budget in pkg.json is ${budget}`;
    if (bytes > budget) throw new Error(report);
    log(report);
  };
  check('the package without its grammar engine', files.filter((file) => !isGrammar(file)), PKG.maxGzippedBytes);
  check('the grammar engine', files.filter(isGrammar), PKG.maxGrammarGzippedBytes);
}

/** Builds dist/ unless it was built from these sources already. `dev` skips optimisation and the size budget. */
export function build({ dev = false } = {}) {
  const sources = INPUTS.flatMap((input) => filesUnder(path.join(ROOT, input)));
  const stamp = digest(dev ? 'dev' : 'release', [...sources, ...grammarSources()]);
  if (isStamped(STAMP, stamp)) return;

  ensureNodeModules();
  ensureRust();
  ensureWasmBindgen();
  const generated = generateBindings(dev);
  fs.rmSync(DIST, { recursive: true, force: true });
  fs.cpSync(generated, path.join(DIST, 'generated'), { recursive: true });
  generateGrammar(path.join(DIST, 'generated/grammar'));
  const declaration = 'declare const script: string;\nexport default script;\n';
  fs.writeFileSync(path.join(DIST, 'generated/embedded-worker.d.ts'), declaration);
  runNode('typescript/bin/tsc', []);
  // The declarations keep the doc comments, so pages need not download them.
  if (!dev) runNode('typescript/bin/tsc', ['--removeComments', '--declaration', 'false']);
  run(process.execPath, ['scripts/bundle-worker.mjs']);
  if (!dev) enforceSizeBudget();
  fs.writeFileSync(STAMP, stamp);
}
