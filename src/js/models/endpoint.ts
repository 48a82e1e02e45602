// The `create` method of OpenAI's endpoints.

import { checkSignal } from '../arguments.js';
import type { Backend } from './backend.js';
import { toJson } from './json.js';
import { Reply } from './reply.js';

/** The second argument of `create`. */
export interface RequestOptions {
  /** Stops the request, queued or running. The call, or the next read of its stream, rejects with the reason. */
  signal?: AbortSignal | null;
}

/** One of OpenAI's endpoints. Requests run one at a time, in the order of the calls. */
export interface Endpoint<Request, Response, Chunk> {
  /**
   * Resolves to the chunks once the request has passed its checks. The model runs on whether or not they are read;
   * `break` stops it.
   */
  create(request: Request & { stream: true }, options?: RequestOptions): Promise<AsyncIterable<Chunk>>;
  /** Resolves to the whole response. */
  create(request: Request & { stream?: false | null }, options?: RequestOptions): Promise<Response>;
  /** Resolves to the chunks or to the whole response, as `request.stream` says. */
  create(request: Request, options?: RequestOptions): Promise<Response | AsyncIterable<Chunk>>;
}

/** @internal */
export function endpoint<Request, Response, Chunk>(
  backend: Backend,
  method: 'chat' | 'completions' | 'embeddings',
): Endpoint<Request, Response, Chunk> {
  const create = async (request: { stream?: unknown }, options?: RequestOptions): Promise<unknown> => {
    const signal = checkSignal(options?.signal);
    const json = toJson('request', request);
    const stream = request?.stream === true;
    const reply = new Reply((call) => backend.call(method, { json }, call), signal);
    await reply.accepted();
    return stream ? reply : (await reply.next()).value;
  };
  return { create } as Endpoint<Request, Response, Chunk>;
}
