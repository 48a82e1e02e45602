// Runs in a page or a worker: watches wasm memories, and makes the main instance trap.

/** Returns a function that gives the memories made from now on and not yet collected. The first is the main one. */
export function watchMemories() {
  const made = [];
  const { instantiate } = WebAssembly;
  WebAssembly.instantiate = async (source, imports) => {
    const result = /** @type {any} */ (await instantiate(source, imports));
    const { memory } = (result.instance ?? result).exports;
    if (memory) made.push(new WeakRef(memory));
    return result;
  };
  WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
    construct(Memory, [limits]) {
      const memory = new Memory(limits);
      made.push(new WeakRef(memory));
      return memory;
    },
  });
  return () => made.map((reference) => reference.deref()).filter(Boolean);
}

/** Takes all the address space that a memory has left, so that its allocator finds no more. No page is touched. */
export function exhaust(memory) {
  memory.grow(65536 - memory.buffer.byteLength / 65536);
}
