// The page's side of each kind of model. worker/models.ts has the methods that it calls.

import type { EmbeddingBackend } from '../models/embedding-backend.js';
import type { ImageBackend, ImageJob, StepListener } from '../models/image-backend.js';
import type { LanguageBackend } from '../models/language-backend.js';
import { type RequestEvent, errorEvent } from '../models/local-model.js';
import type { WorkerConnection } from './connection.js';
import type { ModelKind } from './models.js';

/** A model in a worker. Its class calls only the methods of its own kind. */
export class WorkerBackend implements LanguageBackend, EmbeddingBackend, ImageBackend {
  readonly #kind: ModelKind;
  readonly #connection: WorkerConnection;

  constructor(kind: ModelKind, connection: WorkerConnection) {
    this.#kind = kind;
    this.#connection = connection;
    connection.endWith(this);
  }

  submit(endpoint: string, json: string, listen: (event: RequestEvent) => void): () => void {
    const request = new AbortController();
    this.#connection.call('submit', { endpoint, json }, { signal: request.signal, onEvent: listen }).catch((error) => {
      if (!request.signal.aborted) listen(errorEvent(error));
    });
    return () => request.abort();
  }

  name(): Promise<string> {
    return this.#connection.call('name', undefined);
  }

  tokenize(json: string): Promise<number[]> {
    return this.#connection.call('tokenize', json);
  }

  detokenize(json: string): Promise<string> {
    return this.#connection.call('detokenize', json);
  }

  generate(job: ImageJob, onStep: StepListener, signal?: AbortSignal): ReturnType<ImageBackend['generate']> {
    const onEvent = (step: Parameters<StepListener>): void => onStep(...step);
    return this.#connection.call('generate', job, { signal, onEvent });
  }

  /** The browser frees the worker's device, and with it all that the model has on the GPU. */
  dispose(): void {
    this.#connection.end({ code: 'disposed', message: `the ${this.#kind} model has already been disposed` });
  }
}
