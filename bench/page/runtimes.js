// Each runtime on its default settings. A loader resolves to `generate(prompt, onText)`.

const WEIGHTS = `${location.origin}/weights/`;

/** Imports from the benchmark's server, whose paths a type checker cannot follow. */
export const load = (url) => import(url);

/** Each is one token of SmolLM2's tokenizer. */
export const WORDS = ['one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight', 'nine', 'ten'];

export function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

function contextLength({ promptTokens, newTokens }) {
  return Math.max(2048, promptTokens + newTokens);
}

function completionRequest({ newTokens, temperature, topP }) {
  return { max_tokens: newTokens, temperature, top_p: topP, seed: 1, ignore_eos: true, stream: true };
}

/** What Holdfast loads for a format. */
export function checkpointOf({ format, fileNames }) {
  const precision = format.split('-')[1];
  return precision === 'gguf' ? { source: WEIGHTS + fileNames[0] } : { source: WEIGHTS, quantize: precision };
}

/** Holdfast's `backend`. It has no option for threads, so the page claims the processors that give it as many. */
export function backendOf({ threads }) {
  if (!threads) return undefined;
  const value = threads > 4 ? 2 * threads : threads;
  Object.defineProperty(navigator, 'hardwareConcurrency', { value, configurable: true });
  return 'cpu';
}

async function holdfast(job) {
  const { loadLanguageModel } = await load('/holdfast/index.js');
  const { source, quantize } = checkpointOf(job);
  const config = source === WEIGHTS ? await (await fetch(`${WEIGHTS}config.json`)).json() : {};
  const length = Math.min(contextLength(job), config.max_position_embeddings ?? Infinity);
  // Random weights repeat themselves, so speculation would measure the drafts and not the kernels.
  const options = { contextLength: length, quantize, cache: job.cache, speculate: false, backend: backendOf(job) };
  const model = await loadLanguageModel(source, options);
  return async (prompt, onText) => {
    for await (const { choices } of await model.completions.create({ ...completionRequest(job), prompt })) {
      if (choices[0]?.text) onText(choices[0].text);
    }
  };
}

/** The Llama of `examples/`, on the object runtime. It is always greedy. */
async function example(job, quantize) {
  const imports = { holdfast: '/holdfast/index.js' };
  const map = { type: 'importmap', textContent: JSON.stringify({ imports }) };
  document.head.append(Object.assign(document.createElement('script'), map));
  const [{ createRuntime }, { loadLlama }] = await Promise.all([imports.holdfast, '/examples/llama.js'].map(load));
  const options = { contextLength: contextLength(job), quantize, cache: job.cache };
  const { tokenizer, generate } = await loadLlama(await createRuntime(), WEIGHTS.slice(0, -1), options);
  return async (prompt, onText) => {
    const reply = generate(tokenizer.encode(prompt), { maxTokens: job.newTokens, stopTokens: [] });
    for await (const id of reply) onText(tokenizer.decode([id]));
  };
}

async function wllama(job) {
  const { Wllama } = await load('/npm/@wllama/wllama/esm/index.js');
  const engine = new Wllama({ default: '/npm/@wllama/wllama/esm/wasm/wllama.wasm' });
  const onCpu = job.threads && { n_gpu_layers: 0, n_threads: job.threads };
  await engine.loadModelFromUrl(WEIGHTS + job.fileNames[0], { n_ctx: contextLength(job), n_parallel: 1, ...onCpu });
  return async (prompt, onText) => {
    const onData = ({ choices: [choice] }) => choice.finish_reason || onText(choice.text);
    await engine.createCompletion({ ...completionRequest(job), prompt, cache_prompt: false, onData });
  };
}

/** Transformers.js, set to fetch everything from the benchmark's server. */
export async function loadTransformers() {
  const library = await load('/npm/@huggingface/transformers/dist/transformers.js');
  Object.assign(library.env, { allowRemoteModels: false, allowLocalModels: true, localModelPath: '/' });
  const onnxRuntime = `${location.origin}/npm/onnxruntime-web/dist/ort-wasm-simd-threaded.asyncify`;
  library.env.backends.onnx.wasm.wasmPaths = { mjs: `${onnxRuntime}.mjs`, wasm: `${onnxRuntime}.wasm` };
  return library;
}

async function transformers({ newTokens, temperature, topP, threads }, precision) {
  const { AutoTokenizer, AutoModelForCausalLM, env } = await loadTransformers();
  if (threads) env.backends.onnx.wasm.numThreads = threads;
  const dtype = { f32: 'fp32', f16: 'fp16', q4: 'q4f16', q4f32: 'q4' }[precision];
  const tokenizer = await AutoTokenizer.from_pretrained('weights');
  const model = await AutoModelForCausalLM.from_pretrained('weights', { device: threads ? 'wasm' : 'webgpu', dtype });
  const sampling = temperature > 0 ? { do_sample: true, temperature, top_p: topP } : { do_sample: false };
  return async (prompt, onText) => {
    let calls = 0;
    // The streamer is handed the prompt first.
    const streamer = { put: ([ids]) => calls++ > 0 && onText(tokenizer.decode(ids)), end() {} };
    const lengths = { max_new_tokens: newTokens, min_new_tokens: newTokens };
    await model.generate({ ...tokenizer(prompt), ...lengths, ...sampling, streamer });
  };
}

/** By the first part of a format's name. */
export const RUNTIMES = {
  hf: { name: 'holdfast', load: holdfast },
  example: { name: 'examples/llama.js', load: example },
  gguf: { name: 'wllama', load: wllama },
  onnx: { name: 'transformers.js', load: transformers },
};
