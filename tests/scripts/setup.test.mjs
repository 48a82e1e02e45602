// Set-up on machines unlike this one: stand-ins for the installers, and a hub on loopback.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { PKG } from '../../scripts/lib/project.mjs';
import { sendFile, serve } from '../../scripts/lib/server.mjs';
import { temporaryFolder } from '../support/folders.mjs';

/** Calls a function of scripts/lib in a process of its own. */
function call(module, expression, env) {
  const url = new URL(`../../scripts/lib/${module}`, import.meta.url);
  const script = `(await import(${JSON.stringify(url)})).${expression}`;
  return promisify(execFile)(process.execPath, ['--input-type=module', '--eval', script], { env, timeout: 20_000 });
}

const RUSTC = `#!/bin/sh\nif [ "$1" = --version ]; then echo "rustc ${PKG.tools.rust}"; else echo /; fi`;
const RUSTUP = `#!/bin/sh
if [ "$2" = install ]; then echo rustup >> $HOME/log; /bin/cp $HOME/new/rustc $HOME/bin; fi
if [ -f $HOME/bin/rustc ]; then echo ${PKG.tools.rust}; fi`;
const MICROMAMBA = `#!/bin/sh
echo micromamba >> $HOME/log
/bin/cp -R $HOME/new $HOME/rust-${PKG.tools.rust}/bin`;
const FAILING = '#!/bin/sh\nexit 1';

/** Runs ensureRust twice with only `programs` on PATH, and returns the installers that ran. */
async function installersUsed(t, programs) {
  const files = Object.fromEntries(Object.entries(programs).map(([name, script]) => [`bin/${name}`, script]));
  const home = temporaryFolder(t, { ...files, 'new/rustc': RUSTC, 'new/cargo': RUSTC, log: '' });
  fs.mkdirSync(path.join(home, `rust-${PKG.tools.rust}`));
  const env = { HOME: home, HOLDFAST_CACHE: home, PATH: path.join(home, 'bin') };
  await call('toolchain.mjs', 'ensureRust()', env);
  await call('toolchain.mjs', 'ensureRust()', env);
  return fs.readFileSync(path.join(home, 'log'), 'utf8').trim();
}

test('Rust comes from what the machine has, once', { skip: process.platform === 'win32' }, async (t) => {
  assert.equal(await installersUsed(t, { rustc: RUSTC, rustup: RUSTUP, micromamba: MICROMAMBA }), '');
  assert.equal(await installersUsed(t, { rustup: RUSTUP }), 'rustup');
  assert.equal(await installersUsed(t, { rustup: RUSTUP, micromamba: MICROMAMBA }), 'micromamba');
  assert.equal(await installersUsed(t, { rustup: RUSTUP, micromamba: FAILING }), 'rustup');
  await assert.rejects(installersUsed(t, {}), /install rustup or micromamba/);
});

const versioned = (version) => `#!/bin/sh\necho "Chromium ${version}.0.1.2"`;
const SUDO = '#!/bin/sh\nshift\nexec "$@"';
const APT = `#!/bin/sh
for last; do :; done
[ $last = update ] && exit
echo apt $last >> $HOME/log
[ $last = chromium ] && name=chromium || name=chromedriver
/bin/cp $HOME/new/140 $HOME/bin/$name`;
const NPM = '#!/bin/sh\necho download $6 >> $HOME/log\necho $HOME/new/140';

/** Runs ensureChromedriver twice with only `programs` on PATH, and returns what was installed. */
async function browsersInstalled(t, programs) {
  const files = Object.fromEntries(Object.entries(programs).map(([name, script]) => [`bin/${name}`, script]));
  const home = temporaryFolder(t, { ...files, 'bin/sudo': SUDO, 'new/140': versioned(140), log: '' });
  fs.symlinkSync('/usr/bin/env', path.join(home, 'bin/env'));
  const env = { HOME: home, HOLDFAST_CACHE: home, PATH: path.join(home, 'bin') };
  await call('browser-setup.mjs', 'ensureChromedriver()', env);
  await call('browser-setup.mjs', 'ensureChromedriver()', env);
  return fs.readFileSync(path.join(home, 'log'), 'utf8').trim().replaceAll('\n', ', ');
}

test(
  'a browser and its driver come from what the machine has, once',
  { skip: process.platform !== 'linux' },
  async (t) => {
    const both = { 'apt-get': APT, npm: NPM };
    const downloads = 'download chrome@stable, download chromedriver@140';
    assert.equal(await browsersInstalled(t, { ...both, chromium: versioned(140), chromedriver: versioned(140) }), '');
    assert.equal(await browsersInstalled(t, both), 'apt chromium, apt chromium-driver');
    assert.equal(await browsersInstalled(t, { npm: NPM }), downloads);
    assert.equal(await browsersInstalled(t, { ...both, 'apt-get': FAILING }), downloads);
    const outdated = { ...both, 'google-chrome': versioned(140), chromedriver: versioned(139) };
    assert.equal(await browsersInstalled(t, outdated), 'download chromedriver@140');
    await assert.rejects(
      browsersInstalled(t, { npm: FAILING }),
      /set CHROME to its path \(no apt-get on PATH; .*failed/,
    );
  },
);

test('a sharded checkpoint is fetched, and a failed fetch is finished by the next', async (t) => {
  const files = {
    'config.json': '{}',
    'model.safetensors.index.json': JSON.stringify({ weight_map: { a: 'one.safetensors', b: 'two.safetensors' } }),
    'one.safetensors': '1',
    'tokenizer.json': '{}',
    'two.safetensors': '2',
  };
  const source = temporaryFolder(t, files);
  let refused = 'two.safetensors';
  const hub = await serve({
    owner: (request, response, rest) =>
      rest.endsWith(refused)
        ? response.writeHead(403).end()
        : sendFile(request, response, path.join(source, rest.replace('name/resolve/main', ''))),
  });
  t.after(() => hub.close());
  const cache = temporaryFolder(t);
  const env = { PATH: process.env.PATH, HOLDFAST_CACHE: cache, HF_ENDPOINT: hub.url };

  await assert.rejects(call('hub.mjs', "ensureModel('owner/name')", env), /two\.safetensors: it answered 403/);
  refused = 'one.safetensors';
  await call('hub.mjs', "ensureModel('owner/name')", env);
  assert.deepEqual(fs.readdirSync(path.join(cache, 'models/owner/name')).sort(), Object.keys(files));
});
