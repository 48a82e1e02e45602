// Times Holdfast and its peers in Chromium, through their public interfaces.
import fs from 'node:fs';
import path from 'node:path';
import { parseArgs } from 'node:util';
import { log, main } from '../scripts/lib/commands.mjs';
import { ensureModel } from '../scripts/lib/hub.mjs';
import { build } from '../scripts/lib/package.mjs';
import { DEFAULT_MODEL, DIST, ROOT, fromCaller } from '../scripts/lib/project.mjs';
import { ensureNodeModules } from '../scripts/lib/toolchain.mjs';
import { measureInPage, peersFolder } from './in-page.mjs';

const USAGE = `[GPU=1] npm run bench -- [FOLDER...] [options]

Prints one JSON line for each format of each folder. A folder is one that bench/make_models.py or make_gguf.py wrote,
or a plain checkpoint, which only Holdfast reads. The default is ${DEFAULT_MODEL}.

  --formats LIST        of hf, hf-q8, hf-q4, hf-gguf (Holdfast), example, example-q8, example-q4 (examples/llama.js),
                        gguf-* (wllama), onnx-* (Transformers.js)
  --quantize q8|q4      the same as hf-q8 or hf-q4 in place of hf
  --threads N           run every runtime on its CPU back end, with this many threads
  --workloads LIST      instead of one reply, time Holdfast on any of parallel, switch, schema, speculation
  --prompt-tokens N     512
  --new-tokens N        128
  --runs N              3, after one warm-up; medians are reported
  --temperature T       0, which is greedy
  --top-p P             1
  --hide-features LIST  optional WebGPU features that the page may not see, or "all"
  --default-limits      the page sees only WebGPU's default limits
  --map-delay MS        each mapAsync answers this much later
  --no-cache            Holdfast stores nothing that it downloads
  --reload              at the end, also time a second load by Holdfast
  --profile             after the timed runs, time each of Holdfast's kernels in one more
  --ceilings            first measure what the adapter allows any page; alone, only that
  --load-ceilings       also time fetching each model's weights to the GPU, and reading them from storage, with no runtime
  --dist FOLDER         time this build instead of building one`;

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    formats: { type: 'string' },
    quantize: { type: 'string' },
    threads: { type: 'string' },
    workloads: { type: 'string' },
    'prompt-tokens': { type: 'string', default: '512' },
    'new-tokens': { type: 'string', default: '128' },
    runs: { type: 'string', default: '3' },
    temperature: { type: 'string', default: '0' },
    'top-p': { type: 'string', default: '1' },
    'hide-features': { type: 'string' },
    'default-limits': { type: 'boolean' },
    'map-delay': { type: 'string', default: '0' },
    'no-cache': { type: 'boolean' },
    reload: { type: 'boolean' },
    profile: { type: 'boolean' },
    ceilings: { type: 'boolean' },
    'load-ceilings': { type: 'boolean' },
    dist: { type: 'string' },
    help: { type: 'boolean' },
  },
});

function number(name, least) {
  const value = Number(flags[name]);
  if (!(value >= least)) throw new Error(`--${name}: expected a number of at least ${least}, found ${flags[name]}`);
  return value;
}

const isOurs = (format) => /^(hf|example)/.test(format);

/** The formats to time in `folder`, each with the folder that holds its files. */
function entriesOf(folder) {
  const isCheckpoint = fs.existsSync(path.join(folder, 'config.json'));
  const present = isCheckpoint ? ['hf'] : fs.readdirSync(folder).filter((name) => /^(hf$|gguf-|onnx-)/.test(name));
  const gguf = present.findLast((name) => name.startsWith('gguf-'));
  const own = gguf && !present.includes('hf') ? 'hf-gguf' : 'hf';
  const formats = flags.formats?.split(',') ?? (flags.workloads ? [own] : [...new Set([own, ...present])]);
  if (present.length === 0) throw new Error(`${folder}: expected config.json, or the folders of make_models.py`);
  return formats.map((format) => {
    const stored = format === 'hf-gguf' ? gguf : isOurs(format) ? 'hf' : format;
    if (!present.includes(stored)) throw new Error(`${folder}: expected ${stored}, found ${present.join(', ')}`);
    return {
      format: format === 'hf' && flags.quantize ? `hf-${flags.quantize}` : format,
      files: isCheckpoint ? folder : path.join(folder, stored),
    };
  });
}

/** One runtime's failure is reported in its line, and the others still run. */
async function race(folder, { format, files }, settings) {
  const holdfast = flags.dist ? fromCaller(flags.dist) : DIST;
  const mounts = { weights: files, holdfast, examples: path.join(ROOT, 'examples') };
  if (!isOurs(format)) mounts.npm = peersFolder();
  const job = { format, fileNames: fs.readdirSync(files).sort(), ...settings };
  const result = await measureInPage(job.workloads ? 'workloads.js' : 'race.js', job, mounts).catch((error) => {
    process.exitCode = 1;
    return { error: error.message };
  });
  if (flags['load-ceilings']) Object.assign(result, await measureInPage('load-ceilings.js', job, mounts));
  console.log(JSON.stringify({ model: path.basename(folder), format, ...result, ...settings }));
}

await main(async () => {
  if (flags.help) return console.log(USAGE);
  const settings = {
    workloads: flags.workloads?.split(','),
    threads: flags.threads && number('threads', 1),
    promptTokens: number('prompt-tokens', 1),
    newTokens: number('new-tokens', 2),
    runs: number('runs', 1),
    temperature: number('temperature', 0),
    topP: number('top-p', 0),
    hideFeatures: flags['hide-features']?.split(','),
    cache: !flags['no-cache'],
    reload: flags.reload,
    profile: flags.profile,
    defaultLimits: flags['default-limits'],
    mapDelayMs: number('map-delay', 0) || undefined,
  };
  const folders = positionals.map(fromCaller);
  if (folders.length === 0 && !flags.ceilings) {
    log('timing Holdfast alone: the peers read a folder that bench/make_models.py wrote');
    folders.push(ensureModel(DEFAULT_MODEL));
  }
  const entries = folders.flatMap((folder) => entriesOf(folder).map((entry) => ({ folder, entry })));
  if (!flags.dist) ensureNodeModules();
  if (!flags.dist && entries.some(({ entry }) => isOurs(entry.format))) build();

  if (flags.ceilings) console.log(JSON.stringify(await measureInPage('ceilings.js', {})));
  for (const { folder, entry } of entries) await race(folder, entry, settings);
});
