// Requests, responses and chunks, in OpenAI's shapes. A field that is `null` counts as absent.

import type { ReferenceImage } from './pictures.js';

/** A piece of a message's content. The parts are joined with nothing between them. */
export interface TextPart {
  type: 'text';
  text: string;
}

/** A picture in a user's message: an address that the page can fetch, `data:` included, or the picture itself. */
export type ImagePart =
  { type: 'image_url'; image_url: { url: string; detail?: string } } | { type: 'image'; image: ReferenceImage };

/** A call that the assistant made in an earlier turn. */
export interface ToolCall {
  id?: string;
  type?: 'function';
  /** `arguments` is JSON text. */
  function: { name: string; arguments: string };
}

/** A JSON Schema. `docs/structured-output.md` lists the keywords that can be enforced. */
export type JsonSchema = Record<string, unknown>;

/** A function that the model may call. */
export interface Tool {
  type: 'function';
  function: {
    name: string;
    /** Tells the model when to call it. */
    description?: string;
    /** The schema of the arguments, which are an object. Default: no arguments. */
    parameters?: JsonSchema;
    /** Holds calls to their schemas under `tool_choice: 'auto'` too. */
    strict?: boolean | null;
  };
}

/** What the answer must be. The model does not see the schema: say in the messages what you want. */
export type ResponseFormat =
  | { type: 'text' }
  | { type: 'json_object' }
  | {
      type: 'json_schema';
      /** The schema is enforced whatever `strict` says. */
      json_schema: { schema: JsonSchema; name?: string; description?: string; strict?: boolean | null };
    };

/** One turn of a conversation. */
export interface ChatMessage {
  /** `'developer'` reads as `'system'`. */
  role: 'system' | 'developer' | 'user' | 'assistant' | 'tool';
  /** Only an assistant's message may go without. */
  content?: string | readonly (TextPart | ImagePart)[] | null;
  /** The speaker, for templates that show one. */
  name?: string;
  /** Earlier reasoning. The model's template decides whether the model sees it. */
  reasoning_content?: string | null;
  tool_calls?: readonly ToolCall[] | null;
  tool_call_id?: string;
}

/** What chat and completion requests share. Sampling defaults come from the model's `generation_config.json`. */
export interface GenerationRequest {
  /** Accepted for OpenAI's sake. It does not choose the model. */
  model?: string;
  /** The most tokens in each choice. Default: until the model stops or the context is full. */
  max_tokens?: number | null;
  /** The newer name of `max_tokens`. It wins if both are given. */
  max_completion_tokens?: number | null;
  /** From 0, which is greedy, to 2. */
  temperature?: number | null;
  /** Keeps the likeliest tokens that add up to this probability. */
  top_p?: number | null;
  /** Keeps this many of the likeliest tokens; 0 or -1 keeps all. */
  top_k?: number | null;
  /** Drops tokens whose probability is under this share of the likeliest one's. */
  min_p?: number | null;
  /** An integer that makes sampling repeatable on one device. Default: a random one. */
  seed?: number | null;
  /** From -2 to 2. Taken once from the logit of each token that the reply already has. */
  presence_penalty?: number | null;
  /** From -2 to 2. Taken from a token's logit for each time that the reply already has it. */
  frequency_penalty?: number | null;
  /** Above 1, discourages the tokens of the prompt and the reply, as in transformers. */
  repetition_penalty?: number | null;
  /** Amounts from -100 to 100 to add to logits, by token id. */
  logit_bias?: Record<string, number> | null;
  /** The answer ends before the first of these strings. */
  stop?: string | readonly string[] | null;
  /** Goes on past the model's end tokens. */
  ignore_eos?: boolean | null;
  /** How many choices to make. They share the prompt's work. Default: 1. */
  n?: number | null;
  /** Whether the reply comes in chunks. */
  stream?: boolean | null;
  /** With `include_usage`, a stream ends with a chunk that has `usage` and no choices. */
  stream_options?: { include_usage?: boolean } | null;
  /** Accepted for OpenAI's sake, and unused. */
  user?: string;
}

/** Asks for the assistant's next turn. */
export interface ChatCompletionRequest extends GenerationRequest {
  messages: readonly ChatMessage[];
  /** Whether to report each token's log probability: the model's own, before temperature and penalties. */
  logprobs?: boolean | null;
  /** How many of the likeliest tokens to report at each step, up to 20. It needs `logprobs`. */
  top_logprobs?: number | null;
  /** Variables for the model's chat template, such as `enable_thinking`. */
  chat_template_kwargs?: Record<string, unknown> | null;
  /** Makes the answer JSON. Unless the reply ends with `length`, it parses and fits the schema. */
  response_format?: ResponseFormat | null;
  /** Up to 128 functions. */
  tools?: readonly Tool[] | null;
  /** `'required'`, or a named function, makes the reply a call that fits its schema. Default: `'auto'`. */
  tool_choice?: 'none' | 'auto' | 'required' | { type: 'function'; function: { name: string } } | null;
  /** Whether a reply may hold several calls. Default: `true`. */
  parallel_tool_calls?: boolean | null;
  /** Whether control tokens typed in a user's message or a tool's result are read as such. Default: they stay text. */
  parse_special?: boolean | null;
  /** Goes on from the last message, which is the assistant's. The reply has only the new text. */
  continue_final_message?: boolean | null;
  /** A variable of the chat template. `'none'` also turns thinking off. */
  reasoning_effort?: 'none' | 'minimal' | 'low' | 'medium' | 'high' | 'xhigh' | 'max' | null;
  /** `'auto'` drops the oldest turns, but no system message, until the prompt and its reply fit the context. */
  truncation?: 'auto' | 'disabled' | null;
}

