// The worker's entry. The build bundles it into one file, with worker/wasm-sources.ts in place of wasm-sources.ts.

import { HoldfastError } from '../errors.js';
import { LOADERS, type LoadInput } from './models.js';
import type { CallContext, FromWorker, Methods, ToWorker } from './protocol.js';
import { receiveEmbedded, setWasmUrls } from './wasm-sources.js';

const running = new Map<number, AbortController>();
let methods: Methods = { load };

function send(message: FromWorker): void {
  postMessage(message);
}

/** Replaces itself with the methods of the model. */
async function load({ kind, source, options }: LoadInput, { signal, emit }: CallContext): Promise<void> {
  methods = await LOADERS[kind](source, { ...options, signal, onProgress: emit });
}

async function call(id: number, method: string, input: unknown): Promise<void> {
  const controller = new AbortController();
  running.set(id, controller);
  const emit = (event: unknown): void => send({ type: 'event', id, event });
  try {
    send({ type: 'result', id, value: await methods[method](input as never, { signal: controller.signal, emit }) });
  } catch (error) {
    // A trap leaves the wasm in any state.
    if (error instanceof WebAssembly.RuntimeError) return crash(error);
    const { code, message } = error instanceof HoldfastError ? error : new HoldfastError('internal', String(error));
    send({ type: 'failure', id, code, message });
  } finally {
    running.delete(id);
  }
}

/** Takes a lock for good. Where there are no locks, the page cannot tell when this worker is terminated. */
async function holdLock(name: string): Promise<void> {
  try {
    await navigator.locks.request(name, () => new Promise(() => send({ type: 'ready', locked: true })));
  } catch {
    send({ type: 'ready', locked: false });
  }
}

function crash(reason: unknown): void {
  send({ type: 'crash', message: String(reason) });
}

addEventListener('message', ({ data }: MessageEvent<ToWorker>) => {
  switch (data.type) {
    case 'start':
      setWasmUrls(data.wasmUrls);
      return void holdLock(data.lock);
    case 'call':
      return void call(data.id, data.method, data.input);
    case 'cancel':
      return running.get(data.id)?.abort();
    case 'embedded':
      return receiveEmbedded(data);
  }
});
addEventListener('messageerror', () => crash('a message to it could not be read'));
addEventListener('unhandledrejection', ({ reason }) => {
  if (reason instanceof WebAssembly.RuntimeError) crash(reason);
});
