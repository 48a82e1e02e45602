// Runs the grammar engine, a second wasm module that is fetched when a request first has a schema.

import { HoldfastError } from '../errors.js';
import { loadWasmFile, onFirstUse } from '../wasm-file.js';

type Command = 'check' | 'vocabulary' | 'begin' | 'mask' | 'accept';

/** See `grammar/src/lib.rs`. */
type Exports = Record<Command | 'output' | 'output_length', () => number> & {
  memory: WebAssembly.Memory;
  input(length: number): number;
};

/** An instance of the engine, with a memory of its own. */
class Sandbox {
  /** Whether a call has trapped, and so may have left the memory in any state. */
  broken = false;
  readonly #exports: Exports;

  constructor(instance: WebAssembly.Instance) {
    this.#exports = instance.exports as Exports;
  }

  /** Returns the command's output, which lasts until the next call, or throws the reason for its failure. */
  call(command: Command, input: Uint8Array): Uint8Array {
    const engine = this.#exports;
    let succeeded: number;
    try {
      this.#view(engine.input(input.length), input.length).set(input);
      succeeded = engine[command]();
    } catch {
      this.broken = true;
      throw new Error('it is malformed, or too large or complex');
    }
    const output = this.#view(engine.output(), engine.output_length());
    if (!succeeded) throw new Error(new TextDecoder().decode(output));
    return output;
  }

  #view(address: number, length: number): Uint8Array {
    return new Uint8Array(this.#exports.memory.buffer, address >>> 0, length);
  }
}

const compile = /* @__PURE__ */ onFirstUse(async () => WebAssembly.compile(await loadWasmFile('grammar')));

export async function startSandbox(): Promise<Sandbox> {
  try {
    return new Sandbox(await WebAssembly.instantiate(await compile()));
  } catch (cause) {
    if (cause instanceof HoldfastError) throw cause;
    const code = cause instanceof RangeError ? 'out-of-memory' : 'internal';
    throw new HoldfastError(code, `could not start the grammar engine: ${String(cause)}`, { cause });
  }
}
