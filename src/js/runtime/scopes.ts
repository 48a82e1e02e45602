// Moves wrappers, and the app's own disposables, between scopes.

import { checkFunction, invalidArgument } from '../arguments.js';
import { type Bridge, isThenable, refuseAsync, wrapperOf } from './bridge.js';
import { HoldfastError } from '../errors.js';
import { readings } from './tensor.js';

/** Anything that a scope can dispose: an object of the runtime, a kernel, a model or an object of the app's. */
export interface Scopeable {
  dispose(): void;
}

export class Scopes {
  readonly #bridge: Bridge;
  /** The ticket that stands in a scope for each attached disposable that is no wrapper. */
  readonly #guests = new WeakMap<Scopeable, number>();

  constructor(bridge: Bridge) {
    this.#bridge = bridge;
  }

  within<T>(action: () => T): T {
    checkFunction('withNewScope', action);
    if (Object.prototype.toString.call(action) === '[object AsyncFunction]') refuseAsync('withNewScope');
    const outer = this.#bridge.handle.enter_scope();
    try {
      const result = action();
      return isThenable(result) && !readings.has(result) ? refuseAsync('withNewScope', result) : result;
    } finally {
      this.#bridge.handle.leave_scope(outer);
    }
  }

  attach(object: Scopeable): void {
    const { handle } = this.#bridge;
    const ticket = this.#find(object, 'attachToCurrentScope');
    if (ticket !== undefined) return handle.attach(ticket);
    const guest = handle.attach_guest(() => object.dispose());
    this.#guests.set(object, guest);
  }

  detach(object: Scopeable): void {
    const ticket = this.#attached(object, 'detachFromCurrentScope');
    this.#bridge.handle.detach(ticket);
    const wrapper = wrapperOf(object);
    if (wrapper) this.#bridge.watch(wrapper);
    else this.#bridge.handle.release(ticket);
  }

  moveToParent(object: Scopeable): void {
    this.#bridge.handle.move_to_parent(this.#attached(object, 'moveToParentScope'));
  }

  #find(object: Scopeable, call: string): number | undefined {
    const wrapper = wrapperOf(object);
    if (wrapper) return this.#bridge.ticketOf(wrapper, call);
    if (typeof object?.dispose !== 'function') throw invalidArgument(call, 'an object with a dispose method', object);
    const ticket = this.#guests.get(object);
    return ticket !== undefined && this.#bridge.handle.is_live(ticket) ? ticket : undefined;
  }

  #attached(object: Scopeable, call: string): number {
    const ticket = this.#find(object, call);
    if (ticket !== undefined) return ticket;
    const message = `${call}: expected an object of the current scope, found a detached one`;
    throw new HoldfastError('invalid-argument', message);
  }
}
