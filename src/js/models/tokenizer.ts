// A checkpoint's tokenizer and chat template, without its weights.

import { copyFields, invalidArgument } from '../arguments.js';
import { HoldfastError } from '../errors.js';
import { Unwrapped } from '../unwrapped.js';
import { startWasm, type wasm } from '../wasm.js';
import { toJson } from './json.js';
import type { Source, SourceOptions } from './load-options.js';
import type { ChatCompletionRequest, ChatMessage } from './openai-types.js';

/** Options of `Tokenizer.applyChatTemplate`. Those from a chat request mean what they do there. */
interface TemplateOptions
  extends Pick<
    ChatCompletionRequest,
    'tools' | 'chat_template_kwargs' | 'parse_special' | 'continue_final_message' | 'reasoning_effort'
  > {
  /** Whether the result is token ids, or the text. Default: `true`. */
  tokenize?: boolean;
  /** Whether the prompt ends with the start of the assistant's turn. Default: `true`. */
  add_generation_prompt?: boolean;
}

/** From `loadTokenizer`. Its methods return at once, and their options have transformers' names. */
export class Tokenizer extends Unwrapped {
  #handle: wasm.TokenizerHandle | undefined;

  /** @internal */
  constructor(handle: wasm.TokenizerHandle) {
    super();
    this.#handle = handle;
  }

  /** The ids of up to 4 MiB of text, with those that the model expects around it unless the option is `false`. */
  encode(text: string, options?: { add_special_tokens?: boolean }): number[] {
    return this.#call('encode', { text }, options) as number[];
  }

  /** The text of token ids. */
  decode(ids: ArrayLike<number>, options?: { skip_special_tokens?: boolean }): string {
    return this.#call('decode', { ids }, options) as string;
  }

  /** The prompt that a language model is given for a conversation. In the ids, what a user wrote stays text. */
  applyChatTemplate(messages: readonly ChatMessage[], options: TemplateOptions & { tokenize: false }): string;
  applyChatTemplate(messages: readonly ChatMessage[], options?: TemplateOptions & { tokenize?: true }): number[];
  applyChatTemplate(messages: readonly ChatMessage[], options?: TemplateOptions): unknown {
    return this.#call('applyChatTemplate', { messages }, options);
  }

  /** Frees the tokenizer's memory. Later calls throw `disposed`. A second call does nothing. */
  dispose(): void {
    this.#handle?.free();
    this.#handle = undefined;
  }

  /** The same as `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  #call(method: string, input: object, options: object | null = null): unknown {
    if (typeof options !== 'object') throw invalidArgument(method, 'an object of options', options);
    const json = toJson(method, { ...copyFields(options ?? {}), ...input });
    if (!this.#handle) throw new HoldfastError('disposed', 'the tokenizer has already been disposed');
    return JSON.parse(this.#handle.call(method, json));
  }
}

/** Fetches a checkpoint's tokenizer and chat template, or reads them from a GGUF file's header. It needs no GPU. */
export async function loadTokenizer(source: Source, options?: SourceOptions): Promise<Tokenizer> {
  return new Tokenizer(await (await startWasm()).loadTokenizer(source, options));
}
