// What every kind of model has.

import type { RuntimeStats } from '../runtime/types.js';
import type { Backend } from './backend.js';

/** A loaded model. It holds GPU memory until it is disposed. */
export abstract class Model {
  /**
   * A function, and no private field: a reactive store such as Vue's calls methods on a proxy, which has no private
   * fields, and wraps every object that it reaches.
   * @internal
   */
  protected readonly backend: () => Backend;

  /** @internal */
  constructor(backend: Backend) {
    this.backend = () => backend;
  }

  /** The counters of the model's runtime, in a worker too. On an app's runtime they include all else that is on it. */
  async stats(): Promise<RuntimeStats> {
    return this.backend().call('stats', { json: 'null' });
  }

  /** Frees the model's GPU memory. Pending and later calls reject with `disposed`. A second call does nothing. */
  dispose(): void {
    this.backend().dispose();
  }

  /** The same as `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }
}
