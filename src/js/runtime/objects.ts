// The wrappers through which an app holds the runtime's objects. Counts and scopes live in the wasm.

/// <reference lib="esnext.disposable" preserve="true" />

import type { Bridge } from './bridge.js';
import { Unwrapped } from '../unwrapped.js';

/** TVM's index for each type. */
const TYPE_INDEX: Record<string, number> = { 'ffi.Function': 68, 'ffi.Shape': 69, 'ffi.Tensor': 70, 'ffi.Array': 71 };
const OBJECT_TYPE_INDEX = 64;

/**
 * Owns one reference to an object of a runtime. The reference ends with `dispose`, with the scope that the wrapper is
 * attached to, or, if it is detached, when the wrapper is garbage-collected. Any use after that throws `disposed`.
 */
export class TVMObject extends Unwrapped {
  /** @internal */
  declare readonly bridge: Bridge;
  /** @internal */
  declare readonly ticket: number;

  /** @internal */
  constructor(bridge: Bridge, ticket: number) {
    super();
    this.bridge = bridge;
    this.ticket = ticket;
  }

  /** Gives up this wrapper's reference. Other owners are not affected, and a second call does nothing. */
  dispose(): void {
    this.bridge.handle.release(this.ticket);
  }

  /** The same as `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /**
   * The object's identity within its runtime: equal for all wrappers of one object, and never reused.
   * @param requireNotNull With `false`, a disposed wrapper gives 0 and does not throw.
   */
  getHandle(requireNotNull = true): number {
    const { handle } = this.bridge;
    return requireNotNull || handle.is_live(this.ticket) ? handle.handle_of(this.ticket) : 0;
  }

  /** The name of the object's type, such as `ffi.Tensor`. */
  typeKey(): string {
    return this.bridge.handle.type_key(this.ticket);
  }

  /** The number of the object's type. */
  typeIndex(): number {
    return TYPE_INDEX[this.typeKey()] ?? OBJECT_TYPE_INDEX;
  }

  /** How many references the object has: wrappers, arrays and caches. */
  useCount(): number {
    return this.bridge.handle.use_count(this.ticket);
  }
}

/** An immutable tuple of integers, from `Runtime.makeShapeTuple`. */
export class ShapeTuple extends TVMObject {
  /** A copy of the integers. */
  toArray(): number[] {
    return Array.from(this.bridge.handle.shape_items(this.ticket));
  }
}

/** An immutable sequence, from `Runtime.makeTVMArray`. It keeps the objects in it alive. */
export class TVMArray extends TVMObject {
  /** The number of items. */
  size(): number {
    return this.bridge.handle.array_size(this.ticket);
  }

  /** The item at `index`. An object comes as a new wrapper in the current scope. */
  get(index: number): unknown {
    return this.bridge.fromWire(this.bridge.handle.array_get(this.ticket, index));
  }
}

/** A number that was checked against a dtype, from `Runtime.scalar`. Functions and arrays receive its value. */
export class Scalar {
  /** The number. */
  readonly value: number | bigint;
  /** The type that it fits. */
  readonly dtype: string;

  /** @internal */
  constructor(value: number | bigint, dtype: string) {
    this.value = value;
    this.dtype = dtype;
  }
}

/**
 * A function that is an object of the runtime. It takes and returns numbers, bigints, booleans, strings, `null`,
 * `undefined`, `Uint8Array`s, scalars, devices, functions, arrays and the runtime's objects.
 */
export interface PackedFunc extends Pick<TVMObject, keyof TVMObject> {
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- only the caller knows what a function returns
  (...args: unknown[]): any;
}
