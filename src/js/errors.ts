/** What went wrong, as an app would branch on it. */
export type HoldfastErrorCode =
  | 'webgpu-unavailable'
  | 'device-lost'
  | 'out-of-memory'
  | 'disposed'
  | 'no-scope'
  | 'invalid-argument'
  | 'shape-mismatch'
  | 'kernel-compile'
  | 'network'
  | 'invalid-model'
  | 'unsupported-model'
  | 'context-overflow'
  | 'internal';

/**
 * Every failure of the package, but for an abort, which rejects with the signal's reason.
 * The message says what was expected, what was found and where.
 */
export class HoldfastError extends Error {
  override readonly name = 'HoldfastError';

  /** The kind of failure. Branch on this, not on the message. */
  readonly code: HoldfastErrorCode;

  constructor(code: HoldfastErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }
}

/** @internal */
export function asHoldfastError(error: unknown): HoldfastError {
  return error instanceof HoldfastError ? error : new HoldfastError('internal', String(error));
}
