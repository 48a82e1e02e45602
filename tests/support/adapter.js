// Runs in the page. Wraps the real WebGPU, to choose which kernels run, count calls and inject faults.

function override(target, name, value) {
  Object.defineProperty(target, name, { value, configurable: true });
}

function copyOf(source, changes) {
  const copy = {};
  for (const key in source) copy[key] = source[key];
  return { ...copy, ...changes };
}

/**
 * Makes later devices run the kernels of one tier, and returns the list that collects them.
 *
 * - `'own'`: whatever the adapter gets by itself, which on a software adapter is the tier without barriers.
 * - `'hardware'`: the kernels of real GPUs, with the adapter's optional features. Workgroup memory stays at its
 *   default, since a software adapter takes seconds to compile each deep tile; `tests/kernels` covers those.
 * - `'shipping'`: as `'own'`, without the subgroup matrices that browsers offer only behind a flag.
 * - `'baseline'`: those of real GPUs, with default limits and no optional feature.
 *
 * `bindingBytes` lowers the binding limit that the runtime sees, so that small weights split.
 */
export function useTier(tier, { bindingBytes = 0 } = {}) {
  const devices = [];
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function (descriptor) {
    const requiredFeatures = [...(descriptor?.requiredFeatures ?? [])].filter((name) => !name.includes('experimental'));
    const asked = { baseline: {}, shipping: { ...descriptor, requiredFeatures } }[tier] ?? descriptor;
    const device = await requestDevice.call(this, asked);
    if (tier === 'hardware' || tier === 'baseline') {
      override(device, 'adapterInfo', copyOf(device.adapterInfo, { isFallbackAdapter: false }));
    }
    const limits = {
      ...(tier === 'hardware' && { maxComputeWorkgroupStorageSize: 16384 }),
      ...(bindingBytes && { maxStorageBufferBindingSize: bindingBytes }),
    };
    if (Object.keys(limits).length > 0) override(device, 'limits', copyOf(device.limits, limits));
    devices.push(device);
    return device;
  };
  return devices;
}

/** Calls `before(...arguments)` ahead of each call of a WebGPU method. Returns the function that stops it. */
export function intercept(type, method, before) {
  const original = type.prototype[method];
  type.prototype[method] = function (...parameters) {
    before.apply(this, parameters);
    return original.apply(this, parameters);
  };
  return () => (type.prototype[method] = original);
}

/**
 * Replaces every later kernel but the one named `kept` by an empty one, for tests that look at no result. The real ones
 * take seconds. Each dispatch then has one workgroup, since a software adapter visits even empty ones, but a grid past
 * WebGPU's limit is left to be refused. Returns the function that ends this.
 */
export function compileNothing(kept = '') {
  const { createShaderModule } = GPUDevice.prototype;
  const { dispatchWorkgroups } = GPUComputePassEncoder.prototype;
  GPUDevice.prototype.createShaderModule = function (descriptor) {
    const code = kept && descriptor.label === kept ? descriptor.code : '@compute @workgroup_size(1) fn main() {}';
    return createShaderModule.call(this, { ...descriptor, code });
  };
  GPUComputePassEncoder.prototype.dispatchWorkgroups = function (...grid) {
    return dispatchWorkgroups.apply(this, Math.max(...grid) > 65535 ? grid : [1]);
  };
  return () => {
    GPUDevice.prototype.createShaderModule = createShaderModule;
    GPUComputePassEncoder.prototype.dispatchWorkgroups = dispatchWorkgroups;
  };
}

/** Counts, from now on, what is dispatched, submitted and created. */
export function countCalls() {
  const counts = { dispatches: 0, submits: 0, buffers: 0, bindGroups: 0, pipelines: 0 };
  intercept(GPUComputePassEncoder, 'dispatchWorkgroups', () => counts.dispatches++);
  intercept(GPUQueue, 'submit', () => counts.submits++);
  intercept(GPUDevice, 'createBuffer', () => counts.buffers++);
  intercept(GPUDevice, 'createBindGroup', () => counts.bindGroups++);
  intercept(GPUDevice, 'createComputePipeline', () => counts.pipelines++);
  intercept(GPUDevice, 'createComputePipelineAsync', () => counts.pipelines++);
  return counts;
}

