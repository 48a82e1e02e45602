/**
 * The base of the classes that have private fields, or identities that matter. A proxy has neither, and Vue's `ref`
 * and `reactive` leave an object unwrapped if it has a tag of its own.
 */
export class Unwrapped {
  /** @internal */
  get [Symbol.toStringTag](): string {
    return 'HoldfastObject';
  }
}
