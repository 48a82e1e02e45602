// The messages between a page and the worker that holds one of its models.

import type { HoldfastErrorCode } from '../errors.js';
import type { CallInput, Methods, ModelKind } from '../models/backend.js';
import type { LoadPhase, LoadProgress } from '../models/load-options.js';
import type { WasmName } from '../wasm-sources.js';

/** An error as data. Structured cloning would drop its class and its code. */
export interface Failure {
  code: HoldfastErrorCode;
  message: string;
  promptTokens?: number | undefined;
  contextLength?: number | undefined;
}

/** What a load tells of itself. */
export type LoadEvent = { progress: LoadProgress } | { phase: LoadPhase };

/** The first call loads the model, and the others are its backend's. */
export type WorkerCall =
  | { method: 'load'; kind: ModelKind; source: unknown; options: object }
  | { method: keyof Methods; input: CallInput };

export type ToWorker =
  /** The first message. The worker holds the Web Lock named `lock` for as long as it lives. */
  | { type: 'start'; lock: string; wasmUrls: Partial<Record<WasmName, string>> }
  | ({ type: 'call'; id: number } & WorkerCall)
  | { type: 'cancel'; id: number }
  /** The answer to `embedded`: the copy's text, or else why there is none. */
  | { type: 'embedded'; name: WasmName; text?: string; problem?: string };

/** A call gives any number of events, and then a result or a failure. */
export type FromWorker =
  | { type: 'ready'; locked: boolean }
  | { type: 'event'; id: number; event: unknown }
  | { type: 'result'; id: number; value: unknown }
  | ({ type: 'failure'; id: number } & Failure)
  /** Asks for a wasm file's embedded copy. Only the page knows where a bundler has put it. */
  | { type: 'embedded'; name: WasmName }
  | { type: 'crash'; message: string };
