// Finds Chromium and its driver, or installs them: from Debian's packages where it may, and else from Google.
import fs from 'node:fs';
import path from 'node:path';
import { log, npm, output, run, which } from './commands.mjs';
import { CACHE, PKG } from './project.mjs';

const DOWNLOADS = path.join(CACHE, 'browsers');
const APPLICATIONS = [
  '/Applications/Google Chrome.app/Contents/MacOS/Google Chrome',
  '/Applications/Chromium.app/Contents/MacOS/Chromium',
  'C:\\Program Files\\Google\\Chrome\\Application\\chrome.exe',
];

/** Installs a Debian package, as root or through a sudo that asks for no password. */
function installWithApt(name) {
  if (!which('apt-get')) throw new Error('no apt-get on PATH');
  const sudo = process.getuid?.() === 0 ? [] : ['sudo', '--non-interactive'];
  const [command, ...apt] = [...sudo, 'env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', '-qq'];
  log(`installing Debian's ${name}`);
  run(command, [...apt, 'update'], { seconds: 300 });
  run(command, [...apt, 'install', '--yes', '--no-install-recommends', name], { seconds: 900 });
}

/** The file that holds the path of a downloaded `build`. */
const recordOf = (build) => path.join(DOWNLOADS, `${build}.path`);

/** The program of a Chrome for Testing `build`, such as `chrome@stable`, if it was downloaded before. */
function downloaded(build) {
  const program = fs.existsSync(recordOf(build)) ? fs.readFileSync(recordOf(build), 'utf8').trim() : '';
  return fs.existsSync(program) ? program : undefined;
}

function download(build) {
  log(`downloading ${build} into ${DOWNLOADS}`);
  fs.mkdirSync(DOWNLOADS, { recursive: true });
  const installer = `@puppeteer/browsers@${PKG.tools['puppeteer-browsers']}`;
  const install = ['install', build, '--path', DOWNLOADS, '--format', '{{path}}'];
  const stdout = fs.openSync(recordOf(build), 'w');
  try {
    npm(['exec', '--yes', '--', installer, ...install], { cwd: DOWNLOADS, seconds: 900, stdout });
  } finally {
    fs.closeSync(stdout);
  }
}

/** Returns what `find` gives, after as many of `installers` as that takes. */
function findOrInstall(find, installers, advice) {
  const failures = [];
  for (const install of [() => {}, ...installers]) {
    try {
      install();
    } catch (error) {
      failures.push(error.message);
    }
    const found = find();
    if (found) return found;
  }
  throw new Error(`${advice} (${failures.join('; ')})`);
}

/** Returns the path of Chromium or Chrome. */
export function ensureChromium() {
  const build = 'chrome@stable';
  const find = () =>
    process.env.CHROME ??
    which('chromium', 'chromium-browser', 'google-chrome', 'google-chrome-stable', 'chrome') ??
    APPLICATIONS.find((file) => fs.existsSync(file)) ??
    downloaded(build);
  const installers = [() => installWithApt('chromium'), () => download(build)];
  return findOrInstall(find, installers, 'found no Chromium or Chrome: install one, or set CHROME to its path');
}

/** Returns the path of a driver for that browser. A driver serves only the major version that it was built with. */
export function ensureChromedriver() {
  if (process.env.CHROMEDRIVER) return process.env.CHROMEDRIVER;
  const majorOf = (program) => /(\d+)\.\d+\.\d+/.exec(output(program, ['--version']) ?? '')?.[1];
  const browser = ensureChromium();
  // Chrome prints no version on Windows, where it keeps itself at the stable one.
  const major = majorOf(browser);
  const build = `chromedriver@${major ?? 'stable'}`;
  const fits = (driver) => driver && (!major || majorOf(driver) === major);
  const find = () => [which('chromedriver'), downloaded(build)].find(fits);
  // Debian's driver goes with Debian's browser, and would bring that along.
  const fromDebian = path.basename(browser) === 'chromium' ? [() => installWithApt('chromium-driver')] : [];
  const advice = `found no ${build}: install it, or set CHROMEDRIVER to its path`;
  return findOrInstall(find, [...fromDebian, () => download(build)], advice);
}
