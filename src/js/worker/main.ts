// The worker's entry. The build bundles it into one file, with worker/wasm-sources.ts in place of wasm-sources.ts.

import { asHoldfastError } from '../errors.js';
import type { LoadPhase, LoadProgress } from '../models/load-options.js';
import { LocalBackend } from '../models/local-backend.js';
import { onTrap } from '../wasm.js';
import type { FromWorker, LoadEvent, ToWorker, WorkerCall } from './protocol.js';
import { receiveEmbedded, setWasmUrls } from './wasm-sources.js';

const running = new Map<number, AbortController>();
let model: LocalBackend | undefined;

function send(message: FromWorker): void {
  postMessage(message);
}

async function perform(call: WorkerCall, signal: AbortSignal, onEvent: (event: unknown) => void): Promise<unknown> {
  if (call.method !== 'load') return model?.call(call.method, call.input, { signal, onEvent });
  const onProgress = (progress: LoadProgress) => onEvent({ progress } satisfies LoadEvent);
  const onPhase = (phase: LoadPhase) => onEvent({ phase } satisfies LoadEvent);
  model = await LocalBackend.load(call.kind, call.source, { ...call.options, signal, onProgress, onPhase });
  return model.limits;
}

async function answer(id: number, call: WorkerCall): Promise<void> {
  const controller = new AbortController();
  running.set(id, controller);
  try {
    const value = await perform(call, controller.signal, (event) => send({ type: 'event', id, event }));
    send({ type: 'result', id, value });
  } catch (error) {
    const { code, message, promptTokens, contextLength } = asHoldfastError(error);
    send({ type: 'failure', id, code, message, promptTokens, contextLength });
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
      return void answer(data.id, data);
    case 'cancel':
      return running.get(data.id)?.abort();
    case 'embedded':
      return receiveEmbedded(data);
  }
});
addEventListener('messageerror', () => crash('a message to it could not be read'));
// The worker holds one model, which a trap takes with it.
onTrap(crash);
