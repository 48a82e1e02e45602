import type { Source, SourceOptions } from './load-options.js';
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
  return (await (await startWasm()).listCachedModels()) as CachedModel[];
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
