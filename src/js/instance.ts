// The main wasm instance, from its start to a trap.

import { HoldfastError, type HoldfastErrorCode } from './errors.js';
import { type Bindings, makeGlue } from './generated/glue.js';
import { openPath } from './models/disk.js';
import { loadSandbox } from './models/sandbox.js';
import { PAGE_BYTES } from './sandbox.js';
import { TrapGuard } from './trap-guard.js';
import { compileWasm, startFailure } from './wasm-file.js';

/** `runtime` is the `main` module without the code that only models run. */
export type MainModule = 'main' | 'runtime';

/** All the state of an instance that is not running: its memory, and the JavaScript values that it refers to. */
interface Exports extends WebAssembly.Exports {
  memory: WebAssembly.Memory;
  __wbindgen_externrefs: WebAssembly.Table;
  __wbindgen_start: () => void;
}

export class Instance {
  readonly #guard: TrapGuard;
  readonly #glue: ReturnType<typeof makeGlue>;
  /** Those of the `runtime` module, while that is the one that runs. */
  #withoutModels: Exports | undefined;

  private constructor(onTrap: (error: HoldfastError) => void) {
    this.#guard = new TrapGuard((error) => {
      this.#withoutModels = undefined;
      onTrap(error);
    });
    this.#glue = makeGlue(this.#guard.Promise);
  }

  static async start(name: MainModule, onTrap: (error: HoldfastError) => void): Promise<Instance> {
    const instance = new Instance(onTrap);
    const guard = instance.#guard;
    await instance.#instantiate(name, (exports) => {
      guard.watch(exports, instance.#glue.use);
      exports.__wbindgen_start();
      if (name === 'runtime') instance.#withoutModels = exports;
    });
    instance.#introducePackage();
    return instance;
  }

  get bindings(): Bindings {
    return this.#glue.bindings;
  }

  /** Moves the state of the `runtime` module into an instance of the `main` one. Every object stays valid. */
  async addModels(): Promise<void> {
    if (!this.#withoutModels) return;
    await this.#instantiate('main', (exports) => {
      // Another call, or a trap, may have come first.
      if (!this.#withoutModels) return;
      copyState(this.#withoutModels, exports);
      this.#guard.watch(exports, this.#glue.use);
      this.#withoutModels = undefined;
    });
  }

  async #instantiate(name: MainModule, prepare: (exports: Exports) => void): Promise<void> {
    const module = await compileWasm(name);
    try {
      prepare((await WebAssembly.instantiate(module, this.#glue.imports())).exports as Exports);
    } catch (cause) {
      throw startFailure("Holdfast's wasm", cause);
    }
  }

  /** `src/base/package.rs` is the other side. */
  #introducePackage(): void {
    this.bindings.setup({
      makeError: (code: HoldfastErrorCode, message: string, promptTokens?: number, contextLength?: number) =>
        new HoldfastError(code, message, { promptTokens, contextLength }),
      loadSandbox,
      startCpu: async () => (await import('./cpu/device.js')).CpuDevice.start(),
      openPath,
      hold: (resource: object, end: string) => this.#guard.hold(resource, end),
      letGo: (resource: object) => this.#guard.letGo(resource),
    });
  }
}

function copyState(from: Exports, to: Exports): void {
  to.memory.grow((from.memory.buffer.byteLength - to.memory.buffer.byteLength) / PAGE_BYTES);
  new Uint8Array(to.memory.buffer).set(new Uint8Array(from.memory.buffer));
  const [values, copies] = [from.__wbindgen_externrefs, to.__wbindgen_externrefs];
  copies.grow(values.length - copies.length);
  for (let index = 0; index < values.length; index++) copies.set(index, values.get(index));
}
