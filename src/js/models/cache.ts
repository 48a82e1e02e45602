import type { AnyModelOptions, Source, SourceOptions } from './load-options.js';
import { compileWasm } from '../wasm-file.js';
import { startWasm } from '../wasm.js';

/** A model in this origin's cache. */
export interface CachedModel {
  /** The hub id or the URL. */
  source: string;
  /** The hub's URL, for a hub id. */
  hub?: string;
  /** The revision that was asked for, for a hub id. */
  revision?: string;
  /** The storage that it takes. */
  bytes: number;
  /** Whether it loads without a network. If not, the next load goes on from what is there. */
  complete: boolean;
}

/** The models in this origin's cache, unfinished downloads included. It is empty where there is no storage. */
export async function listCachedModels(): Promise<CachedModel[]> {
  // A model that is listed as complete has to load with no network, so this fetches the rest of the code that it needs.
  const [wasm] = await Promise.all([startWasm(), compileWasm('text').catch(() => undefined)]);
  return (await wasm.listCachedModels()) as CachedModel[];
}

/**
 * Removes a model from the cache, and resolves to whether it was there. Loaded models go on working.
 *
 * Every revision and hub is removed unless `options` names one: `deleteCachedModel(model.source, model)` removes
 * exactly one item of {@link listCachedModels}.
 */
export async function deleteCachedModel(
  source: Source,
  options?: Pick<SourceOptions, 'hub' | 'revision'>,
): Promise<boolean> {
  return (await startWasm()).deleteCachedModel(source, options);
}

/**
 * Puts a model of any kind in the cache, so that it then loads with no network. It needs no GPU, and rejects with
 * `out-of-memory` if storage cannot hold the model. With `update`, it fetches a newer version.
 */
export async function downloadModel(source: Source, options?: AnyModelOptions): Promise<void> {
  return (await startWasm()).downloadModel(source, options);
}

/** Asks the source whether its files differ from the cached ones. It is `false` for a model that is not cached. */
export async function checkForUpdate(source: Source, options?: SourceOptions): Promise<boolean> {
  return (await startWasm()).checkForUpdate(source, options);
}
