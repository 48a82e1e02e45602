// What a LanguageModel talks to. Only plain data crosses, so the other side may be on another thread.

import { LocalModel, type RequestEvent } from './local-model.js';
import { startSandbox } from './sandbox.js';
import type { wasm } from '../wasm.js';

export type EndpointName = 'chat' | 'completions';

export interface LanguageBackend {
  /** Queues a request, and returns a function that cancels it. `listen` must not run the app's code. */
  submit(endpoint: EndpointName, json: string, listen: (event: RequestEvent) => void): () => void;
  tokenize(json: string): Promise<number[]>;
  detokenize(json: string): Promise<string>;
  /** What responses give as their `model`. */
  name(): Promise<string>;
  dispose(): void;
}

/** A model in this thread's wasm. */
export class LocalBackend extends LocalModel<wasm.LanguageHandle> implements LanguageBackend {
  constructor(handle: wasm.LanguageHandle) {
    super('language model', handle);
  }

  submit(endpoint: EndpointName, json: string, listen: (event: RequestEvent) => void): () => void {
    const isChat = endpoint === 'chat';
    return this.follow((accepted, receive) => this.model.submit(isChat, json, accepted, receive, startSandbox), listen);
  }

  tokenize(json: string): Promise<number[]> {
    return new Promise((resolve) => resolve(Array.from(this.model.tokenize(json))));
  }

  detokenize(json: string): Promise<string> {
    return new Promise((resolve) => resolve(this.model.detokenize(json)));
  }
}
