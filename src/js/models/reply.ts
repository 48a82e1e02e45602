// Turns the events that a backend pushes into an iterator that the app pulls.

import { HoldfastError } from '../errors.js';
import type { RequestEvent } from './local-model.js';

/** Keeps what arrives until it is read, so that a slow or absent reader never holds the model up. */
export class Reply<T> implements AsyncIterableIterator<T> {
  readonly #cancel: () => void;
  readonly #signal: AbortSignal | undefined;
  readonly #waiters: (() => void)[] = [];
  #unread: string[] = [];
  #accepted = false;
  /** Whether nothing more will arrive. */
  #ended = false;
  /** Whether the reader has seen the end, or left. */
  #closed = false;
  #error: HoldfastError | undefined;

  constructor(submit: (listen: (event: RequestEvent) => void) => () => void, signal: AbortSignal | undefined) {
    signal?.throwIfAborted();
    this.#signal = signal;
    signal?.addEventListener('abort', this.#abandon);
    this.#cancel = submit((event) => this.#receive(event));
  }

  /** Resolves once the request has passed its checks. */
  async accepted(): Promise<void> {
    while (!this.#accepted && !this.#ended) await this.#change();
    if (!this.#accepted) this.#throwIfFailed();
  }

  async next(): Promise<IteratorResult<T, undefined>> {
    while (this.#unread.length === 0 && !this.#ended) await this.#change();
    // An abort counts even when the model is already done and only the reader is behind.
    const json = this.#signal?.aborted ? undefined : this.#unread.shift();
    if (json !== undefined) return { done: false, value: JSON.parse(json) as T };
    if (!this.#closed) {
      this.#close();
      this.#throwIfFailed();
    }
    return { done: true, value: undefined };
  }

  /** What `break` calls. */
  return(): Promise<IteratorResult<T, undefined>> {
    this.#close();
    return Promise.resolve({ done: true, value: undefined });
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  #throwIfFailed(): void {
    this.#signal?.throwIfAborted();
    if (this.#error) throw this.#error;
  }

  #change(): Promise<void> {
    return new Promise((resolve) => this.#waiters.push(resolve));
  }

  #receive(event: RequestEvent): void {
    if (this.#ended) return;
    if (event.type === 'accepted') this.#accepted = true;
    if (event.type === 'data') this.#unread.push(event.json);
    if (event.type === 'error') this.#error = new HoldfastError(event.code, event.message);
    if (event.type === 'error' || event.type === 'end') {
      this.#ended = true;
      this.#signal?.removeEventListener('abort', this.#abandon);
    }
    for (const wake of this.#waiters.splice(0)) wake();
  }

  #close(): void {
    this.#closed = true;
    this.#abandon();
  }

  readonly #abandon = (): void => {
    this.#unread = [];
    if (this.#ended) return;
    this.#receive({ type: 'end' });
    this.#cancel();
  };
}
