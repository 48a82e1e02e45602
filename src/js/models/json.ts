// Writes what an app passes as JSON for the wasm to check.

import { MAX_ITEMS, isList } from '../arguments.js';
import { HoldfastError } from '../errors.js';

const LONE_SURROGATES = /\p{Surrogate}/gu;
/** In all the strings and keys of one request. */
const MAX_CHARACTERS = 1 << 25;

/** Keeps what JSON would lose. NaN, which would read as an absent field, becomes text that fails its check. */
function replace(value: unknown): unknown {
  switch (typeof value) {
    case 'string':
      return value.replace(LONE_SURROGATES, '\ufffd');
    case 'number':
      return Number.isFinite(value) ? value : String(value);
    case 'bigint':
      return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    case 'object':
      if (value instanceof Map) return Object.fromEntries(value);
      return isList(value) && !Array.isArray(value) ? Array.from(value) : value;
    default:
      return value;
  }
}

/** Each value is counted before it is copied, and a list by its length before its items are. */
export function toJson(place: string, value: unknown): string {
  let [items, characters] = [0, 0];
  const tooLarge = (limit: string) =>
    new HoldfastError('invalid-argument', `${place}: expected at most ${limit} in all, found more`);
  function count(this: unknown, key: string, value: unknown): unknown {
    const isItem = Array.isArray(this);
    items += Number(!isItem) + (isList(value) ? value.length : 0);
    characters += (isItem ? 0 : key.length) + (typeof value === 'string' ? value.length : 0);
    if (items > MAX_ITEMS) throw tooLarge(`${MAX_ITEMS} values`);
    if (characters > MAX_CHARACTERS) throw tooLarge(`${MAX_CHARACTERS} characters`);
    return replace(value);
  }
  try {
    return JSON.stringify(value, count) ?? 'null';
  } catch (cause) {
    if (cause instanceof HoldfastError) throw cause;
    throw new HoldfastError('invalid-argument', `${place}: expected plain data: ${String(cause)}`, { cause });
  }
}
