// Times what apps do beyond one plain reply, on Holdfast alone.
import { delayReadbacks, restrictAdapters } from './handicap.js';
import { WORDS, backendOf, checkpointOf, load, median } from './runtimes.js';

const REPLY_TOKENS = 128;

const PASSAGE = `The harbour at Westmere dries out twice a day. Anna keeps the tide tables in the office above the \
slipway, and each morning she chalks the times of high and low water on a board by the gate. Visiting boats may lie \
alongside the north wall for two nights without charge. Anna asks their skippers to leave the ladders clear, since \
the crab boats land their catch there at any hour. Fresh water comes from the tap beside the old crane, and diesel is \
sold on weekdays until four. In a westerly gale the swell runs straight into the basin, and Anna then sends every \
visitor up the river to the pool below the bridge.`;

const PASSAGE_TASKS = {
  copy: `Repeat this text word for word.\n\n${PASSAGE}`,
  edit: `Repeat this text, but replace the name Anna with Maria.\n\n${PASSAGE}`,
};
const FREE_TASKS = ['Write a story about a lighthouse.', 'Explain how tides work.', 'Describe a walk along a beach.'];

const properties = {
  name: { type: 'string', maxLength: 24 },
  count: { type: 'integer', minimum: 0, maximum: 999 },
  fresh: { type: 'boolean' },
};
const items = { type: 'object', properties, required: Object.keys(properties), additionalProperties: false };
const STOCK = { type: 'json_schema', json_schema: { name: 'stock', schema: { type: 'array', items, minItems: 40 } } };

let prompts = 0;

/** A text of so many tokens. Its first three spell a number of its own, so that it shares no prefix with another. */
function freshText(tokens) {
  const number = ++prompts;
  const word = (index) => WORDS[(index < 3 ? Math.floor(number / 10 ** index) : index * index + number) % 10];
  return Array.from({ length: tokens }, (_, index) => ` ${word(index)}`).join('');
}

async function milliseconds(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/**
 * `run` gives a figure. It first runs for two seconds, in which the shaders that it asks for compile. A pause would
 * serve those as well, but an idle GPU lowers its clock, and takes longer to raise it than a short run lasts.
 */
async function typical(runs, run, warmUpMs = 2000) {
  await run();
  for (const start = performance.now(); performance.now() - start < warmUpMs;) await run();
  const figures = [];
  while (figures.length < runs) figures.push(await run());
  return median(figures);
}

function complete(model, prompt, max_tokens) {
  return model.completions.create({ prompt, max_tokens, temperature: 0, ignore_eos: true });
}

/** Tokens a second over whole requests, one after another. */
async function chatRate(model, contents, fields) {
  let tokens = 0;
  const taken = await milliseconds(async () => {
    for (const content of contents) {
      const request = { messages: [{ role: 'user', content }], max_tokens: REPLY_TOKENS, temperature: 0, ...fields };
      tokens += (await model.chat.completions.create(request)).usage.completion_tokens;
    }
  });
  return (1e3 * tokens) / taken;
}

const WORKLOADS = {
  async parallel({ model, runs }) {
    const rate = async (count) => {
      const start = () => complete(model, freshText(32), REPLY_TOKENS);
      return (
        (1e3 * count * REPLY_TOKENS) / (await milliseconds(() => Promise.all(Array.from({ length: count }, start))))
      );
    };
    const figures = {};
    for (const count of [1, 2, 4, 8]) figures[`tokensPerSecondOf${count}`] = await typical(runs, () => rate(count));
    return figures;
  },

  /** Two conversations of 2,000 tokens, each of which grows by 20 a turn. */
  async switch({ model, runs }) {
    const chats = [freshText(2000), freshText(2000)];
    const turn = (index) => milliseconds(() => complete(model, (chats[index] += freshText(20)), 1));
    // These read both conversations, and grow the cache for them.
    for (const index of [0, 1, 0]) await turn(index);
    // More warm-up would lengthen the conversations.
    return {
      sameChatMs: await typical(runs, () => turn(0), 0),
      afterOtherChatMs: await typical(runs, () => turn(1).then(() => turn(0)), 0),
    };
  },

  async schema({ model, runs, mapDelayMs }) {
    const content = 'List what a greengrocer has in stock as JSON, each with its name, count and whether it is fresh.';
    const rate = (fields) => chatRate(model, [freshText(3) + content], fields);
    const firstSchemaMs = await milliseconds(() => rate({ response_format: STOCK, max_tokens: 2 }));
    const withSchema = await typical(runs, () => rate({ response_format: STOCK }));
    const withoutSchema = await typical(runs, () => rate({ ignore_eos: true }));
    return {
      firstSchemaMs,
      withSchema,
      withoutSchema,
      tokensPerReadback: mapDelayMs && (withSchema * mapDelayMs) / 1e3,
    };
  },

  /** This one needs trained weights. */
  async speculation({ model, runs, loadModel }) {
    const speculating = await loadModel({ speculate: true });
    const figures = {};
    for (const [name, tasks] of Object.entries({ ...PASSAGE_TASKS, free: FREE_TASKS })) {
      figures[`${name}Off`] = await typical(runs, () => chatRate(model, [tasks].flat()));
      figures[`${name}On`] = await typical(runs, () => chatRate(speculating, [tasks].flat()));
    }
    speculating.dispose();
    return figures;
  },
};

export async function measure(job) {
  const unknown = job.workloads.find((name) => !Object.hasOwn(WORKLOADS, name));
  if (unknown) throw new Error(`expected workloads among ${Object.keys(WORKLOADS).join(', ')}, found ${unknown}`);
  if (job.hideFeatures || job.defaultLimits) restrictAdapters(job);
  if (job.mapDelayMs) delayReadbacks(job.mapDelayMs);
  const { loadLanguageModel } = await load('/holdfast/index.js');
  const { source, quantize } = checkpointOf(job);
  const common = { quantize, cache: job.cache };
  const loadModel = (options) => loadLanguageModel(source, { ...common, backend: backendOf(job), ...options });
  const model = await loadModel({ speculate: false });
  const figures = {};
  for (const name of job.workloads) Object.assign(figures, await WORKLOADS[name]({ ...job, model, loadModel }));
  const rounded = Object.entries(figures).map(([name, figure]) => [name, figure && Number(figure.toPrecision(4))]);
  return Object.fromEntries(rounded);
}
