/**
 * Where a model's files are:
 * - `'owner/name'` or `'owner/name/file.gguf'` on the hub;
 * - the URL of a folder or of a `.gguf` file (a relative one starts with `./` or `/`);
 * - local files, from a file input, a drop or `showDirectoryPicker()`.
 */
export type Source = string | URL | File[] | FileList | FileSystemDirectoryHandle;

/** How far a load has come. */
export interface LoadProgress {
  /** `'weights'` while the weights go to the GPU. */
  phase: string;
  /** Bytes done, from the network or the cache. It never goes back, and ends at `total`. */
  loaded: number;
  total: number;
}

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
  /** Stops the load, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Called as bytes arrive. What it throws ends the load. */
  onProgress?(progress: LoadProgress): void;
}
