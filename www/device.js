// What this device offers, and where on it the models run.
import { element } from './dom.js';
import { useRuntime } from './shared-runtime.js';

/** No browser tells a GPU's memory. Some tell the device's, roughly, and a model may take this share of that. */
const USABLE_SHARE = 0.75;
const ASSUMED_GIB = 8;
const WASM_BYTES = 4.2e9;

const adapter = await navigator.gpu?.requestAdapter({ powerPreference: 'high-performance' });

export const adapterName =
  adapter && (adapter.info.description || `${adapter.info.vendor} ${adapter.info.architecture}`);

/**
 * Its value is `worker`, `page` or `cpu`.
 * @type {HTMLSelectElement}
 */
export const place = element('place');

function findProblem() {
  if (!isSecureContext) return 'WebGPU needs a secure page. Open this one over HTTPS, or on localhost.';
  if (!navigator.gpu) return 'This browser has no WebGPU. A current Chrome or Edge has it.';
  const advice = 'Check that hardware acceleration is on; in Chrome, chrome://gpu says what is wrong.';
  if (!adapter) return `This browser has WebGPU but offers no adapter. ${advice}`;
  return adapter.info.isFallbackAdapter ? `WebGPU has only a software adapter here. ${advice}` : undefined;
}

/** Without a GPU, explains why and turns to the CPU, before anything is downloaded. */
export function choosePlace() {
  const problem = findProblem();
  place.value = problem ? 'cpu' : 'worker';
  if (!problem) return;
  element('adapter-problem').textContent = problem;
  element('adapter-notice').hidden = false;
}

/**
 * The options that put a model where the page says. Image models have no CPU back end.
 * @param {import('holdfast').ModelInfo['kind']} kind
 * @returns {Promise<import('holdfast').LoadOptions>}
 */
export async function placeOptions(kind) {
  if (place.value === 'page') return { runtime: await useRuntime() };
  return { worker: true, backend: place.value === 'cpu' && kind !== 'image' ? 'cpu' : 'webgpu' };
}

/** A guess at the most memory that a model can have here. */
export function likelyMemory() {
  const { deviceMemory = ASSUMED_GIB } = /** @type {{ deviceMemory?: number }} */ (navigator);
  return Math.min(USABLE_SHARE * deviceMemory * 2 ** 30, place.value === 'cpu' ? WASM_BYTES : Infinity);
}

/** Images need a GPU. */
export const hasGpu = Boolean(adapter && !adapter.info.isFallbackAdapter);
