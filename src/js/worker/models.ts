// The worker's side of each kind of model: how it loads, and the methods that its page may then call.

import { LocalEmbeddingBackend } from '../models/embedding-backend.js';
import { type ImageJob, LocalImageBackend } from '../models/image-backend.js';
import { LocalBackend } from '../models/language-backend.js';
import type { SourceOptions } from '../models/load-options.js';
import type { RequestEvent } from '../models/local-model.js';
import { startWasm } from '../wasm.js';
import type { Methods } from './protocol.js';

export type ModelKind = keyof typeof LOADERS;

export interface LoadInput {
  kind: ModelKind;
  source: unknown;
  options: object;
}

interface Submitter<Name> {
  submit(endpoint: Name, json: string, listen: (event: RequestEvent) => void): () => void;
}

/** A call that lasts as long as the request, and passes its events on. */
function submitMethod<Name>(backend: Submitter<Name>): Methods[string] {
  return ({ endpoint, json }: { endpoint: Name; json: string }, { signal, emit }) =>
    new Promise<void>((resolve) => {
      const cancel = backend.submit(endpoint, json, (event) => {
        emit(event);
        if (event.type === 'end' || event.type === 'error') resolve();
      });
      signal.addEventListener('abort', cancel);
    });
}

export const LOADERS = {
  async language(source: unknown, options: SourceOptions): Promise<Methods> {
    const backend = new LocalBackend(await (await startWasm()).loadLanguageModel(source, options));
    return {
      submit: submitMethod(backend),
      name: () => backend.name(),
      tokenize: (json: string) => backend.tokenize(json),
      detokenize: (json: string) => backend.detokenize(json),
    };
  },

  async embedding(source: unknown, options: SourceOptions): Promise<Methods> {
    const backend = new LocalEmbeddingBackend(await (await startWasm()).loadEmbeddingModel(source, options));
    return { submit: submitMethod(backend), name: () => backend.name() };
  },

  async image(source: unknown, options: SourceOptions): Promise<Methods> {
    const backend = new LocalImageBackend(await (await startWasm()).loadImageModel(source, options));
    return {
      generate: (job: ImageJob, { signal, emit }) => backend.generate(job, (...step) => emit(step), signal),
    };
  },
};
