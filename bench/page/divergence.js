// The KL divergence of a model from log probabilities that llama-perplexity has saved, by that program's own formula.
import { restrictAdapters } from './handicap.js';
import { load } from './runtimes.js';

/** llama.cpp leaves out the tokens that are less likely than this in the base. */
const MIN_LOG_PROBABILITY = -16;
/** After the parameters and the row table. */
const LOGITS_BINDING = 2;

/** The file has each window's tokens, and then a row of 16-bit levels for each position in its second half. */
function* positionsOf(buffer) {
  const [length, vocab, windows] = new Int32Array(buffer, 8, 3);
  let at = 20 + 4 * length * windows;
  for (let window = 0; window < windows; window++) {
    const tokens = [...new Int32Array(buffer, 20 + 4 * length * window, length)];
    for (let last = length / 2; last < length - 1; last++, at += 8 + 4 * Math.ceil(vocab / 2)) {
      const [scale, lowest] = new Float32Array(buffer, at, 2);
      const base = Float64Array.from(new Uint16Array(buffer, at + 8, vocab), (level) => scale * level + lowest);
      yield { prompt: tokens.slice(0, last + 1), base };
    }
  }
}

/** No request gives all logits. Returns the kernels that have run, and a reader of what the sampler last saw. */
function watchSampler() {
  const [bound, kernels] = [new WeakMap(), new Set()];
  let kernel, logits;
  const { createBindGroup } = GPUDevice.prototype;
  GPUDevice.prototype.createBindGroup = function (descriptor) {
    const group = createBindGroup.call(this, descriptor);
    bound.set(group, { device: this, resource: [...descriptor.entries][LOGITS_BINDING]?.resource });
    return group;
  };
  const { setPipeline, setBindGroup } = GPUComputePassEncoder.prototype;
  GPUComputePassEncoder.prototype.setPipeline = function (pipeline) {
    kernels.add((kernel = pipeline.label));
    return setPipeline.call(this, pipeline);
  };
  GPUComputePassEncoder.prototype.setBindGroup = function (index, group) {
    if (kernel === 'sample') logits = bound.get(group);
    return Reflect.apply(setBindGroup, this, [index, group]);
  };
  async function readLogits(count) {
    const { device, resource } = logits;
    const copy = device.createBuffer({ size: 4 * count, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
    const encoder = device.createCommandEncoder();
    encoder.copyBufferToBuffer(resource.buffer, 0, copy, 0, copy.size);
    device.queue.submit([encoder.finish()]);
    await copy.mapAsync(GPUMapMode.READ);
    const values = new Float32Array(copy.getMappedRange().slice(0));
    copy.destroy();
    return values;
  }
  return { kernels, readLogits };
}

/** The same on the CPU, where the logits are the first scratch value of a request's last plan. */
async function watchCpu() {
  const { prototype } = (await load('/holdfast/cpu/device.js')).CpuDevice;
  const { run } = prototype;
  let last;
  prototype.run = function (plan, scratch) {
    last = { device: this, scratch };
    return run.call(this, plan, scratch);
  };
  return { readLogits: async (count) => new Float32Array((await last.device.read(last.scratch, 4 * count)).buffer) };
}

/** The divergence at one position, and whether both have the same best token. */
function compare(base, logits) {
  let [best, bestOfBase, mass, divergence] = [0, 0, 0, 0];
  for (let id = 0; id < base.length; id++) {
    if (logits[id] > logits[best]) best = id;
    if (base[id] > base[bestOfBase]) bestOfBase = id;
  }
  for (const logit of logits) mass += Math.exp(logit - logits[best]);
  const normaliser = logits[best] + Math.log(mass);
  for (let id = 0; id < base.length; id++) {
    if (base[id] > MIN_LOG_PROBABILITY) divergence += Math.exp(base[id]) * (base[id] - logits[id] + normaliser);
  }
  return [divergence, Number(best === bestOfBase)];
}

export async function measure({ file, backend, hideFeatures }) {
  restrictAdapters({ hideFeatures });
  const { kernels, readLogits } = backend === 'cpu' ? { kernels: undefined, ...(await watchCpu()) } : watchSampler();
  const { loadLanguageModel } = await load('/holdfast/index.js');
  const model = await loadLanguageModel(`/files/${file}`, { cache: false, backend });
  const found = [];
  for (const { prompt, base } of positionsOf(await (await fetch('/files/base.bin')).arrayBuffer())) {
    await model.completions.create({ prompt, max_tokens: 1, temperature: 0 });
    found.push(compare(base, await readLogits(base.length)));
  }
  const [divergence, sameTopToken] = [0, 1].map((at) => found.reduce((sum, one) => sum + one[at], 0) / found.length);
  return { integers: kernels?.has('matmul_integer'), positions: found.length, divergence, sameTopToken };
}
