// Turns the app's values into what the wasm takes, and back.

import { MAX_ITEMS, invalidArgument } from '../arguments.js';
import { HoldfastError } from '../errors.js';
import { type PackedFunc, Scalar, ShapeTuple, TVMArray, TVMObject } from './objects.js';
import { CPU, DLDevice, Tensor, WEBGPU } from './tensor.js';
import type { wasm } from '../wasm.js';

/** A value as it crosses the boundary. `src/bindings/value.rs` is the other side. */
type Wire =
  | undefined
  | null
  | boolean
  | number
  | bigint
  | string
  | Uint8Array
  | Wire[]
  | ((args: Wire[]) => Wire)
  | { ticket: number; type?: string }
  | { device: number };

/** Bounds the recursion into plain arrays, which may hold themselves. */
const MAX_NESTING = 64;

/** The wrapper behind each packed function. */
const cells = new WeakMap<object, TVMObject>();

export function wrapperOf(value: unknown): TVMObject | undefined {
  if (value instanceof TVMObject) return value;
  return typeof value === 'function' ? cells.get(value) : undefined;
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as { then?: unknown } | null | undefined)?.then === 'function';
}

/** Refuses the promise of a function that had to be synchronous. */
export function refuseAsync(place: string, promise?: PromiseLike<unknown>): never {
  // It will probably fail on its disposed objects, and nobody is left to hear that.
  promise?.then(undefined, () => undefined);
  const advice = 'its scope would end at the first await. Detach what must outlive the scope, and await outside it';
  const message = `${place}: expected a synchronous function, found an async one: ${advice}`;
  throw new HoldfastError('invalid-argument', message);
}

/** What one runtime and all its wrappers share. */
export class Bridge {
  readonly handle: wasm.RuntimeHandle;
  readonly cpu = new DLDevice(this, CPU);
  readonly webgpu = new DLDevice(this, WEBGPU);
  readonly #watched = new WeakSet<TVMObject>();
  readonly #forgotten = new FinalizationRegistry<number>((ticket) => this.handle.release(ticket));

  constructor(handle: wasm.RuntimeHandle) {
    this.handle = handle;
  }

  /** Releases a wrapper's reference when it is collected. Only a detached one needs this: a scope frees the rest. */
  watch(wrapper: TVMObject): void {
    if (this.#watched.has(wrapper)) return;
    this.#watched.add(wrapper);
    this.#forgotten.register(wrapper, wrapper.ticket);
  }

  /** The ticket of a wrapper, which must be of this runtime. */
  ticketOf(wrapper: TVMObject, place: string): number {
    if (wrapper.bridge === this) return wrapper.ticket;
    const message = `${place}: expected an object of this runtime, found another runtime's`;
    throw new HoldfastError('invalid-argument', message);
  }

  tensorTicket(tensor: unknown, place: string): number {
    if (tensor instanceof Tensor) return this.ticketOf(tensor, place);
    throw invalidArgument(place, 'a Tensor', tensor);
  }

  toWire(value: unknown, place: string, nesting = 0, count = { items: 0 }): Wire {
    const wrapper = wrapperOf(value);
    if (wrapper) return { ticket: this.ticketOf(wrapper, place) };
    if (typeof value === 'function') return this.#callback(value as (...args: unknown[]) => unknown);
    if (value === null || (typeof value !== 'object' && typeof value !== 'symbol')) return value as Wire;
    if (value instanceof Uint8Array) return value;
    if (value instanceof Scalar) return value.value;
    if (value instanceof DLDevice) return { device: value.deviceType };
    if (!Array.isArray(value)) {
      throw invalidArgument(place, 'a primitive, a Uint8Array, an array, a function or a runtime object', value);
    }
    if (nesting > MAX_NESTING) {
      throw new HoldfastError('invalid-argument', `plain arrays may nest ${MAX_NESTING} deep, found more at ${place}`);
    }
    count.items += value.length;
    if (count.items > MAX_ITEMS) throw invalidArgument(place, `at most ${MAX_ITEMS} items in all`, count.items);
    return Array.from(value, (item, index) => this.toWire(item, `${place}[${index}]`, nesting + 1, count));
  }

  fromWire(wire: Wire): unknown {
    if (typeof wire !== 'object' || wire === null || wire instanceof Uint8Array || Array.isArray(wire)) return wire;
    if ('device' in wire) return wire.device === CPU ? this.cpu : this.webgpu;
    switch (wire.type) {
      case 'ffi.Shape':
        return new ShapeTuple(this, wire.ticket);
      case 'ffi.Array':
        return new TVMArray(this, wire.ticket);
      case 'ffi.Tensor':
        return new Tensor(this, wire.ticket);
      case 'ffi.Function':
        return this.packedFunc(wire.ticket);
      default:
        return new TVMObject(this, wire.ticket);
    }
  }

  packedFunc(ticket: number): PackedFunc {
    const cell = new TVMObject(this, ticket);
    const call = (...args: unknown[]) =>
      this.fromWire(this.handle.call(cell.ticket, this.toWire(args, 'arguments') as Wire[]));
    cells.set(call, cell);
    return Object.assign(call, {
      dispose: () => cell.dispose(),
      [Symbol.dispose]: () => cell.dispose(),
      getHandle: (requireNotNull?: boolean) => cell.getHandle(requireNotNull),
      typeKey: () => cell.typeKey(),
      typeIndex: () => cell.typeIndex(),
      useCount: () => cell.useCount(),
    }) as PackedFunc;
  }

  #callback(callback: (...args: unknown[]) => unknown): Wire {
    return (args) => {
      const result = callback(...args.map((wire) => this.fromWire(wire)));
      if (isThenable(result)) refuseAsync('a packed function', result);
      return this.toWire(result, "a packed function's result");
    };
  }
}
