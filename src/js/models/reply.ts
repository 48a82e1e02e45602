// Turns the events that a backend pushes into an iterator that the app pulls.

import { type HoldfastError, asHoldfastError } from '../errors.js';
import type { CallOptions, ReplyEvent } from './backend.js';
import { Unwrapped } from '../unwrapped.js';

/** Keeps what arrives until it is read, so that a slow or absent reader never holds the model up. */
export class Reply<T> extends Unwrapped implements AsyncIterableIterator<T> {
  /** Cancels the call, when the app aborts or leaves. */
  readonly #call = new AbortController();
  readonly #signal: AbortSignal | undefined;
  readonly #waiters: (() => void)[] = [];
  #unread: string[] = [];
  #accepted = false;
  /** Whether nothing more will arrive. */
  #ended = false;
  /** Whether the reader has seen the end, or left. */
  #closed = false;
  #error: HoldfastError | undefined;

  constructor(start: (options: CallOptions<ReplyEvent>) => Promise<unknown>, signal: AbortSignal | undefined) {
    super();
    signal?.throwIfAborted();
    this.#signal = signal;
    signal?.addEventListener('abort', this.#abandon);
    start({ signal: this.#call.signal, onEvent: (event) => this.#receive(event) }).then(
      () => this.#end(),
      (error: unknown) => this.#end(asHoldfastError(error)),
    );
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

  #receive(event: ReplyEvent): void {
    if (this.#ended) return;
    this.#accepted = true;
    if (event !== null) this.#unread.push(event);
    this.#wake();
  }

  #end(error?: HoldfastError): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#error = error;
    this.#signal?.removeEventListener('abort', this.#abandon);
    this.#wake();
  }

  #wake(): void {
    for (const wake of this.#waiters.splice(0)) wake();
  }

  #close(): void {
    this.#closed = true;
    this.#abandon();
  }

  readonly #abandon = (): void => {
    this.#unread = [];
    if (this.#ended) return;
    this.#end();
    this.#call.abort();
  };
}
