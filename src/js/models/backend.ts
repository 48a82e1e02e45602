// What every model class talks to. Inputs, events and results survive structured cloning, so the other side may be
// this thread's wasm or a worker.

import type { RuntimeStats } from '../runtime/types.js';
import type { Pixels, StillPicture } from './pictures.js';

export type ModelKind = 'language' | 'embedding' | 'rerank' | 'image';

/** `null` once a request has passed its checks, and then the JSON of each chunk or of the whole response. */
export type ReplyEvent = string | null;

/** The events and the result of each method. A kind of model has only its own, as `bindings/model.rs` lists them. */
export interface Methods {
  chat: { event: ReplyEvent; result: undefined };
  completions: { event: ReplyEvent; result: undefined };
  responses: { event: ReplyEvent; result: undefined };
  countTokens: { event: never; result: number };
  stats: { event: never; result: RuntimeStats };
  embeddings: { event: ReplyEvent; result: undefined };
  rerank: { event: ReplyEvent; result: undefined };
  tokenize: { event: never; result: number[] };
  detokenize: { event: never; result: string };
  /** What responses give as their `model`. */
  name: { event: never; result: string };
  generate: { event: { index: number; total: number; preview?: Pixels }; result: { pixels: Pixels; seed: number } };
}

export interface CallInput {
  /** All of the request that JSON can hold. */
  json: string;
  /** The names in the call's second argument, so that unknown ones get a warning. */
  optionNames?: string[];
  /** The texts to embed or to rank, of which `json` has only the places. */
  texts?: string[];
  /** A chat's may be addresses. */
  images?: (StillPicture | string)[];
  init?: StillPicture;
  mask?: StillPicture;
  /** Those of the `loras` in `json`. */
  loraSources?: unknown[];
  latents?: Float32Array;
}

export interface CallOptions<Event> {
  /** Cancels the call, queued or running, which then rejects with the signal's own reason. */
  signal?: AbortSignal | undefined;
  /** What it throws cancels the call, which rejects with that. */
  onEvent?: ((event: Event) => void) | undefined;
}

/** The most that one prompt or input of a model may hold. */
export interface InputLimits {
  tokens: number;
  characters: number;
  /** Of an embedding that it becomes. */
  dimensions: number;
}

export interface Backend {
  readonly limits: InputLimits;
  /** Starts a call. It has its place in the model's queue when this returns. */
  call<Name extends keyof Methods>(
    method: Name,
    input: CallInput,
    options?: CallOptions<Methods[Name]['event']>,
  ): Promise<Methods[Name]['result']>;
  /** Frees the model. Pending and later calls reject with `disposed`. */
  dispose(): void;
}

export function disposedMessage(kind: ModelKind): string {
  return `the ${kind} model has already been disposed`;
}
