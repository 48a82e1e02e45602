// An instance of the CPU's wasm module, with its memory, its helpers and its queue. `src/cpu` calls this class.

import { PAGE_BYTES } from '../sandbox.js';
import { compileWasm, startFailure } from '../wasm-file.js';
import { WorkQueue } from './queue.js';
import { type Helper, availableThreads, instantiate, startHelper } from './threads.js';

/** What the module is linked with. */
const INITIAL_BYTES = 2 << 20;
const MAX_BYTES = 2 ** 32;
/** For the module's own plans and stacks, and for the gaps between tensors. */
const RESERVED_BYTES = 64 << 20;
const STACK_BYTES = 256 << 10;
/** How much memory is zeroed or copied between two looks at the clock. */
const AT_ONCE = 2 << 20;

/** A module with one instruction of relaxed SIMD. */
const RELAXED_PROBE = 'AGFzbQEAAAABBQFgAAF7AwIBAAoPAQ0AQQH9D0EC/Q/9gAIL';

/** See `cpu/kernels/src/lib.rs`. */
interface Exports {
  allocate(bytes: number): number;
  release(address: number, bytes: number): void;
  new_plan(program: number, bytes: number, threads: number): number;
  scratch_bytes(plan: number): number;
  drop_plan(plan: number): void;
  start(plan: number, scratch: number): void;
  work(deadline: number): number;
  cancel(): void;
  close(): void;
}

interface Instance {
  module: WebAssembly.Module;
  memory: WebAssembly.Memory;
  exports: Exports;
  /** They start with the first allocation, so that a load that was aborted before it leaves no thread behind. */
  helpers?: (Helper | undefined)[];
}

/** Shared memory reserves its greatest size at once, which a phone may refuse. */
function reserveMemory(bytes = MAX_BYTES): [WebAssembly.Memory, number] {
  try {
    const limits = { initial: INITIAL_BYTES / PAGE_BYTES, maximum: bytes / PAGE_BYTES, shared: true };
    return [new WebAssembly.Memory(limits), bytes];
  } catch (error) {
    if (bytes <= 4 * RESERVED_BYTES) throw error;
    return reserveMemory(bytes / 2);
  }
}

export class CpuDevice {
  /** The bytes that tensors may take. */
  readonly capacity: number;
  readonly threads: number;
  readonly #queue = new WorkQueue(() => this.destroy());
  /** It is let go at the end, so that the memory is too, whoever still refers to the device. */
  #instance: Instance | undefined;

  private constructor(module: WebAssembly.Module, threads: number) {
    const [memory, bytes] = reserveMemory();
    this.capacity = bytes - RESERVED_BYTES;
    this.threads = threads;
    this.#instance = { module, memory, exports: instantiate(module, memory).exports as unknown as Exports };
  }

  static async start({
    threads = availableThreads(),
    relaxed = WebAssembly.validate(Uint8Array.from(atob(RELAXED_PROBE), (letter) => letter.charCodeAt(0))),
  } = {}): Promise<CpuDevice> {
    const module = await compileWasm(relaxed ? 'cpu-relaxed' : 'cpu');
    try {
      return new CpuDevice(module, threads);
    } catch (cause) {
      throw startFailure('the CPU back end', cause);
    }
  }

  /** Why it works no more, if so. */
  get failure(): string | undefined {
    return this.#queue.failure;
  }

  /** The address of memory that is zero for all that is queued later, or 0. */
  allocate(bytes: number): number {
    if (!this.#instance) return 0;
    this.#instance.helpers ??= this.#startHelpers(this.#instance);
    const address = this.#instance.exports.allocate(bytes) >>> 0;
    if (address) this.#inPieces(bytes, (start, count) => this.#bytes(address + start, count).fill(0));
    return address;
  }

  release(address: number, bytes: number): void {
    this.#queue.add(() => this.#instance?.exports.release(address, bytes));
  }

  write(address: number, bytes: Uint8Array): void {
    const kept = this.#queue.isEmpty ? bytes : bytes.slice();
    this.#queue.add(() => this.#bytes(address, kept.length).set(kept));
  }

  copy(from: number, to: number, bytes: number): void {
    this.#inPieces(bytes, (start, count) => this.#bytes(to + start, count).set(this.#bytes(from + start, count)));
  }

  read(address: number, bytes: number): Promise<Uint8Array> {
    return new Promise((resolve, reject) => {
      this.#queue.add(() => resolve(this.#bytes(address, bytes).slice()), reject);
    });
  }

  /** The address of a plan, or 0 if there is no room for one. */
  newPlan(program: Uint8Array): number {
    const exports = this.#instance?.exports;
    const address = (exports?.allocate(program.length) ?? 0) >>> 0;
    if (!exports || !address) return 0;
    try {
      this.#bytes(address, program.length).set(program);
      return exports.new_plan(address, program.length, this.threads);
    } catch {
      // The module traps when an allocation of its own fails.
      return 0;
    } finally {
      exports.release(address, program.length);
    }
  }

  scratchBytes(plan: number): number {
    return this.#instance?.exports.scratch_bytes(plan) ?? 0;
  }

  dropPlan(plan: number): void {
    this.#queue.add(() => this.#instance?.exports.drop_plan(plan));
  }

  run(plan: number, scratch: number): { cancel(): void } {
    let [isStarted, isCancelled] = [false, false];
    this.#queue.addLong((deadline) => {
      const exports = this.#instance?.exports;
      if (!isStarted) exports?.start(plan, scratch);
      isStarted = true;
      if (isCancelled) exports?.cancel();
      return exports?.work(deadline) !== 0;
    });
    return { cancel: () => void (isCancelled = true) };
  }

  destroy(): void {
    const instance = this.#instance;
    this.#instance = undefined;
    instance?.exports.close();
    instance?.helpers?.forEach((helper) => helper?.terminate());
    this.#queue.stop('it was destroyed');
  }

  #startHelpers({ module, memory, exports }: Instance): (Helper | undefined)[] {
    return Array.from({ length: this.threads - 1 }, (_, index) => {
      const job = { module, memory, thread: index + 1, stackEnd: exports.allocate(STACK_BYTES) + STACK_BYTES };
      return startHelper(job, (cause) => this.#queue.stop(cause));
    });
  }

  #bytes(address: number, count: number): Uint8Array {
    return new Uint8Array(this.#instance!.memory.buffer, address, count);
  }

  #inPieces(bytes: number, action: (start: number, count: number) => void): void {
    let start = 0;
    this.#queue.addLong(() => {
      action(start, Math.min(AT_ONCE, bytes - start));
      return (start += AT_ONCE) >= bytes;
    });
  }
}
