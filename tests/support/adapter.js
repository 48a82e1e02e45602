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
 * Undoes that, and makes `slow`, which is `'integers'` or `'floats'`, take many times as long when the two are timed.
 * Returns the list that collects the names of the kernels that are compiled.
 */
export function offerIntegerDots(slow) {
  const features = new Set(navigator.gpu.wgslLanguageFeatures).add('packed_4x8_integer_dot_product');
  override(navigator.gpu, 'wgslLanguageFeatures', features);
  const kernels = [];
  const { createShaderModule } = GPUDevice.prototype;
  GPUDevice.prototype.createShaderModule = function ({ label, code }) {
    kernels.push(label);
    const isSlow = label === 'probe' && slow === (code.includes('INTEGER = true') ? 'integers' : 'floats');
    const rounds = isSlow ? '< 4 * params.rounds' : '< params.rounds / 16';
    const changed = slow ? code.replace('< params.rounds', rounds) : code;
    return createShaderModule.call(this, { label, code: changed });
  };
  // The probe's grid fills a real GPU, and a software adapter would take a minute over it.
  let isProbe = false;
  intercept(GPUComputePassEncoder, 'setPipeline', ({ label }) => (isProbe = label === 'probe'));
  const { dispatchWorkgroups } = GPUComputePassEncoder.prototype;
  GPUComputePassEncoder.prototype.dispatchWorkgroups = function (...grid) {
    return dispatchWorkgroups.apply(this, slow && isProbe ? [1] : grid);
  };
  return kernels;
}
