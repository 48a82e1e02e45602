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

/** The sizes of a `context-overflow`. */
interface Sizes {
  promptTokens?: number | undefined;
  contextLength?: number | undefined;
}

/** A message about a wrong argument begins with its place, which may follow the name of the call. */
const PLACE = /^(?:\w+: )?([\w.[\]]+)(?: is not supported)?:/;

/**
 * Every failure of the package, but for an abort, which rejects with the signal's reason.
 * The message says what was expected, what was found and where.
 */
export class HoldfastError extends Error {
  override readonly name = 'HoldfastError';

  /** The kind of failure. Branch on this, not on the message. */
  readonly code: HoldfastErrorCode;

  /** On `invalid-argument` and `context-overflow`: what was wrong, such as `'messages[2].role'`, if one thing was. */
  declare readonly param?: string;
  /** On `context-overflow`. Counting stops early in a prompt over 64 kB, which then has at least this many. */
  declare readonly promptTokens?: number;
  /** On `context-overflow`: the most tokens that the model takes, a reply's included. */
  declare readonly contextLength?: number;

  constructor(code: HoldfastErrorCode, message: string, options?: { cause?: unknown } & Sizes) {
    super(message, options);
    this.code = code;
    const param = code === 'invalid-argument' || code === 'context-overflow' ? PLACE.exec(message)?.[1] : undefined;
    const { promptTokens, contextLength } = options ?? {};
    Object.assign(this, param && { param }, contextLength && { promptTokens, contextLength });
  }
}

/** @internal */
export function asHoldfastError(error: unknown): HoldfastError {
  return error instanceof HoldfastError ? error : new HoldfastError('internal', String(error));
}
