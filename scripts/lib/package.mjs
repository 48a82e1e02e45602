// Builds dist/: cargo, wasm-bindgen, tsc, esbuild.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { gzipSync } from 'node:zlib';
import { wrapBindings } from './bindings.mjs';
import { log, run, runNode } from './commands.mjs';
import { CACHE, CPU, DIST, PKG, ROOT, SANDBOXES, TARGET } from './project.mjs';
import { WASM_TARGET, ensureNodeModules, ensureRust, ensureWasmBindgen } from './toolchain.mjs';

const BUILD_SCRIPTS = ['lib/package', 'lib/bindings', 'cut-models', 'bundle'].map((name) => `scripts/${name}.mjs`);
const CARGO_FILES = ['.cargo', 'Cargo.toml', 'Cargo.lock'];
const INPUTS = ['src', 'cpu/protocol', ...CARGO_FILES, 'pkg.json', 'tsconfig.json', ...BUILD_SCRIPTS];
const CPU_KERNELS = { workspace: CPU, folder: 'kernels', crate: 'holdfast-cpu' };
/** The modules beside the main one, each with its crate, and with the features of wasm that it alone uses. */
const ENGINES = [
  { name: 'text', workspace: SANDBOXES, folder: 'text', crate: 'holdfast-text' },
  { name: 'grammar', workspace: SANDBOXES, folder: 'grammar', crate: 'holdfast-grammar' },
  { name: 'xz', workspace: SANDBOXES, folder: 'xz', crate: 'holdfast-xz' },
  { name: 'cpu', ...CPU_KERNELS, features: '+atomics' },
  { name: 'cpu-relaxed', ...CPU_KERNELS, features: '+atomics,+relaxed-simd' },
];
/** The crates are libraries for their tests. cargo optimises across crates only when it builds the module alone. */
const BUILD_MODULE = ['rustc', '--lib', '--crate-type', 'cdylib'];
/** Inlining less than `opt-level = "s"` does makes the wasm smaller. `"z"` would slow the shape cache down. */
const RELEASE = ['--release', '--locked', '--', '-C', 'llvm-args=-inline-threshold=22'];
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

function sources() {
  return INPUTS.flatMap((input) => filesUnder(path.join(ROOT, input)));
}

function engineSources({ workspace, folder }) {
  return [folder, 'protocol', ...CARGO_FILES].flatMap((input) => filesUnder(path.join(workspace, input)));
}

function isStamped(file, stamp) {
  return fs.existsSync(file) && fs.readFileSync(file, 'utf8') === stamp;
}

