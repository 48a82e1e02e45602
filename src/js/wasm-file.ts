// Compiles the package's wasm modules, wherever a bundler has left them.

import { HoldfastError } from './errors.js';
import { Sandbox } from './sandbox.js';
import { WASM_SOURCES, type WasmName, type WasmSource } from './wasm-sources.js';

/** Room for the decoder's dictionary and for the largest module, a dev build's. */
const DECODER_BYTES = 128 << 20;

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
    compiled.set(name, (module = compileFileOrCopy(name)));
    module.catch(() => compiled.delete(name));
  }
  return module;
}

async function compileFileOrCopy(name: WasmName): Promise<WebAssembly.Module> {
  const source = WASM_SOURCES[name];
  // Every other module is an xz file. It and the decoder are fetched side by side.
  const decoder = name === 'xz' ? undefined : compileWasm('xz');
  let fileError: unknown;
  try {
    const url = source.locate();
    const response = await fetch(url);
    if (!response.ok) throw new Error(`${url.href} answered ${response.status}`);
    // This also fails where a single-page app's server answers a missing file with its index page.
    return await compile(response.body, await decoder);
  } catch (error) {
    fileError = error;
  }
  const copy = await importEmbedded(source).catch((cause: unknown) => {
    const message = `could not load Holdfast's wasm: ${String(fileError)}; nor its embedded copy: ${String(cause)}`;
    throw new HoldfastError('network', message, { cause });
  });
  // The decoder's own copy is gzipped.
  const file = decoder ? copy : copy.pipeThrough(new DecompressionStream('gzip'));
  return compile(file, await decoder).catch((cause: unknown) => {
    throw startFailure("Holdfast's wasm", cause);
  });
}

async function compile(file: ReadableStream | null, decoder?: WebAssembly.Module): Promise<WebAssembly.Module> {
  const wasm = decoder ? file?.pipeThrough(decompression(decoder)) : file;
  // Streaming compilation insists on this type, which not every server gives.
  return WebAssembly.compileStreaming(new Response(wasm, { headers: { 'content-type': 'application/wasm' } }));
}

/** `sandboxes/xz` is the other side. */
function decompression(decoder: WebAssembly.Module): TransformStream<Uint8Array, Uint8Array> {
  const sandbox = new Sandbox(decoder, DECODER_BYTES);
  return new TransformStream({
    transform: (piece, output) => output.enqueue(sandbox.call('feed', piece).slice()),
    flush: (output) => output.enqueue(sandbox.call('finish', new Uint8Array()).slice()),
  });
}

/** A file's copy in modules: for Node, which fetches no files, and for bundlers that leave assets behind. */
async function importEmbedded(source: WasmSource): Promise<ReadableStream> {
  const parts = await Promise.all(source.importParts());
  const text = atob(parts.map((part) => part.default).join(''));
  const file = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) file[index] = text.charCodeAt(index);
  return new Blob([file]).stream();
}
