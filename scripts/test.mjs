// npm test [-- STAGE...]: sets up what the stages need, runs them, and reports every one that failed.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { ensureChromedriver, ensureChromium } from './lib/browser-setup.mjs';
import { USES_GPU, chromiumFlags } from './lib/chromium.mjs';
import { log, main, npm, run, runNode } from './lib/commands.mjs';
import { ensureModel } from './lib/hub.mjs';
import { build } from './lib/package.mjs';
import { CPU, PKG, ROOT, SANDBOXES, TARGET, readJson } from './lib/project.mjs';
import { DEFAULT_MODEL, TEST_MODELS, VISION_MODEL } from './lib/project.mjs';
import * as tools from './lib/toolchain.mjs';

const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'holdfast-test-'));
process.on('exit', () => fs.rmSync(scratch, { recursive: true, force: true }));

function cargo(...args) {
  tools.ensureRust();
  run('cargo', args);
}

function cargoIn(workspace, ...args) {
  run('cargo', args, { cwd: workspace, env: { CARGO_TARGET_DIR: path.join(TARGET, path.basename(workspace)) } });
}

function lintPython() {
  const python = tools.ensurePython('lint', [`ruff==${PKG.tools.ruff}`, `mypy==${PKG.tools.mypy}`]);
  run(python, ['-m', 'ruff', 'check']);
  run(python, ['-m', 'ruff', 'format', '--check']);
  run(python, ['-m', 'mypy']);
}

function checkTypes() {
  // The scripts and the page are checked against the declarations that the build writes.
  build();
  for (const part of ['scripts', 'www']) runNode('typescript/bin/tsc', ['--project', `tsconfig.${part}.json`]);
}

/** webdriver.json, with this machine's browser and the flags for its adapter. */
function writeWebdriverConfig() {
  const config = readJson(path.join(ROOT, 'webdriver.json'));
  const options = config['goog:chromeOptions'];
  Object.assign(options, { binary: ensureChromium(), args: [...new Set([...options.args, ...chromiumFlags()])] });
  const file = path.join(scratch, 'webdriver.json');
  fs.writeFileSync(file, JSON.stringify(config));
  return file;
}

function testWasm() {
  const driver = ensureChromedriver();
  // The tests of the CPU's kernels load them from dist/.
  build();
  tools.ensureRust();
  tools.ensureWasmBindgen();
  tools.ensureWasmPack();
  const env = { WASM_BINDGEN_TEST_TIMEOUT: '1800', WASM_BINDGEN_TEST_WEBDRIVER_JSON: writeWebdriverConfig() };
  run('wasm-pack', ['test', '--headless', '--chrome', '--chromedriver', driver, '--mode', 'no-install'], { env });
  if (!USES_GPU) log('the kernels on subgroup matrices were NOT run: no software adapter has those. Use GPU=1');
}

/** Packs the package once, and returns the variables through which tests find the tarball and its contents. */
function pack() {
  const tarball = path.join(scratch, `holdfast-${readJson(path.join(ROOT, 'package.json')).version}.tgz`);
  if (!fs.existsSync(tarball)) {
    build();
    npm(['pack', '--silent', '--pack-destination', scratch]);
    run('tar', ['-xzf', path.basename(tarball)], { cwd: scratch });
  }
  return { HOLDFAST_TARBALL: tarball, HOLDFAST_PACKAGE: path.join(scratch, 'package') };
}

function testFiles(folder, pattern = /\.test\.mjs$/) {
  const names = fs.readdirSync(path.join(ROOT, folder)).filter((name) => pattern.test(name));
  return names.map((name) => path.join(ROOT, folder, name));
}

/** Modules that each import `count` of the `files`, whose tests then share a browser and its cache of shaders. */
function joined(files, count) {
  return Array.from({ length: Math.ceil(files.length / count) }, (_, index) => {
    const own = files.slice(index * count, (index + 1) * count);
    const module = path.join(scratch, `from-${path.basename(own[0])}`);
    fs.writeFileSync(module, own.map((file) => `import ${JSON.stringify(pathToFileURL(file))};\n`).join(''));
    return module;
  });
}

/** Two files at a time: a software adapter compiles its shaders on one core, but runs them on all. */
function nodeTests(files, env = {}) {
  run(process.execPath, ['--test', '--test-concurrency=2', '--test-reporter=spec', ...files], { env });
}

function testInBrowser() {
  [DEFAULT_MODEL, ...Object.values(TEST_MODELS)].forEach(ensureModel);
  nodeTests(joined(testFiles('tests/browser'), 6), pack());
}

function testInstall() {
  tools.ensureNodeModules(path.join(ROOT, 'tests/install'));
  ensureModel(DEFAULT_MODEL);
  nodeTests(testFiles('tests/install', /^(recipes|tarball)\./), pack());
}

