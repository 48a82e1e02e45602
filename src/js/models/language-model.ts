// A language model as an app sees it.

import { checkSignal } from '../arguments.js';
import type { Backend } from './backend.js';
import type { ChatArgument } from './chat-argument.js';
import { type Endpoint, type RequestOptions, endpoint, toInput } from './endpoint.js';
import { createFetch } from './fetch.js';
import { toJson } from './json.js';
import { Model } from './model.js';
import type {
  ChatCompletion,
  ChatCompletionChunk,
  Completion,
  CompletionChunk,
  CompletionRequest,
} from './openai-types.js';

/** A loaded language model, from `loadLanguageModel`. Its requests and responses have OpenAI's shapes. */
export class LanguageModel extends Model {
  /** The most tokens in a prompt and its reply together. */
  readonly contextLength: number;
  /** `chat.completions.create` answers a conversation, through the model's own chat template. */
  readonly chat: { readonly completions: Endpoint<ChatArgument, ChatCompletion, ChatCompletionChunk> };
  /** `completions.create` continues a text or a list of token ids. */
  readonly completions: Endpoint<CompletionRequest, Completion, CompletionChunk>;
  /**
   * Stands in for `fetch` in an OpenAI client: answers `/v1/chat/completions`, `/v1/responses`, `/v1/completions` and
   * `/v1/models` on any host, with no network.
   */
  readonly fetch: typeof fetch;

  /** @internal */
  constructor(backend: Backend) {
    super(backend);
    this.contextLength = backend.limits.tokens;
    this.chat = { completions: endpoint(backend, 'chat') };
    this.completions = endpoint(backend, 'completions');
    this.fetch = createFetch(backend, {
      'chat/completions': this.chat.completions,
      responses: endpoint(backend, 'responses'),
      completions: this.completions,
    });
  }

  /**
   * The `prompt_tokens` that a chat request would have, with its template, tools and pictures, whether or not they fit.
   * It does not wait for running requests.
   */
  async countTokens(request: ChatArgument, options?: RequestOptions): Promise<number> {
    const input = toInput(this.backend(), 'countTokens', request);
    return this.backend().call('countTokens', input, { signal: checkSignal(options?.signal) });
  }

  /** The token ids of a text, with no start token added. It does not wait for running requests. */
  async tokenize(text: string): Promise<number[]> {
    return this.backend().call('tokenize', { json: toJson('text', text) });
  }

  /** The text of token ids, special tokens included. */
  async detokenize(ids: readonly number[] | Uint32Array | Int32Array): Promise<string> {
    return this.backend().call('detokenize', { json: toJson('ids', ids) });
  }
}
