// Loads a language model, in this thread or in a worker.

import { LocalBackend } from './language-backend.js';
import { LanguageModel } from './language-model.js';
import type { Source, SourceOptions } from './load-options.js';
import { type Runtime, handleOf } from '../runtime/runtime.js';
import { startWasm } from '../wasm.js';
import { loadInWorker, wantsWorker } from '../worker/load.js';

/** How a model is loaded. */
export interface LoadOptions extends SourceOptions {
  /** The runtime that holds the model. Default: one that the model owns. */
  runtime?: Runtime;
  /** Runs the model in a worker that the package starts, with the same interface. It cannot go with `runtime`. */
  worker?: boolean;
  /** Converts the weights to about 8.5 or 4.5 bits each while they load. Default: they stay as they are stored. */
  quantize?: 'q8' | 'q4';
}

/** How a language model is loaded. */
export interface LanguageModelOptions extends LoadOptions {
  /** The most tokens in a prompt and its reply together. Default: the model's own limit. */
  contextLength?: number;
}

/** Fetches a checkpoint and puts it on the GPU. Call `dispose` on the model to free it. */
export async function loadLanguageModel(source: Source, options?: LanguageModelOptions): Promise<LanguageModel> {
  if (wantsWorker(options)) return new LanguageModel(await loadInWorker('language', source, options));
  const wasm = await startWasm();
  const runtime = options?.runtime === undefined ? undefined : handleOf(options.runtime).share();
  return new LanguageModel(new LocalBackend(await wasm.loadLanguageModel(source, options, runtime)));
}
