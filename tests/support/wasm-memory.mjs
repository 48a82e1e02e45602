// Measures the wasm memory of a page.

/** Call it before the package starts. Gives the page `memories()`, and returns a function that counts their bytes. */
export async function watchWasmMemory(page) {
  await page.evaluate(async () => (globalThis.memories = (await import('/support/memories.js')).watchMemories()));
  const devtools = await page.context().newCDPSession(page);
  return async () => {
    // The second collection takes what the finalizers of the first let go.
    for (let round = 0; round < 2; round++) await devtools.send('HeapProfiler.collectGarbage');
    return page.evaluate(() => globalThis.memories().reduce((sum, memory) => sum + memory.buffer.byteLength, 0));
  };
}
