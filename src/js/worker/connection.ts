// The page's side of a worker: calls with events and signals, and what becomes of them when the worker ends.

import { HoldfastError } from '../errors.js';
import type { CallOptions } from '../models/backend.js';
import { WASM_SOURCES, type WasmName } from '../wasm-sources.js';
import type { Failure, FromWorker, ToWorker, WorkerCall } from './protocol.js';
import type { StartedWorker } from './start.js';

interface PendingCall {
  onEvent(event: unknown): void;
  resolve(value: unknown): void;
  reject(reason: unknown): void;
}

/** Ends the worker of a model that the app dropped without disposing it. */
const abandoned = new FinalizationRegistry<WorkerConnection>((connection) => connection.endWhenIdle());

export class WorkerConnection {
  readonly #worker: Worker;
  readonly #pending = new Map<number, PendingCall>();
  #nextId = 0;
  #wanted = true;
  /** Why the worker ended, once it has. */
  #ending: Failure | undefined;

  constructor({ worker, lock }: StartedWorker) {
    this.#worker = worker;
    worker.onmessage = ({ data }: MessageEvent<FromWorker>) => this.#receive(data);
    worker.onmessageerror = () => this.#crash('a message from it could not be read');
    worker.onerror = (event) => {
      event.preventDefault();
      this.#crash(event.message);
    };
    // No event tells of a worker that the browser ends, but its lock comes free.
    if (lock) navigator.locks.request(lock, () => this.#crash('it was terminated')).catch(() => undefined);
  }

  call<Result, Event = never>(call: WorkerCall, options: CallOptions<Event> = {}): Promise<Result> {
    const { signal, onEvent } = options;
    const id = this.#nextId++;
    return new Promise<Result>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#ending) throw new HoldfastError(this.#ending.code, this.#ending.message);
      this.#send({ type: 'call', id, ...call });
      const abort = (): void => this.#cancel(id, signal?.reason);
      const settling =
        <T>(settle: (outcome: T) => void) =>
        (outcome: T): void => {
          signal?.removeEventListener('abort', abort);
          this.#pending.delete(id);
          settle(outcome);
          if (!this.#wanted) this.endWhenIdle();
        };
      signal?.addEventListener('abort', abort);
      this.#pending.set(id, {
        onEvent: (event) => onEvent?.(event as Event),
        resolve: settling((value) => resolve(value as Result)),
        reject: settling(reject),
      });
    });
  }

  /** Terminates the worker. Pending and later calls reject with `failure`, or with the reason of an earlier end. */
  end(failure: Failure): void {
    if (this.#ending) return;
    this.#ending = failure;
    this.#worker.terminate();
    for (const call of [...this.#pending.values()]) call.reject(new HoldfastError(failure.code, failure.message));
  }

  /** Ends the worker after `owner` is collected. */
  endWith(owner: object): void {
    abandoned.register(owner, this);
  }

  endWhenIdle(): void {
    this.#wanted = false;
    if (this.#pending.size === 0) this.end({ code: 'disposed', message: 'the model has already been disposed' });
  }

  #send(message: ToWorker): void {
    try {
      this.#worker.postMessage(message);
    } catch (cause) {
      throw new HoldfastError('invalid-argument', `expected data that a worker can take: ${String(cause)}`, { cause });
    }
  }

  #cancel(id: number, reason: unknown): void {
    this.#send({ type: 'cancel', id });
    this.#pending.get(id)?.reject(reason);
  }

  #crash(detail: string): void {
    this.end({ code: 'internal', message: `the model's worker has stopped: ${detail}. Load the model again` });
  }

  #receive(message: FromWorker): void {
    switch (message.type) {
      case 'event':
        try {
          this.#pending.get(message.id)?.onEvent(message.event);
        } catch (thrown) {
          this.#cancel(message.id, thrown);
        }
        return;
      case 'result':
        return this.#pending.get(message.id)?.resolve(message.value);
      case 'failure':
        return this.#pending.get(message.id)?.reject(new HoldfastError(message.code, message.message, message));
      case 'embedded':
        return void this.#sendEmbedded(message.name);
      case 'crash':
        return this.#crash(message.message);
    }
  }

  async #sendEmbedded(name: WasmName): Promise<void> {
    try {
      const parts = await Promise.all(WASM_SOURCES[name].importParts());
      this.#send({ type: 'embedded', name, text: parts.map((part) => part.default).join('') });
    } catch (error) {
      this.#send({ type: 'embedded', name, problem: String(error) });
    }
  }
}
