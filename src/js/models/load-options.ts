// What the functions that load a model take.

import type { Runtime } from '../runtime/runtime.js';

/**
 * Where a model's files are:
 * - `'owner/name'`, `'owner/name:Q4_K_M'` or `'owner/name/file.gguf'` on the hub, or the address of a page there;
 * - the URL of a folder or of a `.gguf` file (a relative one starts with `./` or `/`);
 * - local files, from a file input, a drop or `showDirectoryPicker()`;
 * - in Node, the path of a folder or of a `.gguf` file.
 */
export type Source = string | URL | File | File[] | FileList | FileSystemDirectoryHandle;

/** How far a load has come. */
export interface LoadProgress {
  /** `'weights'` while the weights go to the GPU. */
  phase: string;
  /** Bytes done, from the network or the cache. It never goes back, and ends at `total`. */
  loaded: number;
  total: number;
}

/** Configs and headers are read, then the weights arrive, and then the shaders and the tokenizer are finished. */
export type LoadPhase = 'files' | 'weights' | 'kernels';

/** How a model's files are fetched. */
export interface SourceOptions {
  /** Whether downloads are kept in the browser's storage, and read from it. Default: `true`. */
  cache?: boolean;
  /** The branch, tag or commit of a model on the hub. Default: `'main'`. */
  revision?: string;
  /** The hub's URL, for a mirror. Default: `'https://huggingface.co'`. */
  hub?: string;
  /** An access token for private and gated models. It is sent to the hub's origin alone, and never stored. */
  token?: string;
  /** Asks the source for a newer version. A cached one stays until that is whole. Default: `false`. */
  update?: boolean;
  /** Stops the load, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Called as bytes arrive. What it throws ends the load. */
  onProgress?(progress: LoadProgress): void;
}

/** How a model is loaded. */
export interface LoadOptions extends SourceOptions {
  /**
   * Where the model runs. `'auto'` is the CPU where there is no hardware adapter. Image models and a `runtime` need
   * WebGPU. Default: `'webgpu'`.
   */
  backend?: 'webgpu' | 'cpu' | 'auto';
  /** The runtime that holds the model. Default: one that the model owns. */
  runtime?: Runtime;
  /** The most memory, in bytes, of the runtime that the model owns. Default: no limit, but 1 GiB on iOS. */
  memoryBudget?: number;
  /** Runs the model in a worker that the package starts, with the same interface. It cannot go with `runtime`. */
  worker?: boolean;
  /** Converts the weights to about 8.5 or 4.5 bits each while they load. Default: they stay as they are stored. */
  quantize?: 'q8' | 'q4';
  /** Called as each phase of the load begins. What it throws ends the load. */
  onPhase?(name: LoadPhase): void;
}

/**
 * How an image model is loaded. A part that is named is read from there, and not from the diffusers folder: from a GGUF
 * file, a single safetensors file or a folder. All options but `revision` apply to its download.
 */
export interface ImageModelOptions extends LoadOptions {
  transformer?: Source;
  textEncoder?: Source;
  vae?: Source;
}

/** How a language model is loaded. */
export interface LanguageModelOptions extends LoadOptions {
  /** The most tokens in a prompt and its reply together. Default: the model's own limit. */
  contextLength?: number;
  /** How many replies are written at once, from 1 to 32. The others wait their turn. Default: 8. */
  parallel?: number;
  /** Checks several tokens a step where a reply repeats earlier text. The reply is the same. Default: `true`. */
  speculate?: boolean;
  /** A LoRA as PEFT saves it. It works on quantised weights too. All options but `revision` apply to its download. */
  adapter?: Source;
}

/** The options of a load, for a call that takes a model of any kind. */
export type AnyModelOptions = LanguageModelOptions & ImageModelOptions;
