// Loads a model of any kind in a worker of its own.

import { checkFunction, checkSignal } from '../arguments.js';
import { HoldfastError } from '../errors.js';
import type { ModelKind } from '../models/backend.js';
import type { LoadOptions, LoadProgress, Source } from '../models/load-options.js';
import { WorkerBackend } from './backend.js';
import { WorkerConnection } from './connection.js';
import { startWorker } from './start.js';

/** A load that fails leaves no worker. */
export async function loadInWorker(kind: ModelKind, source: Source, options: LoadOptions): Promise<WorkerBackend> {
  const { runtime, signal: givenSignal, onProgress, worker: _worker, ...plain } = options;
  if (runtime != null) {
    const reason = 'a runtime and its device belong to the thread that made them';
    throw new HoldfastError('invalid-argument', `expected either runtime or worker, found both: ${reason}`);
  }
  if (typeof Worker === 'undefined') {
    throw new HoldfastError('invalid-argument', 'worker: expected a host with Web Workers, found none');
  }
  if (onProgress != null) checkFunction('onProgress', onProgress);
  const signal = checkSignal(givenSignal) ?? new AbortController().signal;
  signal.throwIfAborted();
  if (typeof plain.hub === 'string') plain.hub = resolve(plain.hub);
  const call = { method: 'load', kind, source: portable(source), options: plain } as const;

  const connection = new WorkerConnection(await startWorker(signal));
  try {
    await connection.call<void, LoadProgress>(call, { signal, onEvent: onProgress });
    return new WorkerBackend(kind, connection);
  } catch (error) {
    connection.endWhenIdle();
    throw error;
  }
}

/** A source that means in the worker what it means here. Whatever is wrong with it is left for the load to tell. */
function portable(source: unknown): unknown {
  if (typeof source === 'string') return /^\.{0,2}\//.test(source) ? resolve(source) : source;
  const { href, item } = (source ?? {}) as { href?: unknown; item?: unknown };
  if (typeof href === 'string') return href;
  return Array.isArray(source) || typeof item === 'function' ? Array.from(source as File[], namedByPath) : source;
}

/** Resolves a URL against the page's. A worker would resolve it against its own script's. */
function resolve(url: string): string {
  try {
    return new Request(url).url;
  } catch {
    return url;
  }
}

/** The standard does not have a clone keep `webkitRelativePath`. The bytes are not copied. */
function namedByPath(file: File): File {
  return file?.webkitRelativePath ? new File([file], file.webkitRelativePath) : file;
}
