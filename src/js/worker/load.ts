// Loads a model of any kind in a worker of its own.

import { checkFunction, checkSignal, copyFields } from '../arguments.js';
import { HoldfastError } from '../errors.js';
import type { InputLimits, ModelKind } from '../models/backend.js';
import type { LoadOptions, Source } from '../models/load-options.js';
import { WorkerBackend } from './backend.js';
import { WorkerConnection } from './connection.js';
import { portable, resolve } from './portable.js';
import type { LoadEvent } from './protocol.js';
import { startWorker } from './start.js';

const SOURCE_OPTIONS = ['adapter', 'transformer', 'textEncoder', 'vae'];

/** A load that fails leaves no worker. */
export async function loadInWorker(kind: ModelKind, source: Source, options: LoadOptions): Promise<WorkerBackend> {
  const {
    runtime,
    signal: givenSignal,
    onProgress = options.onProgress,
    onPhase = options.onPhase,
    worker: _worker,
    ...plain
  } = copyFields(options);
  if (runtime != null) {
    const reason = 'a runtime and its device belong to the thread that made them';
    throw new HoldfastError('invalid-argument', `expected either runtime or worker, found both: ${reason}`);
  }
  if (typeof Worker === 'undefined') {
    throw new HoldfastError('invalid-argument', 'worker: expected a host with Web Workers, found none');
  }
  if (onProgress != null) checkFunction('onProgress', onProgress);
  if (onPhase != null) checkFunction('onPhase', onPhase);
  const signal = checkSignal(givenSignal) ?? new AbortController().signal;
  signal.throwIfAborted();
  if (typeof plain.hub === 'string') plain.hub = resolve(plain.hub);
  for (const [name, value] of Object.entries(plain)) {
    if (SOURCE_OPTIONS.includes(name)) Object.assign(plain, { [name]: portable(value) });
  }
  const call = { method: 'load', kind, source: portable(source), options: plain } as const;

  const connection = new WorkerConnection(await startWorker(signal));
  try {
    const onEvent = (event: LoadEvent) => ('phase' in event ? onPhase?.(event.phase) : onProgress?.(event.progress));
    const limits = await connection.call<InputLimits, LoadEvent>(call, { signal, onEvent });
    return new WorkerBackend(kind, connection, limits);
  } catch (error) {
    connection.endWhenIdle();
    throw error;
  }
}
