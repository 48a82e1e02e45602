// Refuses a prompt that cannot fit by its length alone, before any of it is copied. The wasm judges all the others.

import { isList } from '../arguments.js';
import { HoldfastError } from '../errors.js';
import type { InputLimits } from './backend.js';

/** The wasm refuses a longer list of prompts, whatever they hold. */
const MAX_PROMPTS = 2048;

function checkLength(place: string, length: number, unit: 'tokens' | 'characters', limits: InputLimits): void {
  if (length <= limits[unit]) return;
  const limit = `the maximum context length is ${limits.tokens} tokens`;
  // No token spells more than its share of the limit's characters.
  const sizes = { promptTokens: Math.ceil((length * limits.tokens) / limits[unit]), contextLength: limits.tokens };
  throw new HoldfastError('context-overflow', `${place}: the prompt has ${length} ${unit}, and ${limit}`, sizes);
}

/** `prompt` is a text, a list of token ids, or a list of those. */
export function checkPrompt(place: string, prompt: unknown, limits: InputLimits, mayBeBatch = true): void {
  if (typeof prompt === 'string') return checkLength(place, prompt.length, 'characters', limits);
  if (!isList(prompt)) return;
  if (typeof prompt[0] === 'number') return checkLength(place, prompt.length, 'tokens', limits);
  if (!mayBeBatch || prompt.length > MAX_PROMPTS) return;
  for (let index = 0; index < prompt.length; index++) checkPrompt(`${place}[${index}]`, prompt[index], limits, false);
}

/** The assistant's turns do not count, since a template may drop their reasoning. */
export function checkMessages(place: string, messages: unknown, limits: InputLimits): void {
  if (typeof messages === 'string') checkLength(place, messages.length, 'characters', limits);
  let characters = 0;
  for (const message of firstItems(messages) as ({ role?: unknown; content?: unknown } | null)[]) {
    if (!message?.role || message.role === 'assistant') continue;
    const parts = firstItems(message.content) as ({ text?: unknown } | null)[];
    for (const text of [message.content, ...parts.map((part) => part?.text)]) {
      if (typeof text === 'string') checkLength(place, (characters += text.length), 'characters', limits);
    }
  }
}

function firstItems(list: unknown): unknown[] {
  return Array.isArray(list) ? list.slice(0, MAX_PROMPTS) : [];
}

/** Takes the texts out of an embedding request's `input`, and leaves empty ones in their places. */
export function withoutTexts(input: unknown): { input: unknown; texts: string[] } {
  const isText = (item: unknown) => typeof item === 'string';
  if (isText(input)) return { input: '', texts: [input] };
  if (!Array.isArray(input)) return { input, texts: [] };
  const items = Array.from(input.slice(0, typeof input[0] === 'number' ? undefined : MAX_PROMPTS + 1) as unknown[]);
  const emptied = items.map((item) => (isText(item) ? '' : item));
  // Holes are written as nulls, so that the wasm's error has the real length.
  emptied.length = input.length;
  return { input: emptied, texts: items.map((item) => (isText(item) ? item : '')) };
}
