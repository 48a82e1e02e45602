// An instance of a wasm module of `sandboxes/`, with a bounded memory of its own.

export const PAGE_BYTES = 1 << 16;
/** What the modules are linked with. */
const INITIAL_BYTES = 4 << 20;
/** How much memory is copied between two turns of the event loop. */
const COPIED_AT_ONCE = 16 << 20;

export const limitsOf = (maxBytes: number): WebAssembly.MemoryDescriptor => ({
  initial: INITIAL_BYTES / PAGE_BYTES,
  maximum: maxBytes / PAGE_BYTES,
});

/** See `sandboxes/protocol`. */
type Exports = Record<string, () => number> & {
  input(length: number): number;
  output(): number;
  output_length(): number;
};

export class Sandbox {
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
