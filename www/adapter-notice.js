// Explains a missing or software-only adapter before anything is downloaded.
import { element } from './dom.js';

async function findProblem() {
  if (!isSecureContext) return 'WebGPU needs a secure page. Open this one over HTTPS, or on localhost.';
  if (!navigator.gpu) return 'This browser has no WebGPU, as a current Chrome or Edge does.';
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: 'high-performance' });
  const advice = 'Check that hardware acceleration is on; in Chrome, chrome://gpu says what is wrong.';
  if (!adapter) return `This browser has WebGPU but offers no adapter. ${advice}`;
  return adapter.info?.isFallbackAdapter ? `WebGPU has only a software adapter here. ${advice}` : undefined;
}

/** Resolves to whether there is a GPU. */
export async function explainAdapter() {
  const problem = await findProblem();
  const textContent = `${problem} Without a GPU, chat runs on the CPU, which suits small models.`;
  if (problem) Object.assign(element('adapter-notice'), { textContent, hidden: false });
  return !problem;
}
