// The one runtime that models share while they run in the page, and the means to make it lose its device.
import { createRuntime } from 'holdfast';

/** @type {Promise<import('holdfast').Runtime> | undefined} */
let starting;
/** @type {import('holdfast').Runtime | undefined} */
export let runtime;
/** @type {GPUDevice[]} */
const devices = [];
/** @type {import('holdfast').RuntimeOptions} */
let options = {};
let lossListener = () => {};

// An app has no need of this. The runtime requests its own devices, and the page only watches so as to destroy them.
if (globalThis.GPUAdapter) {
  const { requestDevice } = GPUAdapter.prototype;
  GPUAdapter.prototype.requestDevice = async function (/** @type {GPUDeviceDescriptor} */ descriptor) {
    const device = await requestDevice.call(this, descriptor);
    devices.push(device);
    return device;
  };
}

/** Does what a driver's reset would. */
export function destroyDevices() {
  for (const device of devices.splice(0)) device.destroy();
}

/**
 * Disposes the runtime. The next one has the loss policy `deviceLost`, and tells `onLoss` of each loss.
 * @param {import('holdfast').RuntimeOptions['deviceLost']} deviceLost
 * @param {() => void} onLoss
 */
export function resetRuntime(deviceLost, onLoss) {
  starting?.then((old) => old.dispose()).catch(() => undefined);
  starting = runtime = undefined;
  options = { deviceLost };
  lossListener = onLoss;
}

/** Resolves to the runtime, which starts on first use. */
export function useRuntime() {
  if (starting) return starting;
  const started = createRuntime(options);
  started.then(
    (created) => {
      if (starting !== started) return;
      runtime = created;
      created.onDeviceLost(lossListener);
    },
    () => starting === started && (starting = undefined),
  );
  return (starting = started);
}
