// Runs in the page. Requests of every kind, to compare a model's replies alone and in company.

const SUBJECTS = ['the tide', 'a lighthouse', 'kelp', 'a crab boat', 'the harbour wall', 'fog', 'a sea chart'];
const SCHEMA = {
  type: 'object',
  properties: { subject: { type: 'string', maxLength: 12 }, depth_in_metres: { type: 'integer' } },
  required: ['subject', 'depth_in_metres'],
  additionalProperties: false,
};
const KINDS = [
  { temperature: 1 },
  { temperature: 0.8, top_p: 0.9, frequency_penalty: 0.4 },
  { temperature: 0 },
  { temperature: 1, response_format: { type: 'json_schema', json_schema: { name: 'fact', schema: SCHEMA } } },
  { temperature: 1.2, top_k: 20, repetition_penalty: 1.1, logit_bias: { 20: 2 } },
];

/** `count` seeded chats of about `tokens` each, with prompts and replies of different lengths. */
export function mixedRequests(count, tokens) {
  return Array.from({ length: count }, (_, seed) => {
    const content = `Tell me about ${SUBJECTS[seed % SUBJECTS.length]}.${' Go on.'.repeat(seed % 9)}`;
    const lengths = { max_tokens: tokens + (seed % 4), logprobs: seed % 2 === 0 };
    return { messages: [{ role: 'user', content }], seed, ...lengths, ...KINDS[seed % KINDS.length] };
  });
}

/** The choice holds the log probabilities too, which show a difference in rounding long before a token does. */
export async function choiceOf(model, request) {
  return (await model.chat.completions.create(request)).choices[0];
}

export async function oneByOne(model, requests) {
  const choices = [];
  for (const request of requests) choices.push(await choiceOf(model, request));
  return choices;
}

export function allAtOnce(model, requests) {
  return Promise.all(requests.map((request) => choiceOf(model, request)));
}

/** Runs `work`, and waits for the pipelines that it leaves compiling. */
async function andCompile(work) {
  const [{ createComputePipelineAsync }, compiling] = [GPUDevice.prototype, []];
  GPUDevice.prototype.createComputePipelineAsync = function (descriptor) {
    compiling.push(createComputePipelineAsync.call(this, descriptor));
    return compiling.at(-1);
  };
  try {
    const result = await work();
    while (compiling.length > 0) {
      await Promise.allSettled(compiling.splice(0));
      await new Promise((resolve) => setTimeout(resolve));
    }
    return result;
  } finally {
    GPUDevice.prototype.createComputePipelineAsync = createComputePipelineAsync;
  }
}

/** Repeats `work` until it takes no more than `most` steps. Steps of several rows compile in the background. */
export async function untilStepsAtMost(most, work) {
  const { intercept } = await import('./adapter.js');
  for (const deadline = performance.now() + 100_000; ; ) {
    let steps = 0;
    const stop = intercept(GPUBuffer, 'mapAsync', () => steps++);
    const result = await andCompile(() => work().finally(stop));
    if (steps <= most) return result;
    if (performance.now() > deadline) throw new Error(`expected at most ${most} steps, found ${steps}`);
  }
}

/** Eight greedy choices that share their steps have to equal one alone, to the last bit of each log probability. */
export async function assertStepsOfEight(model, prompt) {
  const request = { prompt, temperature: 0, max_tokens: 6, logprobs: 5, ignore_eos: true };
  const run = async (n) => (await model.completions.create({ ...request, n })).choices;
  // A readback for each prompt, each further step, and the timing of the first.
  const choices = [...(await run(1)), ...(await untilStepsAtMost(8 + 5 + 1, () => run(8)))];
  const distinct = new Set(choices.map(({ logprobs }) => JSON.stringify(logprobs)));
  if (distinct.size > 1) throw new Error(`expected equal choices, found ${[...distinct].join('\n')}`);
}
