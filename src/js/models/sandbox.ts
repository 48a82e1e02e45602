// Runs the wasm modules of `sandboxes/`: the text engine, which every model needs, and the grammar engine, which is
// fetched when a request first has a schema. `src/base/sandbox.rs` calls these classes.

import { HoldfastError } from '../errors.js';
import { compileWasm } from '../wasm-file.js';

const PAGE_BYTES = 1 << 16;
/** What the modules are linked with. */
const INITIAL_BYTES = 4 << 20;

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
    const memory = new WebAssembly.Memory({ initial: INITIAL_BYTES / PAGE_BYTES, maximum: maxBytes / PAGE_BYTES });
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
}

export async function loadSandbox(name: 'text' | 'grammar'): Promise<{ instantiate(maxBytes: number): Sandbox }> {
  const module = await compileWasm(name);
  return {
    instantiate(maxBytes) {
      try {
        return new Sandbox(module, maxBytes);
      } catch (cause) {
        const code = cause instanceof RangeError ? 'out-of-memory' : 'internal';
        throw new HoldfastError(code, `could not start the ${name} engine: ${String(cause)}`, { cause });
      }
    },
  };
}