/** Makes later devices claim the subgroup matrices that the runtime uses, whether or not they have them. */
export function offerMatrices() {
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function (descriptor) {
    const device = await requestDevice.call(this, descriptor);
    const subgroupMatrixConfigs = [{ componentType: 'f16', resultComponentType: 'f32', M: 16, N: 16, K: 16 }];
    override(device, 'adapterInfo', copyOf(device.adapterInfo, { subgroupMatrixConfigs }));
    override(device, 'features', new Set([...device.features, 'shader-f16', 'chromium-experimental-subgroup-matrix']));
    return device;
  };
}

/** Makes runtimes that adopt `device` take it for a software adapter's. Returns the function that ends that. */
export function callSoftware(device) {
  const { adapterInfo } = device;
  override(device, 'adapterInfo', copyOf(adapterInfo, { isFallbackAdapter: true }));
  return () => override(device, 'adapterInfo', adapterInfo);
}

/** Keeps packed weights on the f32 kernels, which tests hold to transformers. Every test's page begins so. */
export function hideIntegerDots() {
  if (!navigator.gpu) return;
  const value = new Set(navigator.gpu.wgslLanguageFeatures);
  value.delete('packed_4x8_integer_dot_product');
  Object.defineProperty(navigator.gpu, 'wgslLanguageFeatures', { value, configurable: true });
}

/**
 * Calls `onEnd(kind, rounds)` whenever a run of the probe is reported finished. `kind` is `'integers'` or `'floats'`.
 * The runs have one workgroup, since their grid fills a real GPU and would keep a software adapter for a minute.
 */
export function watchProbes(onEnd) {
  const { createShaderModule, createComputePipelineAsync } = GPUDevice.prototype;
  const { dispatchWorkgroups } = GPUComputePassEncoder.prototype;
  const { onSubmittedWorkDone } = GPUQueue.prototype;
  const kinds = new WeakMap();
  let written, kind, run;
  GPUDevice.prototype.createShaderModule = function (descriptor) {
    const module = createShaderModule.call(this, descriptor);
    const isInteger = descriptor.code.includes('INTEGER = true');
    if (descriptor.label === 'probe') kinds.set(module, isInteger ? 'integers' : 'floats');
    return module;
  };
  GPUDevice.prototype.createComputePipelineAsync = async function (descriptor) {
    const pipeline = await createComputePipelineAsync.call(this, descriptor);
    kinds.set(pipeline, kinds.get(descriptor.compute.module));
    return pipeline;
  };
  // A plan writes its parameters last, and the probe's begin with its rounds.
  intercept(GPUQueue, 'writeBuffer', (buffer, offset, bytes) => (written = bytes.slice(0, 4)));
  intercept(GPUComputePassEncoder, 'setPipeline', (pipeline) => (kind = kinds.get(pipeline)));
  GPUComputePassEncoder.prototype.dispatchWorkgroups = function (...grid) {
    if (kind) run = [kind, new DataView(written.buffer).getUint32(0, true)];
    return dispatchWorkgroups.apply(this, kind ? [1] : grid);
  };
  GPUQueue.prototype.onSubmittedWorkDone = function () {
    const [done, ending] = [onSubmittedWorkDone.call(this), run];
    run = undefined;
    return ending ? done.then(() => onEnd(...ending)) : done;
  };
}

/**
 * Undoes `hideIntegerDots`, and returns the list that collects the names of the kernels that are compiled.
 *
 * `slow`, which is `'integers'` or `'floats'`, decides how the two are timed. On a busy machine, real runs are late by
 * more than they differ, so each round moves the clock on: by an hour for that kind, and by ten minutes for the other.
 */
export function offerIntegerDots(slow) {
  const features = new Set(navigator.gpu.wgslLanguageFeatures).add('packed_4x8_integer_dot_product');
  override(navigator.gpu, 'wgslLanguageFeatures', features);
  if (slow) {
    const now = performance.now.bind(performance);
    let minutesAhead = 0;
    override(performance, 'now', () => now() + 60_000 * minutesAhead);
    watchProbes((kind, rounds) => (minutesAhead += rounds * (kind === slow ? 60 : 10)));
  }
  const kernels = [];
  intercept(GPUDevice, 'createShaderModule', ({ label }) => kernels.push(label));
  return kernels;
}
