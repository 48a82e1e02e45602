// Starts a worker, wherever a bundler has left its script.

import { HoldfastError } from '../errors.js';
import { WASM_SOURCES } from '../wasm-sources.js';
import { importWorkerScript, workerFromFile } from '../worker-sources.js';
import type { FromWorker, ToWorker } from './protocol.js';

export interface StartedWorker {
  worker: Worker;
  /** The name of the Web Lock that the worker holds, if it got one. */
  lock: string | undefined;
}

/** Tries the script's file and then its embedded copy. An abort ends the worker, and rejects with the reason. */
export async function startWorker(signal: AbortSignal): Promise<StartedWorker> {
  let fileError: unknown;
  try {
    return await greet(workerFromFile(), signal);
  } catch (error) {
    signal.throwIfAborted();
    fileError = error;
  }
  try {
    return await startEmbedded(signal);
  } catch (cause) {
    signal.throwIfAborted();
    const message = `could not start Holdfast's worker: ${String(fileError)}; nor its embedded copy: ${String(cause)}`;
    throw new HoldfastError('network', message, { cause });
  }
}

/** For bundlers that leave the file behind, and for a package on another origin, whose file no page may start. */
async function startEmbedded(signal: AbortSignal): Promise<StartedWorker> {
  const { default: script } = await importWorkerScript();
  signal.throwIfAborted();
  const url = URL.createObjectURL(new Blob([script], { type: 'text/javascript' }));
  try {
    return await greet(new Worker(url, { type: 'module' }), signal);
  } finally {
    URL.revokeObjectURL(url);
  }
}

async function greet(worker: Worker, signal: AbortSignal): Promise<StartedWorker> {
  const lock = `holdfast-worker-${crypto.getRandomValues(new Uint32Array(4)).join('-')}`;
  const greeting = new AbortController();
  try {
    return await new Promise((resolve, reject) => {
      const options = { signal: greeting.signal };
      const onMessage = ({ data }: MessageEvent<FromWorker>): void => {
        if (data.type === 'ready') resolve({ worker, lock: data.locked ? lock : undefined });
        if (data.type === 'crash') reject(new Error(data.message));
      };
      const onError = (event: ErrorEvent): void => {
        event.preventDefault();
        reject(new Error(event.message || 'its script is missing, or blocked by a Content Security Policy'));
      };
      worker.addEventListener('message', onMessage, options);
      worker.addEventListener('error', onError, options);
      signal.addEventListener('abort', () => reject(signal.reason), options);
      worker.postMessage({ type: 'start', lock, wasmUrls: wasmUrls() } satisfies ToWorker);
    });
  } catch (error) {
    worker.terminate();
    throw error;
  } finally {
    greeting.abort();
  }
}

/** A bundle that is not a module may have no URL of its own. Its worker then asks for the embedded copies. */
function wasmUrls(): Record<string, string> {
  try {
    return Object.fromEntries(Object.entries(WASM_SOURCES).map(([name, { locate }]) => [name, locate().href]));
  } catch {
    return {};
  }
}
