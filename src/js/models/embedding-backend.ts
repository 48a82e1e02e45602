// What an EmbeddingModel talks to. Only plain data crosses, so the other side may be on another thread.

import { LocalModel, type RequestEvent } from './local-model.js';
import type { wasm } from '../wasm.js';

export interface EmbeddingBackend {
  /** Queues a request, and returns a function that cancels it. `listen` must not run the app's code. */
  submit(endpoint: 'embeddings', json: string, listen: (event: RequestEvent) => void): () => void;
  /** What responses give as their `model`. */
  name(): Promise<string>;
  dispose(): void;
}

/** A model in this thread's wasm. */
export class LocalEmbeddingBackend extends LocalModel<wasm.EmbeddingHandle> implements EmbeddingBackend {
  constructor(handle: wasm.EmbeddingHandle) {
    super('embedding model', handle);
  }

  submit(_endpoint: 'embeddings', json: string, listen: (event: RequestEvent) => void): () => void {
    return this.follow((accepted, receive) => this.model.submit(json, accepted, receive), listen);
  }
}
