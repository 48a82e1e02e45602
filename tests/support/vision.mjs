// The chats of scripts/fixtures/vision.py, and a page that asks them.
import assert from 'node:assert/strict';
import path from 'node:path';
import { readJson } from '../../scripts/lib/project.mjs';
import { FIXTURES } from './paths.mjs';

export const VISION = '/fixtures/vision';

/** Each of `cases`, with OpenAI's `messages`. */
export function withMessages(cases) {
  const part = (item) =>
    item.endsWith('.png')
      ? { type: 'image_url', image_url: { url: `${VISION}/${item}` } }
      : { type: 'text', text: item };
  return cases.map((chat) => ({
    ...chat,
    messages: chat.turns.map(([role, items]) => ({ role, content: role === 'user' ? items.map(part) : items[0] })),
  }));
}

export const chatsOf = (name) => withMessages(readJson(path.join(FIXTURES, `vision/${name}.expected.json`)).cases);

/** Gives the page a `model`, and `ask`, which resolves to the log probabilities of a reply and its usage. */
export function startSeeing(page, source, options = {}) {
  const load = async ([source, options, folder]) => {
    globalThis.devices ??= (await import('/support/adapter.js')).useTier('own');
    if (!options.worker && !options.backend) globalThis.runtime ??= await holdfast.createRuntime({ deviceLost: 'recover' });
    globalThis.model = await holdfast.loadLanguageModel(source, { runtime: globalThis.runtime, ...options });
    globalThis.blobOf = async (name) => (await fetch(`${folder}/${name}.png`)).blob();
    globalThis.ask = async (messages, more, options) => {
      const request = { messages, temperature: 0, max_tokens: 4, logprobs: true, ...more };
      const { choices, usage } = await globalThis.model.chat.completions.create(request, options);
      const logprobs = choices[0].logprobs.content.map((step) => step.logprob);
      return { logprobs, tokens: usage.prompt_tokens, cached: usage.prompt_tokens_details.cached_tokens };
    };
  };
  return page.evaluate(load, [source, options, VISION]);
}

export function assertIs({ logprobs, tokens }, { name, top, promptIds }) {
  assert.deepEqual([tokens, logprobs.length], [promptIds.length, top.length], name);
  for (const [step, found] of logprobs.entries()) {
    assert.ok(Math.abs(found - top[step][0].logprob) <= 0.02, `${name}, step ${step}: found ${found}`);
  }
}
