// Answers OpenAI's HTTP interface from a model's own methods, with no network.

import { HoldfastError, type HoldfastErrorCode, asHoldfastError } from '../errors.js';
import type { Backend } from './backend.js';

/** An endpoint of a model. It checks the request, and resolves to a response or to a stream of chunks. */
interface Route {
  create(request: never, options: { signal: AbortSignal }): Promise<unknown>;
}

/** Whatever precedes these is the client's base URL. */
const ENDPOINT_PATH = /\/(chat\/completions|completions|responses|embeddings|rerank)\/?$/;
const MODELS_PATH = /\/(models)(?:\/(.+?))?\/?$/;

/** Any other failure is a 500. */
const STATUSES: Partial<Record<HoldfastErrorCode, number>> = {
  'invalid-argument': 400,
  'context-overflow': 400,
  'unsupported-model': 400,
  disposed: 410,
  'device-lost': 503,
  'out-of-memory': 503,
};

/** How a stream is written as server-sent events. */
interface Framing {
  event(value: object): string;
  /** `index` is how many events came before. */
  failure(body: ErrorBody, index: number): string;
  end: string;
}

const data = (value: object) => `data: ${JSON.stringify(value)}\n\n`;
const named = (value: object) => `event: ${(value as { type: string }).type}\n${data(value)}`;

const CHUNKS: Framing = { event: data, failure: data, end: 'data: [DONE]\n\n' };
/** Some clients look for an error's fields in the event itself, and others in its `error`. */
const RESPONSE_EVENTS: Framing = {
  event: named,
  failure: ({ error }, index) => named({ ...error, error, type: 'error', sequence_number: index }),
  end: '',
};

/**
 * A function like `fetch` that serves a model, whose `routes` are its endpoints by their path under `/v1/`.
 * It never reaches the network, whatever the URL's host.
 */
export function createFetch(backend: Backend, routes: Record<string, Route>): typeof fetch {
  const created = Math.floor(Date.now() / 1000);
  return async (input, init) => {
    // A worker made from a blob, and Node, have no base for a relative URL.
    const request = new Request(input instanceof Request ? input : new URL(input, 'http://holdfast.invalid'), init);
    // The request's own signal follows the caller's only until the request is collected.
    const signal = init?.signal ?? (input instanceof Request ? input.signal : request.signal);
    signal.throwIfAborted();
    const { pathname } = new URL(request.url);
    const [, path = '', id] = ENDPOINT_PATH.exec(pathname) ?? MODELS_PATH.exec(pathname) ?? [];
    const route = routes[path];
    if (!route && path !== 'models') {
      const known = [...Object.keys(routes), 'models'].map((known) => `/v1/${known}`).join(', ');
      return refusal(404, 'unknown_url', `expected a path among ${known}, found ${pathname}`);
    }
    const method = route ? 'POST' : 'GET';
    if (request.method !== method) {
      return refusal(405, 'method_not_allowed', `${pathname}: expected ${method}, found ${request.method}`, method);
    }
    try {
      if (route) return await answer(route, path === 'responses' ? RESPONSE_EVENTS : CHUNKS, request, signal);
      return listModels(await backend.call('name', { json: 'null' }), created, id);
    } catch (error) {
      signal.throwIfAborted();
      const { status, body } = describe(error);
      // The openai package would otherwise repeat, with pauses, a request that must fail again.
      return Response.json(body, { status, headers: { 'x-should-retry': String(status === 503) } });
    }
  };
}

async function answer(route: Route, framing: Framing, request: Request, signal: AbortSignal): Promise<Response> {
  const body: unknown = await request.json().catch((cause: unknown) => {
    throw new HoldfastError('invalid-argument', `expected a body of JSON: ${String(cause)}`);
  });
  const result = (await route.create(body as never, { signal })) as object;
  if (!(Symbol.asyncIterator in result)) return Response.json(result);
  const events = eventStream((result as AsyncIterable<object>)[Symbol.asyncIterator](), framing, signal);
  return new Response(events, { headers: { 'content-type': 'text/event-stream', 'cache-control': 'no-cache' } });
}

/** Server-sent events. An abort fails the body, as it does with `fetch`; any other failure is the last event. */
function eventStream(chunks: AsyncIterator<object>, framing: Framing, signal: AbortSignal): ReadableStream<Uint8Array> {
  const encoder = new TextEncoder();
  let [cancelled, index] = [false, 0];
  const nextEvent = async (): Promise<{ text: string; last: boolean }> => {
    try {
      const next = await chunks.next();
      return next.done ? { text: framing.end, last: true } : { text: framing.event(next.value), last: false };
    } catch (error) {
      signal.throwIfAborted();
      return { text: framing.failure(describe(error).body, index), last: true };
    }
  };
  const source: UnderlyingDefaultSource<Uint8Array> = {
    async pull(controller) {
      const { text, last } = await nextEvent();
      if (cancelled) return;
      index += 1;
      if (text) controller.enqueue(encoder.encode(text));
      if (last) controller.close();
    },
    async cancel() {
      cancelled = true;
      await chunks.return?.();
    },
  };
  // With nothing read ahead, no chunk follows an abort.
  return new ReadableStream(source, { highWaterMark: 0 });
}

function listModels(name: string, created: number, id: string | undefined): Response {
  const model = { id: name, object: 'model', created, owned_by: 'holdfast' };
  if (id === undefined) return Response.json({ object: 'list', data: [model] });
  if (decode(id) === name) return Response.json(model);
  return refusal(404, 'model_not_found', `expected the model ${name}, found ${id}`);
}

function decode(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

interface ErrorBody {
  error: { message: string; type: string; param: string | null; code: string };
}

function errorBody(status: number, code: string, message: string, param: string | null = null): ErrorBody {
  return { error: { message, type: status < 500 ? 'invalid_request_error' : 'server_error', param, code } };
}

function refusal(status: number, code: string, message: string, allow?: string): Response {
  return Response.json(errorBody(status, code, message), { status, headers: allow ? { allow } : {} });
}

function describe(error: unknown): { status: number; body: ErrorBody } {
  const { code, message, param } = asHoldfastError(error);
  const status = STATUSES[code] ?? 500;
  // Apps look for OpenAI's name for an overflow.
  const name = code === 'context-overflow' ? 'context_length_exceeded' : code;
  return { status, body: errorBody(status, name, message, param) };
}
