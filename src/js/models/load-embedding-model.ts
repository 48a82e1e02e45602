// Loads an embedding model, in this thread or in a worker.

import { LocalEmbeddingBackend } from './embedding-backend.js';
import { EmbeddingModel } from './embedding-model.js';
import type { LoadOptions } from './load-language-model.js';
import type { Source } from './load-options.js';
import { handleOf } from '../runtime/runtime.js';
import { startWasm } from '../wasm.js';
import { loadInWorker, wantsWorker } from '../worker/load.js';

/** Fetches a BERT-style encoder and puts it on the GPU. Call `dispose` on the model to free it. */
export async function loadEmbeddingModel(source: Source, options?: LoadOptions): Promise<EmbeddingModel> {
  if (wantsWorker(options)) return new EmbeddingModel(await loadInWorker('embedding', source, options));
  const wasm = await startWasm();
  const runtime = options?.runtime === undefined ? undefined : handleOf(options.runtime).share();
  return new EmbeddingModel(new LocalEmbeddingBackend(await wasm.loadEmbeddingModel(source, options, runtime)));
}