/** Runs the tiny models on Dawn in Node and on wgpu in Deno, both over lavapipe. */
function testEngines() {
  tools.ensureNodeModules(path.join(ROOT, 'tests/engines'));
  const { deno, driver } = tools.ensureEngines();
  const env = { ...pack(), VK_DRIVER_FILES: driver, XDG_RUNTIME_DIR: scratch, DENO_NO_UPDATE_CHECK: '1' };
  const script = 'tests/engines/models.mjs';
  run(process.execPath, [script], { env, seconds: 900 });
  run(deno, ['run', '--allow-all', '--node-modules-dir=manual', '--no-lock', script], { env, seconds: 900 });
}

const STAGES = {
  rustfmt() {
    cargo('fmt', '--check');
    for (const workspace of [SANDBOXES, CPU]) cargoIn(workspace, 'fmt', '--all', '--check');
  },
  eslint: () => runNode('eslint/bin/eslint.js', ['--max-warnings', '0']),
  python: lintPython,
  clippy() {
    cargo('clippy', '--locked', '--all-targets', '--', '--deny', 'warnings');
    cargo('clippy', '--locked', '--all-targets', '--target', tools.WASM_TARGET, '--', '--deny', 'warnings');
    const lint = ['clippy', '--locked', '--release', '--', '--deny', 'warnings'];
    cargoIn(SANDBOXES, ...lint.toSpliced(1, 0, '--lib', '--examples'));
    cargoIn(CPU, ...lint);
    cargoIn(CPU, ...lint, '-Ctarget-feature=+relaxed-simd');
  },
  // Unoptimised, the checks of whole models take minutes.
  native: () => cargo('test', '--locked', '--config', 'profile.test.opt-level=1'),
  wasm: testWasm,
  types: checkTypes,
  scripts: () => nodeTests(testFiles('tests/scripts')),
  browser: testInBrowser,
  engines: testEngines,
  install: testInstall,
  git: () => nodeTests(testFiles('tests/install', /^git\./)),
  published() {
    [DEFAULT_MODEL, VISION_MODEL].forEach(ensureModel);
    nodeTests(testFiles('tests/published'), pack());
  },
};

/** `published` needs a real GPU, so it runs only when it is named. */
const ALL_STAGES = Object.keys(STAGES).filter((name) => name !== 'published');
/** `engines` needs Linux and conda-forge. */
const DEFAULT_STAGES = ALL_STAGES.filter((name) => name !== 'engines');

function runStage(name) {
  log(`stage ${name}`);
  const start = Date.now();
  let failure;
  try {
    STAGES[name]();
  } catch (error) {
    failure = error.message;
    process.exitCode = 1;
  }
  const seconds = Math.round((Date.now() - start) / 1000);
  return `${failure ? 'FAILED' : 'passed'}  ${name.padEnd(8)} ${String(seconds).padStart(4)} s  ${failure ?? ''}`;
}

/**
 * Starts the browser stage in a process of its own, since it takes as long as all the others. Returns a function that
 * waits for it, prints its output, and gives its line of the summary.
 */
function startBrowserStage() {
  // The stages share these, and must not race to make them.
  ensureChromium();
  build();
  const files = ['summary', 'output'].map((name) => path.join(scratch, `browser-${name}`));
  const stdio = files.map((file) => fs.openSync(file, 'w'));
  log('stage browser, beside the others; its output follows theirs');
  const exit = once(
    spawn(process.execPath, [import.meta.filename, 'browser'], { stdio: ['ignore', ...stdio] }),
    'exit',
  );
  return async () => {
    const [status] = await exit;
    const [summary, printed] = files.map((file) => fs.readFileSync(file, 'utf8').trim());
    console.error(printed);
    if (status !== 0) process.exitCode = 1;
    return summary || 'FAILED  browser';
  };
}

await main(async () => {
  const asked = process.argv.slice(2).flatMap((name) => (name === 'all' ? ALL_STAGES : name));
  const unknown = asked.find((name) => !Object.hasOwn(STAGES, name));
  if (unknown) throw new Error(`expected stages among all, ${Object.keys(STAGES).join(', ')}, found ${unknown}`);
  tools.ensureNodeModules();
  const stages = asked.length > 0 ? asked : DEFAULT_STAGES;
  const others = stages.filter((name) => name !== 'browser');
  const finishBrowser = stages.includes('browser') && others.length > 0 ? startBrowserStage() : undefined;
  const lines = finishBrowser ? [...others.map(runStage), await finishBrowser()] : stages.map(runStage);
  console.log(`\n${lines.map((line) => line.trimEnd()).join('\n')}`);
});
