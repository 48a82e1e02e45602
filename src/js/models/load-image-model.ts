// Loads an image model, in this thread or in a worker.

import { LocalImageBackend } from './image-backend.js';
import { ImageModel } from './image-model.js';
import type { LoadOptions } from './load-language-model.js';
import type { Source } from './load-options.js';
import { handleOf } from '../runtime/runtime.js';
import { startWasm } from '../wasm.js';
import { loadInWorker, wantsWorker } from '../worker/load.js';

/** Fetches a diffusers folder of FLUX.2 klein and puts it on the GPU. Call `dispose` on the model to free it. */
export async function loadImageModel(source: Source, options?: LoadOptions): Promise<ImageModel> {
  if (wantsWorker(options)) return new ImageModel(await loadInWorker('image', source, options));
  const wasm = await startWasm();
  const runtime = options?.runtime === undefined ? undefined : handleOf(options.runtime).share();
  return new ImageModel(new LocalImageBackend(await wasm.loadImageModel(source, options, runtime)));
}
