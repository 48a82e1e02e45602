// The helpers of the CPU back end: workers that run the same module on the same memory.

import { nodeModule } from '../node.js';

/** Past this, a model's speed is that of the memory. */
const MAX_THREADS = 8;

export interface Helper {
  terminate(): unknown;
}

interface NodeWorker extends Helper {
  on(event: string, listener: (value: unknown) => void): void;
  unref(): void;
}

interface NodeThreads {
  Worker: new (script: string, options: { eval: true; workerData: unknown; execArgv: [] }) => NodeWorker;
}

/** It is text, so that no bundler rewrites it. The imports are those of {@link instantiate}. */
const HELP = `({ module, memory, thread, stackEnd }) => {
  const words = new Int32Array(memory.buffer);
  const wait = (address, value) => void Atomics.wait(words, address / 4, value);
  const wake = (address) => void Atomics.notify(words, address / 4);
  const { exports } = new WebAssembly.Instance(module, { env: { memory, now: () => performance.now(), wait, wake } });
  exports.__stack_pointer.value = stackEnd;
  try {
    exports.help(thread);
  } catch (trap) {
    report(String(trap));
  }
}`;
const WEB_SCRIPT = `const report = (text) => postMessage(text); onmessage = ({ data }) => (${HELP})(data);`;
const NODE_SCRIPT = `const { parentPort, workerData } = require('node:worker_threads');
const report = (text) => parentPort.postMessage(text); (${HELP})(workerData);`;

/** The host's own instance, which never waits. */
export function instantiate(module: WebAssembly.Module, memory: WebAssembly.Memory): WebAssembly.Instance {
  const words = new Int32Array(memory.buffer);
  const wake = (address: number): void => void Atomics.notify(words, address / 4);
  return new WebAssembly.Instance(module, { env: { memory, now: () => performance.now(), wait() {}, wake } });
}

/** The host's own included. Of many processors, half are taken for second threads of a core, or for slow cores. */
export function availableThreads(): number {
  const inNode = nodeModule<{ availableParallelism(): number }>('node:os')?.availableParallelism();
  const processors = globalThis.crossOriginIsolated ? navigator.hardwareConcurrency : (inNode ?? 1);
  return Math.min(processors || 1, Math.max(4, processors >> 1), MAX_THREADS);
}

/** A helper that cannot start, as under a strict Content Security Policy, leaves its work to the others. */
export function startHelper(job: object, onTrap: (cause: unknown) => void): Helper | undefined {
  const threads = globalThis.crossOriginIsolated ? undefined : nodeModule<NodeThreads>('node:worker_threads');
  const url = threads ? '' : URL.createObjectURL(new Blob([WEB_SCRIPT], { type: 'text/javascript' }));
  try {
    if (threads) {
      const worker = new threads.Worker(NODE_SCRIPT, { eval: true, workerData: job, execArgv: [] });
      worker.on('message', onTrap);
      worker.on('error', () => undefined);
      worker.unref();
      return worker;
    }
    const worker = new Worker(url);
    worker.onmessage = ({ data }) => onTrap(data);
    worker.onerror = (event) => event.preventDefault();
    worker.postMessage(job);
    return worker;
  } catch {
    return undefined;
  } finally {
    if (url) URL.revokeObjectURL(url);
  }
}
