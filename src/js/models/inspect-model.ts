import { handleOf } from '../runtime/runtime.js';
import { startWasm } from '../wasm.js';
import type { AnyModelOptions, Source } from './load-options.js';

/** What loading a model would take. */
export interface ModelInfo {
  /** Which function loads it. */
  kind: 'language' | 'embedding' | 'rerank' | 'image';
  /** The config's `model_type`, such as `'llama'`, or an image model's pipeline class. */
  architecture: string;
  /** The weights that the model uses, tied ones counted once. */
  parameters: number;
  /** The option, or else the model's own limit on this device. For other kinds, the most tokens of an input. */
  contextLength: number;
  /** The stored size of those weights, which is the `total` that a load's progress reports. */
  downloadBytes: number;
  /** Their size on the GPU, under `quantize`. */
  gpuBytes: number;
  /** The weights with all that running them takes: for a full context, the largest batch, or an image of 1024 px. */
  requiredBytes: number;
  /**
   * Whether there is a device for that, and it keeps to `memoryBudget` and the device's limits. No browser tells how
   * much memory a GPU has, so without a budget a load may still run out.
   */
  fits: boolean;
  /** Whether it loads without a network. */
  cached: boolean;
}

/**
 * Measures a model from its config and the headers of its weight files, under the options of a load. It needs no GPU,
 * stores nothing, and rejects as a load would for a model whose architecture or tensors are wrong.
 */
export async function inspectModel(source: Source, options?: AnyModelOptions): Promise<ModelInfo> {
  const runtime = options?.runtime == null ? undefined : handleOf(options.runtime);
  return (await (await startWasm()).inspectModel(source, options, runtime?.share())) as ModelInfo;
}
