// Starts the text engine, which every model needs, and the grammar engine, which is fetched when a request first has a
// schema. `src/base/sandbox.rs` is the caller.

import { Sandbox, limitsOf } from '../sandbox.js';
import { compileWasm, startFailure } from '../wasm-file.js';

/** Runs one command in an instance of its own, and hands over a copy of the memory. Any failure is an `error` event. */
const WORKER_SCRIPT = `self.onmessage = ({ data: { module, limits, command, input } }) => {
  const memory = new WebAssembly.Memory(limits);
  const { exports } = new WebAssembly.Instance(module, { env: { memory } });
  const address = exports.input(input.length) >>> 0;
  new Uint8Array(memory.buffer).set(input, address);
  if (!exports[command]()) throw new Error('the command failed');
  const image = memory.buffer.slice(0);
  self.postMessage(image, [image]);
};`;

async function memoryAfter(job: object): Promise<ArrayBuffer> {
  const url = URL.createObjectURL(new Blob([WORKER_SCRIPT], { type: 'text/javascript' }));
  let worker: Worker | undefined;
  try {
    return await new Promise((resolve, reject) => {
      worker = new Worker(url, { type: 'module' });
      worker.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => resolve(data);
      worker.onerror = (event) => {
        event.preventDefault();
        reject(new Error(event.message));
      };
      worker.postMessage(job);
    });
  } finally {
    worker?.terminate();
    URL.revokeObjectURL(url);
  }
}

interface SandboxModule {
  instantiate(maxBytes: number): Sandbox;
  /** An instance that has run a command in a worker. It rejects where no worker can start, or the command fails. */
  instantiateAfter(maxBytes: number, command: string, input: Uint8Array): Promise<Sandbox>;
}

export async function loadSandbox(name: 'text' | 'grammar'): Promise<SandboxModule> {
  const module = await compileWasm(name);
  return {
    instantiate(maxBytes) {
      try {
        return new Sandbox(module, maxBytes);
      } catch (cause) {
        throw startFailure(`the ${name} engine`, cause);
      }
    },
    async instantiateAfter(maxBytes, command, input) {
      const image = await memoryAfter({ module, limits: limitsOf(maxBytes), command, input });
      return new Sandbox(module, maxBytes).restore(image);
    },
  };
}
