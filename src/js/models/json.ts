// Writes what an app passes as JSON for the wasm to check.

import { HoldfastError } from '../errors.js';

const LONE_SURROGATES = /\p{Surrogate}/gu;

/** Keeps what JSON would lose. NaN, which would read as an absent field, becomes text that fails its check. */
function replace(_key: string, value: unknown): unknown {
  switch (typeof value) {
    case 'string':
      return value.replace(LONE_SURROGATES, '\ufffd');
    case 'number':
      return Number.isFinite(value) ? value : String(value);
    case 'bigint':
      return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    case 'object':
      if (value instanceof Map) return Object.fromEntries(value);
      return ArrayBuffer.isView(value) && 'length' in value ? Array.from(value as Uint32Array) : value;
    default:
      return value;
  }
}

export function toJson(place: string, value: unknown): string {
  try {
    return JSON.stringify(value, replace) ?? 'null';
  } catch (cause) {
    throw new HoldfastError('invalid-argument', `${place}: expected plain data: ${String(cause)}`, { cause });
  }
}
