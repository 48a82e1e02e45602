// A model in this thread's wasm, whose requests report as events.

import { HoldfastError, type HoldfastErrorCode } from '../errors.js';
import type { wasm } from '../wasm.js';

/** A request gives `accepted`, then `data` for each chunk or for the response, then `end`. An `error` ends it early. */
export type RequestEvent =
  | { type: 'accepted' }
  | { type: 'data'; json: string }
  | { type: 'end' }
  | { type: 'error'; code: HoldfastErrorCode; message: string };

export function errorEvent(error: unknown): RequestEvent {
  const { code, message } = error instanceof HoldfastError ? error : new HoldfastError('internal', String(error));
  return { type: 'error', code, message };
}

export class LocalModel<Handle extends { name(): string; free(): void }> {
  readonly #kind: string;
  #handle: Handle | undefined;
  /** A running request refers to this object, and so keeps the model from the garbage collector. */
  readonly #running = new Set<wasm.RequestHandle>();

  constructor(kind: string, handle: Handle) {
    this.#kind = kind;
    this.#handle = handle;
  }

  protected get model(): Handle {
    if (!this.#handle) throw new HoldfastError('disposed', `the ${this.#kind} has already been disposed`);
    return this.#handle;
  }

  /** Follows the request that `submit` makes, and returns a function that cancels it. */
  protected follow(
    submit: (accepted: () => void, receive: (json: string) => void) => wasm.RequestHandle,
    listen: (event: RequestEvent) => void,
  ): () => void {
    let request: wasm.RequestHandle;
    try {
      request = submit(
        () => listen({ type: 'accepted' }),
        (json) => listen({ type: 'data', json }),
      );
    } catch (error) {
      listen(errorEvent(error));
      return () => undefined;
    }
    this.#running.add(request);
    const finish = (event: RequestEvent): void => {
      this.#running.delete(request);
      request.free();
      listen(event);
    };
    request.done().then(
      () => finish({ type: 'end' }),
      (error: unknown) => finish(errorEvent(error)),
    );
    return () => {
      if (this.#running.has(request)) request.cancel('the request was cancelled');
    };
  }

  name(): Promise<string> {
    return new Promise((resolve) => resolve(this.model.name()));
  }

  dispose(): void {
    this.#handle?.free();
    this.#handle = undefined;
  }
}