/** Asks for the continuation of a text, with no chat template. */
export interface CompletionRequest extends GenerationRequest {
  /** A text or its token ids, or a list of either. */
  prompt: string | readonly number[] | readonly string[] | readonly (readonly number[])[];
  /** Reports each token's log probability, and this many of the likeliest tokens, up to 20. */
  logprobs?: number | null;
}

/** `'stop'` for an end token or a stop string; `'length'` for `max_tokens` or a full context. */
export type FinishReason = 'stop' | 'length';

/** How many tokens a request took. */
export interface Usage {
  prompt_tokens: number;
  /** Over all choices, reasoning and end tokens included. */
  completion_tokens: number;
  total_tokens: number;
  /** `cached_tokens` were kept from an earlier request, and not computed again. */
  prompt_tokens_details: { cached_tokens: number };
  /** `reasoning_tokens` are those of `reasoning_content`, with its tags. */
  completion_tokens_details: { reasoning_tokens: number };
}

/**
 * How long a request took, with llama.cpp's names. `prompt` is the time to the first token, any wait in line included,
 * and `predicted` the time from there to the last, so its rates leave the first token out.
 */
export type Timings = { cache_n: number } & Record<
  `${'prompt' | 'predicted'}_${'n' | 'ms' | 'per_token_ms' | 'per_second'}`,
  number
>;

/** A token and its log probability. */
export interface TokenLogprob {
  token: string;
  logprob: number;
  /** Its UTF-8 bytes, which may be part of a character. */
  bytes: number[];
}

/** An entry for each generated token but the end token. */
export interface ChatLogprobs {
  content: (TokenLogprob & { top_logprobs: TokenLogprob[] })[];
  refusal: null;
}

/** An item in each list for each generated token but the end token. */
export interface CompletionLogprobs {
  /** Part of a character is spelt like `bytes:\xe2\x82`. */
  tokens: string[];
  token_logprobs: number[];
  /** The likeliest tokens, and the chosen one. */
  top_logprobs: Record<string, number>[];
  /** Where the token begins, as an index into the choice's whole text. */
  text_offset: number[];
}

/** What every response and chunk has. */
export interface Envelope<Kind extends string, Choice> {
  /** The same in all chunks of a stream. */
  id: string;
  object: Kind;
  /** Seconds since 1970. */
  created: number;
  /** The name of the loaded model. */
  model: string;
  choices: (Choice & { index: number })[];
}

/** Why a chat reply ended: `'tool_calls'` stands for `'stop'` when it has calls. */
export type ChatFinishReason = FinishReason | 'tool_calls';

/** A piece of a call. The first has `id`, `type` and the name; `arguments` join to JSON text. */
export interface ToolCallDelta {
  /** Which of the choice's calls it is. */
  index: number;
  id?: string;
  type?: 'function';
  function: { name?: string; arguments: string };
}

/** A piece of the assistant's turn. */
export interface AssistantDelta {
  role?: 'assistant';
  content?: string;
  reasoning_content?: string;
  tool_calls?: ToolCallDelta[];
}

/** The assistant's turn. It can be appended to `messages` as it is. */
export interface AssistantMessage {
  role: 'assistant';
  /** `null` if the turn has calls and no text. */
  content: string | null;
  tool_calls?: Required<ToolCall>[];
  /** What a thinking model wrote between its think tags. */
  reasoning_content?: string;
  refusal: null;
}

/** The response to a chat request. */
export type ChatCompletion = Envelope<
  'chat.completion',
  { message: AssistantMessage; logprobs: ChatLogprobs | null; finish_reason: ChatFinishReason }
> & { usage: Usage; timings: Timings };

/** A piece of a chat response. A choice's first chunk has its role, and its last has its `finish_reason`. */
export type ChatCompletionChunk = Envelope<
  'chat.completion.chunk',
  { delta: AssistantDelta; logprobs: ChatLogprobs | null; finish_reason: ChatFinishReason | null }
> & { usage?: Usage | null; timings?: Timings };

/** The response to a completion request. */
export type Completion = Envelope<
  'text_completion',
  { text: string; logprobs: CompletionLogprobs | null; finish_reason: FinishReason }
> & { usage: Usage; timings: Timings };

/** A piece of a completion. A choice's last chunk has its `finish_reason`. */
export type CompletionChunk = Envelope<
  'text_completion',
  { text: string; logprobs: CompletionLogprobs | null; finish_reason: FinishReason | null }
> & { usage?: Usage | null; timings?: Timings };
