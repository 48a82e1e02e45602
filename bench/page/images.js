// Times the image model, and compares one step with the folder's reference.
import { fetchFloats, relativeError, watchBuffers } from './buffers.js';
import { delayReadbacks, emptyKernels, restrictAdapters } from './handicap.js';
import { difference, pixelsOf } from './pixels.js';
import { allowProfiling } from './profile.js';

const REFERENCE = '/weights/reference';

function secondsSince(start) {
  return Math.round(performance.now() - start) / 1000;
}

/** Logs a result at once, so that a later failure does not lose it. */
function noted(result) {
  console.log(JSON.stringify(result));
  return result;
}

async function timeImage(model, prompt, side) {
  const [start, stepsEndAt] = [performance.now(), []];
  const onStep = () => stepsEndAt.push(secondsSince(start));
  await model.generate({ prompt, width: side, height: side, steps: 4, seed: 0, onStep });
  return noted({ seconds: secondsSince(start), stepsEndAt });
}

async function timeSide(model, side, runs) {
  const first = await timeImage(model, `the first at ${side}`, side);
  const [fresh, known] = [[], []];
  for (let run = 0; run < runs; run++) {
    for (const times of [fresh, known]) times.push(await timeImage(model, `number ${run} at ${side}`, side));
  }
  const median = (times) => times.toSorted((a, b) => a.seconds - b.seconds)[runs >> 1];
  return { side, first, newPrompt: median(fresh), knownPrompt: median(known) };
}

async function checkReference(model, buffers) {
  const request = await (await fetch(`${REFERENCE}/request.json`)).json();
  const [latents, start] = [await fetchFloats(`${REFERENCE}/noise.f32`), performance.now()];
  const { image } = await model.generate({ ...request, latents });
  return {
    coldSeconds: secondsSince(start),
    relativeError: relativeError(await buffers.read('the velocity'), await fetchFloats(`${REFERENCE}/velocity.f32`)),
    pixels: difference(image, await pixelsOf(await (await fetch(`${REFERENCE}/image.png`)).blob())),
  };
}

export async function measure(job) {
  if (job.hideFeatures || job.defaultLimits) restrictAdapters(job);
  if (job.mapDelayMs) delayReadbacks(job.mapDelayMs);
  if (job.emptyKernels) emptyKernels();
  const profile = job.profile ? allowProfiling() : undefined;
  const buffers = watchBuffers();
  const entry = '/holdfast/index.js';
  const holdfast = await import(entry);
  const [parts, options] = [await fetch('/weights/parts.json'), { cache: false, quantize: job.quantize }];
  for (const [part, file] of Object.entries(parts.ok ? await parts.json() : {})) options[part] = `/weights/${file}`;
  const { downloadBytes } = await holdfast.inspectModel('/weights', options);
  // `inspectModel` makes a device of its own, and the profile is of the latest.
  const runtime = await holdfast.createRuntime({ memoryBudget: job.memoryBudget });
  const start = performance.now();
  const loadedModel = await holdfast.loadImageModel('/weights', { runtime, ...options });
  const { adapter } = runtime.info();
  const loaded = noted({ adapter, downloadBytes, loadSeconds: secondsSince(start), gpuBytes: buffers.bytes });

  const reference = parts.ok ? undefined : noted(await checkReference(loadedModel, buffers));
  const images = Array(job.references).fill(new ImageData(1024, 1024));
  const extras = { images, preview: job.preview, loras: job.lora && [{ source: `/weights/${job.lora}` }] };
  const model = { generate: (request) => loadedModel.generate({ ...request, ...extras }) };
  const sides = [];
  for (const side of job.sides) {
    buffers.peakBytes = 0;
    const times = noted({ ...(await timeSide(model, side, job.runs)), peakGpuBytes: buffers.peakBytes });
    sides.push({ ...times, kernels: await profile?.(() => timeImage(model, `a profile at ${side}`, side)) });
  }
  return { ...loaded, reference, sides };
}
