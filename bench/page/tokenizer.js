// Loads a tiny model with its own tokenizer and with a real one. The difference is the real one's cost.
import { load, median } from './runtimes.js';

export async function measure() {
  (await load('/support/adapter.js')).compileNothing();
  const memories = (await load('/support/memories.js')).watchMemories();
  const { createRuntime, loadLanguageModel } = await load('/holdfast/index.js');
  const runtime = await createRuntime();
  const cost = async (folder) => {
    const before = new Map(memories().map((memory) => [memory, memory.buffer.byteLength]));
    const start = performance.now();
    const model = await loadLanguageModel(`${location.origin}/${folder}/`, { runtime, cache: false });
    await model.tokenize('The kelp grows towards the light.');
    const ms = performance.now() - start;
    const bytes = memories().reduce((sum, memory) => sum + memory.buffer.byteLength - (before.get(memory) ?? 0), 0);
    model.dispose();
    return { ms, bytes };
  };
  await cost('tiny');
  const tiny = await cost('tiny');
  const runs = [await cost('real'), await cost('real'), await cost('real')];
  // Wasm memory never shrinks, so its size after the first load is that load's peak.
  return {
    firstMs: Math.round(runs[0].ms - tiny.ms),
    medianMs: Math.round(median(runs.map(({ ms }) => ms)) - tiny.ms),
    wasmMegabytes: Math.round(runs[0].bytes / 1e6),
  };
}
