// A language model as an app sees it.

import { checkSignal } from '../arguments.js';
import { createFetch } from './fetch.js';
import { toJson } from './json.js';
import type { LanguageBackend } from './language-backend.js';
import type { RequestEvent } from './local-model.js';
import type {
  ChatCompletion,
  ChatCompletionChunk,
  ChatCompletionRequest,
  Completion,
  CompletionChunk,
  CompletionRequest,
} from './openai-types.js';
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
export function endpoint<Name, Request, Response, Chunk>(
  backend: { submit(endpoint: Name, json: string, listen: (event: RequestEvent) => void): () => void },
  name: Name,
): Endpoint<Request, Response, Chunk> {
  const create = async (request: { stream?: unknown }, options?: RequestOptions): Promise<unknown> => {
    const signal = checkSignal(options?.signal);
    const json = toJson('request', request);
    const stream = request?.stream === true;
    const reply = new Reply((listen) => backend.submit(name, json, listen), signal);
    await reply.accepted();
    return stream ? reply : (await reply.next()).value;
  };
  return { create } as Endpoint<Request, Response, Chunk>;
}

/** A loaded language model, from `loadLanguageModel`. Its requests and responses have OpenAI's shapes. */
export class LanguageModel {
  /** `chat.completions.create` answers a conversation, through the model's own chat template. */
  readonly chat: { readonly completions: Endpoint<ChatCompletionRequest, ChatCompletion, ChatCompletionChunk> };
  /** `completions.create` continues a text or a list of token ids. */
  readonly completions: Endpoint<CompletionRequest, Completion, CompletionChunk>;
  /**
   * Stands in for `fetch` in an OpenAI client: answers `/v1/chat/completions`, `/v1/completions` and `/v1/models` on
   * any host, with no network.
   */
  readonly fetch: typeof fetch;
  readonly #backend: LanguageBackend;

  /** @internal */
  constructor(backend: LanguageBackend) {
    this.#backend = backend;
    this.chat = { completions: endpoint(backend, 'chat') };
    this.completions = endpoint(backend, 'completions');
    this.fetch = createFetch(backend, { 'chat/completions': this.chat.completions, completions: this.completions });
  }

  /** The token ids of a text, with no start token added. It does not wait for running requests. */
  async tokenize(text: string): Promise<number[]> {
    return this.#backend.tokenize(toJson('text', text));
  }

  /** The text of token ids, special tokens included. */
  async detokenize(ids: readonly number[] | Uint32Array | Int32Array): Promise<string> {
    return this.#backend.detokenize(toJson('ids', ids));
  }

  /** Frees the model's GPU memory. Pending and later calls reject with `disposed`. A second call does nothing. */
  dispose(): void {
    this.#backend.dispose();
  }

  /** The same as `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }
}