/** Writes a file's embedded copy beside it, as modules that load on demand, each below the size at which Vite warns. */
function writeEmbedded(file) {
  // A server's gzip does badly on base64, so the one module that is no xz file is compressed first.
  const bytes = file.endsWith('.xz') ? fs.readFileSync(file) : gzipSync(fs.readFileSync(file), { level: 9 });
  const [folder, base64] = [path.dirname(file), bytes.toString('base64')];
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

/** Replaces a module by its xz file, and returns that file's path. */
function compress(wasm, { fast = false } = {}) {
  // cargo reads its configuration by the working folder, and that of `sandboxes/` would build for wasm.
  const workspace = ['--manifest-path', 'sandboxes/Cargo.toml', '--target-dir', path.join(TARGET, 'sandboxes')];
  const tool = ['--package', 'holdfast-xz', '--example', 'compress', '--release', '--locked', '--quiet'];
  run('cargo', ['run', ...workspace, ...tool, '--', fast ? '0' : '6', wasm]);
  fs.rmSync(wasm);
  return `${wasm}.xz`;
}

/** Puts alike functions together, by their names, and drops the names. */
function shrink(input, output) {
  runNode('binaryen/bin/wasm-opt', [input, ...PKG.wasmOpt, '--output', output]);
}

/**
 * Returns a folder with the main wasm, the one for the object runtime alone, their embedded copies and their bindings.
 * It is kept until their sources change, also for another checkout with the same target folder.
 */
function generateBindings(dev) {
  const built = path.join(TARGET, WASM_TARGET, dev ? 'debug' : 'release');
  const folder = path.join(built, 'generated');
  const input = path.join(built, 'holdfast.wasm');
  const scripts = path.join(ROOT, 'src/js', path.sep);
  const stamp = digest('bindings', sources().filter((file) => !file.startsWith(scripts)));
  if (isStamped(`${folder}.stamp`, stamp)) return folder;

  run('cargo', [...BUILD_MODULE, '--target', WASM_TARGET, ...(dev ? [] : RELEASE)]);
  for (const stale of [folder, `${folder}.stamp`]) fs.rmSync(stale, { recursive: true, force: true });
  run('wasm-bindgen', [input, '--target', 'web', '--omit-default-module-path', '--out-dir', folder]);
  wrapBindings(folder);
  const [main, runtime] = ['holdfast_bg.wasm', 'runtime/runtime.wasm'].map((name) => path.join(folder, name));
  fs.mkdirSync(path.dirname(runtime));
  if (dev) fs.copyFileSync(main, runtime);
  else run(process.execPath, ['scripts/cut-models.mjs', main, runtime]);
  for (const wasm of [main, runtime]) {
    if (!dev) shrink(wasm, wasm);
    writeEmbedded(compress(wasm, { fast: dev }));
  }
  fs.writeFileSync(`${folder}.stamp`, stamp);
  return folder;
}

/**
 * Writes one of those modules and its embedded copy. They take up to a minute to build and seldom change, so there is
 * no dev build of them, and the cache keeps them for every checkout.
 */
function generateEngine(engine) {
  const { name, workspace, crate, features } = engine;
  const hash = digest([PKG.tools.rust, PKG.wasmOpt, features].join(), engineSources(engine));
  const isDecoder = name === 'xz';
  const extension = isDecoder ? 'wasm' : 'wasm.xz';
  const kept = path.join(CACHE, path.basename(workspace), `${name}-${hash}.${extension}`);
  if (!fs.existsSync(kept)) {
    const target = path.join(TARGET, path.basename(workspace));
    const flags = ['--package', crate, '--release', '--locked', '--target-dir', target];
    if (features) flags.push('--', `-Ctarget-feature=${features}`);
    run('cargo', [...BUILD_MODULE, ...flags], { cwd: workspace });
    fs.mkdirSync(path.dirname(kept), { recursive: true });
    const partial = `${kept}.${process.pid}`;
    const built = path.join(target, WASM_TARGET, `release/${crate.replace('-', '_')}.wasm`);
    (workspace === SANDBOXES ? shrink : fs.copyFileSync)(built, partial);
    fs.renameSync(isDecoder ? partial : compress(partial), kept);
  }
  const file = path.join(DIST, 'generated', name, `${name}.${extension}`);
  fs.cpSync(kept, file);
  writeEmbedded(file);
}

/** Measures what a page downloads, and not the embedded copies that stand in for it. */
function enforceSizeBudgets() {
  const files = filesUnder(DIST).filter((file) => /\.(js|wasm|xz)$/.test(file) && !/embedded-\w+\.js$/.test(file));
  const partOf = (file) => (file.endsWith('.js') ? 'scripts' : path.basename(file).split('.')[0]);
  const gzipped = (file) => gzipSync(fs.readFileSync(file), { level: 9 }).length;
  for (const [use, { parts, maxGzippedBytes }] of Object.entries(PKG.downloads)) {
    const bytes = files.filter((file) => parts.includes(partOf(file))).reduce((sum, file) => sum + gzipped(file), 0);
    const report = `the download for ${use} is ${bytes} bytes gzipped, and pkg.json allows ${maxGzippedBytes}`;
    if (bytes > maxGzippedBytes) throw new Error(report);
    log(report);
  }
}

/** The demo is a static site, so it gets a copy of the one library that it imports beside Holdfast. */
export function copyDemoLibrary() {
  const copy = path.join(ROOT, 'www/vendor/markdown-it.js');
  if (fs.existsSync(copy) && fs.statSync(copy).mtime > fs.statSync(path.join(ROOT, 'package-lock.json')).mtime) return;
  ensureNodeModules();
  fs.cpSync(new URL(import.meta.resolve('markdown-it/browser')), copy);
}

/** Builds dist/ unless it was built from these sources already. `dev` skips optimisation and the size budget. */
export function build({ dev = false } = {}) {
  copyDemoLibrary();
  const stamp = digest(dev ? 'dev' : 'release', [...sources(), ...ENGINES.flatMap(engineSources)]);
  if (isStamped(STAMP, stamp)) return;

  ensureNodeModules();
  ensureRust();
  ensureWasmBindgen();
  const generated = generateBindings(dev);
  fs.rmSync(DIST, { recursive: true, force: true });
  fs.cpSync(generated, path.join(DIST, 'generated'), { recursive: true });
  ENGINES.forEach(generateEngine);
  const declaration = 'declare const script: string;\nexport default script;\n';
  fs.writeFileSync(path.join(DIST, 'generated/embedded-worker.d.ts'), declaration);
  runNode('typescript/bin/tsc', []);
  run(process.execPath, ['scripts/bundle.mjs']);
  if (!dev) enforceSizeBudgets();
  fs.writeFileSync(STAMP, stamp);
}
