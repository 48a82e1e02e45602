// Node's own modules, reached in a way that no bundler follows.

/** `undefined` in a browser. Deno and Bun answer as Node does. */
export function nodeModule<Module>(name: string): Module | undefined {
  const { process } = globalThis as { process?: { getBuiltinModule?(name: string): Module } };
  return process?.getBuiltinModule?.(name);
}
