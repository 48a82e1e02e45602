// Where the package's wasm modules are.

import { importParts as importRelaxed } from './generated/cpu-relaxed/embedded.js';
import { importParts as importCpu } from './generated/cpu/embedded.js';
import { importParts as importMain } from './generated/embedded.js';
import { importParts as importGrammar } from './generated/grammar/embedded.js';
import { importParts as importRuntime } from './generated/runtime/embedded.js';
import { importParts as importText } from './generated/text/embedded.js';
import { importParts as importXz } from './generated/xz/embedded.js';

export type WasmName = 'main' | 'runtime' | 'text' | 'grammar' | 'cpu' | 'cpu-relaxed' | 'xz';

export interface WasmSource {
  /** The file's URL. */
  locate(): URL;
  /** Imports the modules that hold its embedded copy. */
  importParts(): Promise<{ default: string }>[];
}

// Bundlers that copy assets look for exactly this form of `new URL`.
export const WASM_SOURCES: Record<WasmName, WasmSource> = {
  main: { locate: () => new URL('./generated/holdfast_bg.wasm.xz', import.meta.url), importParts: importMain },
  runtime: {
    locate: () => new URL('./generated/runtime/runtime.wasm.xz', import.meta.url),
    importParts: importRuntime,
  },
  text: { locate: () => new URL('./generated/text/text.wasm.xz', import.meta.url), importParts: importText },
  grammar: {
    locate: () => new URL('./generated/grammar/grammar.wasm.xz', import.meta.url),
    importParts: importGrammar,
  },
  cpu: { locate: () => new URL('./generated/cpu/cpu.wasm.xz', import.meta.url), importParts: importCpu },
  'cpu-relaxed': {
    locate: () => new URL('./generated/cpu-relaxed/cpu-relaxed.wasm.xz', import.meta.url),
    importParts: importRelaxed,
  },
  xz: { locate: () => new URL('./generated/xz/xz.wasm', import.meta.url), importParts: importXz },
};
