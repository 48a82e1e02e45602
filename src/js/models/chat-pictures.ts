// Takes the pictures out of a chat request, since JSON cannot hold them, and fetches those that are addresses.

import { MAX_ITEMS, invalidArgument } from '../arguments.js';
import { HoldfastError } from '../errors.js';
import { type StillPicture, snapshot } from './pictures.js';

const MAX_PICTURES = 256;

interface LoosePart {
  type?: unknown;
  image?: unknown;
  image_url?: { url?: unknown } | null;
}

/** Whole, since a worker would read a relative address against its own. */
function absolute(place: string, url: unknown): string {
  const base = globalThis.document?.baseURI ?? globalThis.location?.href;
  const isAddress = url instanceof URL || (typeof url === 'string' && url.trim() !== '' && URL.canParse(url, base));
  if (!isAddress) throw invalidArgument(place, "a picture's address", url);
  return new URL(url, base).href;
}

/**
 * Leaves each picture's part in its place, empty. The wasm checks all the rest. `name` is the request's field:
 * `messages`, or the `input` of the Responses API, whose pictures have a type of their own.
 */
export function withoutPictures(
  name: 'messages' | 'input',
  messages: unknown,
): { messages: unknown; images: (StillPicture | string)[] } {
  const types: unknown[] = name === 'input' ? ['input_image'] : ['image', 'image_url'];
  const images: (StillPicture | string)[] = [];
  const emptied = (part: LoosePart | null, index: number, at: number) => {
    if (!part || !types.includes(part.type)) return part;
    if (images.length === MAX_PICTURES) throw invalidArgument(name, `at most ${MAX_PICTURES} pictures`, 'more');
    const place = `${name}[${index}].content[${at}]`;
    if (part.type === 'input_image') {
      images.push(absolute(`${place}.image_url`, part.image_url));
      return { ...part, image_url: undefined };
    }
    if (part.type === 'image') {
      images.push(snapshot(`${place}.image`, part.image));
      return { ...part, image: undefined };
    }
    images.push(absolute(`${place}.image_url.url`, part.image_url?.url));
    return { ...part, image_url: { ...part.image_url, url: undefined } };
  };
  // Lists that are too long are left for `toJson` to refuse, unread.
  let items = 0;
  const fits = (list: unknown): boolean => Array.isArray(list) && (items += list.length) <= MAX_ITEMS;
  const strip = (message: { content?: unknown } | null, index: number) => {
    if (!message || !fits(message.content)) return message;
    const before = images.length;
    const content = (message.content as LoosePart[]).map((part, at) => emptied(part, index, at));
    return images.length === before ? message : { ...message, content };
  };
  return { messages: fits(messages) ? (messages as (object | null)[]).map(strip) : messages, images };
}

export async function fetchPicture(url: string, signal: AbortSignal | undefined): Promise<Blob> {
  try {
    const response = await fetch(url, { signal: signal ?? null });
    if (!response.ok) throw new Error(`status ${response.status}`);
    return await response.blob();
  } catch (cause) {
    // A query may be a secret.
    const shown = url.split('?')[0]?.slice(0, 200) ?? '';
    throw new HoldfastError('network', `expected a picture that this page may fetch at ${shown}: ${String(cause)}`);
  }
}
