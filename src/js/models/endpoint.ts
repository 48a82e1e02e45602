// The `create` method of OpenAI's endpoints.

import { checkSignal, copyFields } from '../arguments.js';
import type { Backend, CallInput } from './backend.js';
import { withoutPictures } from './chat-pictures.js';
import { checkMessages, checkPrompt, withoutTexts } from './input-limits.js';
import { toJson } from './json.js';
import { Reply } from './reply.js';

/** The second argument of `create`. */
export interface RequestOptions {
  /** Stops the request, queued or running. The call, or the next read of its stream, rejects with the reason. */
  signal?: AbortSignal | null;
}

/** One of OpenAI's endpoints. Up to `parallel` replies are written at once, and the others wait in order. */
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

type Method = 'chat' | 'responses' | 'completions' | 'embeddings' | 'rerank';

/** @internal */
export function toInput({ limits }: Backend, method: Method | 'countTokens', request: unknown): CallInput {
  const isObject = Object.prototype.toString.call(request) === '[object Object]' && !('toJSON' in (request as object));
  if (!isObject) return { json: toJson('request', request) };
  const fields = copyFields(request as Record<string, unknown>);
  if (method === 'chat' || method === 'responses' || method === 'countTokens') {
    const name = method === 'responses' ? 'input' : 'messages';
    if (method !== 'countTokens' && fields['truncation'] !== 'auto') checkMessages(name, fields[name], limits);
    const { messages, images } = withoutPictures(name, fields[name]);
    return { json: toJson('request', { ...fields, [name]: messages }), images };
  }
  if (method === 'completions') checkPrompt('prompt', fields['prompt'], limits);
  if (method === 'rerank') {
    const [query, documents] = [withoutTexts(fields['query']), withoutTexts(fields['documents'])];
    const texts = [query.texts[0] ?? '', ...documents.texts];
    for (const text of texts) checkPrompt('request', text, limits);
    return { json: toJson('request', { ...fields, query: query.input, documents: documents.input }), texts };
  }
  if (method !== 'embeddings') return { json: toJson('request', fields) };
  checkPrompt('input', fields['input'], limits);
  const { input, texts } = withoutTexts(fields['input']);
  return { json: toJson('request', { ...fields, input }), texts };
}

/** @internal */
export function endpoint<Request, Response, Chunk>(
  backend: Backend,
  method: Method,
): Endpoint<Request, Response, Chunk> {
  const create = async (request: { stream?: unknown }, options?: RequestOptions): Promise<unknown> => {
    const signal = checkSignal(options?.signal);
    const input = { ...toInput(backend, method, request), optionNames: Object.keys(options ?? {}) };
    const stream = request?.stream === true;
    const reply = new Reply((call) => backend.call(method, input, call), signal);
    await reply.accepted();
    return stream ? reply : (await reply.next()).value;
  };
  return { create } as Endpoint<Request, Response, Chunk>;
}
