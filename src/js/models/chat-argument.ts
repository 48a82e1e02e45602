// What a chat takes: Holdfast's own request, or one that is written with the types of the `openai` package. Those also
// allow audio, files and custom tools, which compile here and are refused when the request is read.

import type { ChatCompletionRequest, ChatMessage, Tool } from './openai-types.js';

/** Any member of one of OpenAI's unions that Holdfast lacks. */
type Other<Kind extends string> = { type: Kind };

type Part = Exclude<NonNullable<ChatMessage['content']>, string>[number];
type ToolCall = NonNullable<ChatMessage['tool_calls']>[number];

interface Message extends Omit<ChatMessage, 'role' | 'content' | 'tool_calls'> {
  role: ChatMessage['role'] | 'function';
  content?: string | readonly (Part | Other<'refusal' | 'input_audio' | 'file'>)[] | null;
  tool_calls?: readonly (ToolCall | Other<'custom'>)[] | null;
}

type Own<Field extends keyof ChatCompletionRequest> = Exclude<ChatCompletionRequest[Field], undefined>;

/** `ChatCompletionRequest` stays as narrow as it was released, for the programs that read its fields. */
export interface ChatArgument
  extends Omit<ChatCompletionRequest, 'messages' | 'response_format' | 'tools' | 'tool_choice'> {
  messages: readonly Message[];
  response_format?: Own<'response_format'> | { type: 'json_schema'; json_schema: { name: string } };
  tools?: readonly (Tool | Other<'custom'>)[] | null;
  tool_choice?: Own<'tool_choice'> | Other<'allowed_tools' | 'custom'>;
}
