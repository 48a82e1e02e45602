// Times one runtime on one model.
import { delayReadbacks, restrictAdapters } from './handicap.js';
import { allowProfiling } from './profile.js';
import { RUNTIMES, WORDS, median } from './runtimes.js';

/** Each run starts with another, so that no prefix is reused. */
function makePrompt(tokens, run) {
  return Array.from({ length: tokens }, (_, index) => ` ${WORDS[(index + run) % WORDS.length]}`).join('');
}

async function timeRun(generate, prompt) {
  const times = [];
  let text = '';
  const start = performance.now();
  await generate(prompt, (piece) => {
    times.push(performance.now());
    text += piece;
  });
  if (times.length < 2) throw new Error(`expected a stream of tokens, found ${times.length} pieces of text`);
  return { firstMs: times[0] - start, decodeMs: times.at(-1) - times[0], chunks: times.length, text };
}

export async function measure(job) {
  const adapter = await navigator.gpu?.requestAdapter();
  if (!adapter && !job.threads) throw new Error('expected a WebGPU adapter, found none');
  const [family, precision] = job.format.split('-');
  const restricted = job.hideFeatures || job.defaultLimits;
  if (family === 'gguf' && (restricted || job.mapDelayMs)) throw new Error('wllama runs in a worker: no handicaps');
  if (restricted) restrictAdapters(job);
  if (job.mapDelayMs) delayReadbacks(job.mapDelayMs);
  const profile = job.profile && ['hf', 'example'].includes(family) ? allowProfiling() : undefined;

  const timeLoad = async () => {
    const start = performance.now();
    const generate = await RUNTIMES[family].load(job, precision);
    return { generate, loadMs: Math.round(performance.now() - start) };
  };
  const { generate, loadMs } = await timeLoad();

  const results = [];
  for (let run = 0; run <= job.runs; run++) results.push(await timeRun(generate, makePrompt(job.promptTokens, run)));
  const kernels = await profile?.(() => timeRun(generate, makePrompt(job.promptTokens, job.runs + 1)));
  const cachedLoadMs = job.reload && family === 'hf' ? (await timeLoad()).loadMs : undefined;
  const [cold, ...warm] = results;
  const perSecond = (tokens, key) => Number(((tokens / median(warm.map((run) => run[key]))) * 1e3).toFixed(1));
  return {
    runtime: RUNTIMES[family].name,
    adapter: job.threads ? 'CPU' : `${adapter.info.vendor} ${adapter.info.architecture}`,
    decodeTokensPerSecond: perSecond(job.newTokens - 1, 'decodeMs'),
    prefillTokensPerSecond: perSecond(job.promptTokens, 'firstMs'),
    loadMs,
    cachedLoadMs,
    coldFirstTokenMs: Math.round(cold.firstMs),
    warmFirstTokenMs: Math.round(median(warm.map((run) => run.firstMs))),
    chunks: cold.chunks,
    sample: cold.text.slice(0, 40),
    kernels,
  };
}
