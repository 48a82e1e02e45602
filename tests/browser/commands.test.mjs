// `npm start -- --prompt` and `npm run bench`, on the tiny model.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import path from 'node:path';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { ROOT } from '../../scripts/lib/project.mjs';
import { FIXTURES, PACKAGE, browserTest } from '../support/browser.mjs';

const MODEL = path.join(FIXTURES, 'models/llama');

async function stdoutOf(script, ...args) {
  const env = { ...process.env, ...(typeof args[0] === 'object' && args.shift()) };
  const command = [path.join(ROOT, script), '--dist', path.join(PACKAGE, 'dist'), ...args];
  return (await promisify(execFile)(process.execPath, command, { timeout: 240_000, env })).stdout;
}

test('a prompt is answered, with its speed, and on the CPU with no browser', async () => {
  const asking = ['--model', MODEL, '--prompt', 'Hello', '--max-tokens', '6'];
  const byDefault = process.platform === 'linux' ? [] : ['--backend', 'cpu'];
  const onCpu = await stdoutOf('scripts/start.mjs', { GPU: '0', CHROME: 'no-such-browser' }, ...asking, ...byDefault);
  const onWebGpu = await stdoutOf('scripts/start.mjs', ...asking, '--backend', 'webgpu');
  const form = /^(.*\S.*)\n\n6 tokens \(cut off at the limit\), [\d.]+ tokens\/s, first token after .*, on (.+)\n$/s;
  const [[, text, device], [, otherText, adapter]] = [onCpu, onWebGpu].map((printed) => form.exec(printed));
  assert.deepEqual([device, adapter === device, otherText], ['the CPU', false, text]);
});

test('a prompt that does not fit fails with its code', async () => {
  const asking = stdoutOf('scripts/start.mjs', '--model', MODEL, '--prompt', '~'.repeat(2000));
  await assert.rejects(asking, { code: 1, stderr: /context-overflow: / });
});

test('the benchmark prints a line of figures', async () => {
  const sizes = ['--prompt-tokens', '8', '--new-tokens', '16', '--runs', '1'];
  const handicaps = ['--hide-features', 'all', '--default-limits', '--map-delay', '5'];
  const line = JSON.parse(await stdoutOf('bench/run.mjs', MODEL, ...sizes, ...handicaps));
  assert.equal(line.runtime, 'holdfast');
  assert.ok(line.decodeTokensPerSecond > 0 && line.prefillTokensPerSecond > 0, JSON.stringify(line));
});

const mounts = { bench: path.join(ROOT, 'bench') };
browserTest("the benchmark's plain adapter has no optional feature and default limits", { mounts }, async (page) => {
  const seen = await page.evaluate(async () => {
    (await import('/bench/page/handicap.js')).restrictAdapters({ hideFeatures: ['all'], defaultLimits: true });
    const { features, limits } = await navigator.gpu.requestAdapter();
    return { features: [...features], bindingBytes: limits.maxStorageBufferBindingSize };
  });
  assert.deepEqual(seen, { features: ['core-features-and-limits'], bindingBytes: 128 << 20 });
});
