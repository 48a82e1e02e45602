// Runs the wasm modules of `sandboxes/`: the text engine, which every model needs, and the grammar engine, which is
// fetched when a request first has a schema. `src/base/sandbox.rs` calls these classes.

import { PAGE_BYTES, compileWasm, startFailure } from '../wasm-file.js';

/** What the modules are linked with. */
const INITIAL_BYTES = 4 << 20;
/** How much memory is copied between two turns of the event loop. */
const COPIED_AT_ONCE = 16 << 20;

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

const limitsOf = (maxBytes: number): WebAssembly.MemoryDescriptor => ({
  initial: INITIAL_BYTES / PAGE_BYTES,
  maximum: maxBytes / PAGE_BYTES,
});

/** See `sandboxes/protocol`. */
type Exports = Record<string, () => number> & {
  input(length: number): number;
  output(): number;
  output_length(): number;
};

class Sandbox {
  /** A trap may leave the memory in any state, so it is let go. */
  #instance: { exports: Exports; memory: WebAssembly.Memory } | undefined;

  constructor(module: WebAssembly.Module, maxBytes: number) {
    const memory = new WebAssembly.Memory(limitsOf(maxBytes));
    this.#instance = { exports: new WebAssembly.Instance(module, { env: { memory } }).exports as Exports, memory };
  }

  get broken(): boolean {
    return !this.#instance;
  }

  /** Returns the command's output, which lasts until the next call, or throws the reason for its failure. */
  call(command: string, input: Uint8Array): Uint8Array {
    let succeeded: number | undefined;
    let output: Uint8Array;
    try {
      const { exports, memory } = this.#instance!;
      const view = (address: number, length: number) => new Uint8Array(memory.buffer, address >>> 0, length);
      view(exports.input(input.length), input.length).set(input);
      succeeded = exports[command]?.();
      output = view(exports.output(), exports.output_length());
    } catch {
      this.#instance = undefined;
      throw new Error('it is malformed, or too large or complex');
    }
    if (!succeeded) throw new Error(new TextDecoder().decode(output));
    return output;
  }

  /** Makes a new instance equal to the one that `image` was copied from. Between calls, memory is all their state. */
  async restore(image: ArrayBuffer): Promise<this> {
    const { memory } = this.#instance!;
    memory.grow((image.byteLength - memory.buffer.byteLength) / PAGE_BYTES);
    for (let start = 0; start < image.byteLength; start += COPIED_AT_ONCE) {
      new Uint8Array(memory.buffer).set(new Uint8Array(image).subarray(start, start + COPIED_AT_ONCE), start);
      await new Promise((resolve) => setTimeout(resolve));
    }
    return this;
  }
}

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
