// Runs in the page. Destroys the real device at chosen moments of a language model's work.
import { intercept } from './adapter.js';

/** The WebGPU call at which each moment comes, and how many such calls pass first. */
const MOMENTS = {
  load: [GPUQueue, 'writeBuffer', 3],
  prefill: [GPUQueue, 'submit', 1],
  decode: [GPUQueue, 'submit', 8],
  late: [GPUBuffer, 'mapAsync', 20],
  readback: [GPUBuffer, 'mapAsync', 6],
};

/** Destroys the newest of `devices` at the next `moment`. Returns an object whose `struck` tells whether it came. */
export function destroyAt(moment, devices) {
  const [type, method, passing] = MOMENTS[moment];
  const plan = { struck: false };
  let calls = 0;
  const stop = intercept(type, method, () => {
    if (calls++ < passing) return;
    stop();
    plan.struck = true;
    // Once the call has been made, so that it is the work in flight that the loss hits.
    queueMicrotask(() => devices.at(-1).destroy());
  });
  return plan;
}

/** A streamed reply of 16 tokens, as its pieces of text. */
export async function streamed(model, sampling) {
  const request = { prompt: 'The tide comes in', max_tokens: 16, ignore_eos: true, stream: true, ...sampling };
  const pieces = [];
  for await (const { choices } of await model.completions.create(request)) pieces.push(choices[0].text);
  return pieces;
}

export const GREEDY = { temperature: 0 };
export const SEEDED = { temperature: 1.2, top_p: 0.95, seed: 5, frequency_penalty: 0.5 };
