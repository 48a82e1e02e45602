// Compiles the package's wasm modules, wherever a bundler has left them.

import { HoldfastError } from './errors.js';
import { WASM_SOURCES, type WasmName, type WasmSource } from './wasm-sources.js';

export const PAGE_BYTES = 1 << 16;

const compiled = new Map<WasmName, Promise<WebAssembly.Module>>();

/** The error for an instance that could not be made. A `RangeError` means that there was no memory for it. */
export function startFailure(what: string, cause: unknown): HoldfastError {
  const code = cause instanceof RangeError ? 'out-of-memory' : 'internal';
  return new HoldfastError(code, `could not start ${what}: ${String(cause)}`, { cause });
}

/** Compiles a module once, while it arrives. After a failure the next call tries again. */
export function compileWasm(name: WasmName): Promise<WebAssembly.Module> {
  let module = compiled.get(name);
  if (!module) {
    compiled.set(name, (module = compileFileOrCopy(WASM_SOURCES[name])));
    module.catch(() => compiled.delete(name));
  }
  return module;
}

async function compileFileOrCopy(source: WasmSource): Promise<WebAssembly.Module> {
  let fileError: unknown;
  try {
    const url = source.locate();
    const response = await fetch(url);
    if (!response.ok) throw new Error(`${url.href} answered ${response.status}`);
    // This also fails where a single-page app's server answers a missing file with its index page.
    return await compile(response.body);
  } catch (error) {
    fileError = error;
  }
  const copy = await importEmbedded(source).catch((cause: unknown) => {
    const message = `could not load Holdfast's wasm: ${String(fileError)}; nor its embedded copy: ${String(cause)}`;
    throw new HoldfastError('network', message, { cause });
  });
  return compile(copy).catch((cause: unknown) => {
    throw new HoldfastError('internal', `could not start Holdfast's wasm: ${String(cause)}`, { cause });
  });
}

/** Streaming compilation insists on this type, which not every server gives. */
function compile(body: ReadableStream | null): Promise<WebAssembly.Module> {
  return WebAssembly.compileStreaming(new Response(body, { headers: { 'content-type': 'application/wasm' } }));
}

/** The same bytes as modules: for Node, which fetches no files, and for bundlers that leave assets behind. */
async function importEmbedded(source: WasmSource): Promise<ReadableStream> {
  const parts = await Promise.all(source.importParts());
  const text = atob(parts.map((part) => part.default).join(''));
  const gzip = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) gzip[index] = text.charCodeAt(index);
  return new Blob([gzip]).stream().pipeThrough(new DecompressionStream('gzip'));
}
