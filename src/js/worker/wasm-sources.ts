// Stands for wasm-sources.ts in the worker, which learns from its page where the wasm is.
// The worker's script thus names no other file: Vite's default format for workers allows no dynamic import.

import type { WasmName, WasmSource } from '../wasm-sources.js';
import type { FromWorker, ToWorker } from './protocol.js';

type Embedded = Extract<ToWorker, { type: 'embedded' }>;

let urls: Partial<Record<WasmName, string>> = {};
const waiting = new Map<WasmName, (answer: Embedded) => void>();

export function setWasmUrls(given: typeof urls): void {
  urls = given;
}

export function receiveEmbedded(answer: Embedded): void {
  waiting.get(answer.name)?.(answer);
  waiting.delete(answer.name);
}

async function askForEmbedded(name: WasmName): Promise<{ default: string }> {
  const { text, problem } = await new Promise<Embedded>((resolve) => {
    waiting.set(name, resolve);
    postMessage({ type: 'embedded', name } satisfies FromWorker);
  });
  if (text === undefined) throw new Error(problem);
  return { default: text };
}

function source(name: WasmName): WasmSource {
  return { locate: () => new URL(urls[name] ?? ''), importParts: () => [askForEmbedded(name)] };
}

export const WASM_SOURCES: Record<WasmName, WasmSource> = {
  main: source('main'),
  runtime: source('runtime'),
  text: source('text'),
  grammar: source('grammar'),
  cpu: source('cpu'),
  'cpu-relaxed': source('cpu-relaxed'),
  xz: source('xz'),
};
