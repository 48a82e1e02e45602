// Where the worker's script is. The build keeps these paths as they are, so this file lies at the package's root.

/** Bundlers look for exactly this expression. */
export const workerFromFile = (): Worker =>
  new Worker(new URL('./generated/worker.js', import.meta.url), { type: 'module' });

export const importWorkerScript = (): Promise<{ default: string }> => import('./generated/embedded-worker.js');
