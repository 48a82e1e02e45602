// Starts the main wasm instance on first use, and a fresh one after a trap. The rest of the package reaches the
// generated bindings through this file.

import type { HoldfastError } from './errors.js';
import type { Bindings } from './generated/glue.js';
import { Instance, type MainModule } from './instance.js';

export type * as wasm from './generated/holdfast.js';

let current: Promise<Instance> | undefined;
let trapListener: ((error: HoldfastError) => void) | undefined;

/**
 * Resolves to the bindings once they can be called: all of them, or for `runtime` those of the object runtime. After a
 * failure or a trap, the next call starts anew.
 */
export async function startWasm(needed: MainModule = 'main'): Promise<Bindings> {
  const starting = (current ??= Instance.start(needed, forget).catch((error: unknown) => {
    current = undefined;
    throw error;
  }));
  const instance = await starting;
  if (needed === 'main') await instance.addModels();
  return current === starting ? instance.bindings : startWasm(needed);
}

export function onTrap(listener: (error: HoldfastError) => void): void {
  trapListener = listener;
}

function forget(error: HoldfastError): void {
  current = undefined;
  trapListener?.(error);
}
