// What the KV cache keeps from one request to the next, and that keeping it changes no reply.
/* global run, fresh, runtime */
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';

const [SHORT] = expectedCases('llama');

function shared(first, second) {
  const index = first.findIndex((id, index) => id !== second[index]);
  return index < 0 ? first.length : index;
}

browserTest('conversations', async (page, { t }) => {
  await page.evaluate(async (source) => {
    const runtime = await holdfast.createRuntime();
    const load = () => holdfast.loadLanguageModel(source, { cache: false, runtime });
    const run = async (fields) => {
      const { create } = fields.messages ? model.chat.completions : model.completions;
      const { choices, usage } = await create({ temperature: 0, max_tokens: 6, ignore_eos: true, ...fields });
      const [{ text, message, finish_reason }] = choices;
      const cached = usage.prompt_tokens_details.cached_tokens;
      return { text: text ?? message.content, finish_reason, ...usage, cached };
    };
    /** Runs a request on a new model, which then stands in for the old. */
    const fresh = async (fields) => {
      globalThis.model?.dispose();
      globalThis.model = await load();
      return run(fields);
    };
    Object.assign(globalThis, { runtime, run, fresh });
  }, TINY_LLAMA);

  /** Runs a request on what the last one left, checks its reply against a run from nothing, and gives the reuse. */
  const reuse = async (fields) => {
    const [warm, cold] = await page.evaluate(async (fields) => [await run(fields), await fresh(fields)], fields);
    assert.deepEqual([warm.text, cold.cached], [cold.text, 0]);
    return warm.cached;
  };

  await t.test('a next turn, an edit and a retry reuse the longest common prefix', async () => {
    const turns = ['Where does kelp grow?', 'On rock.', 'And what holds it there?'];
    const edited = turns.with(1, 'On sand.');
    const role = (index) => (index % 2 ? 'assistant' : 'user');
    const chat = (texts) => ({ messages: texts.map((content, index) => ({ role: role(index), content })) });
    const render = (texts) => texts.map((text, index) => `<|im_start|>${role(index)}\n${text}<|im_end|>\n`).join('');
    const ids = (texts) => page.evaluate((text) => model.tokenize(text), `${render(texts)}<|im_start|>assistant\n`);

    const first = await page.evaluate((fields) => fresh(fields), chat(turns.slice(0, 1)));
    assert.ok((await reuse(chat(turns))) >= first.prompt_tokens);
    assert.equal(await reuse(chat(edited)), shared(await ids(turns), await ids(edited)));
    // The last token always runs, since its logits are needed.
    assert.equal(await reuse(chat(edited)), (await ids(edited)).length - 1);
    assert.equal(await reuse(chat(turns.slice(0, 1))), first.prompt_tokens - 1);
  });

  await t.test('conversations that take turns each keep their keys', async () => {
    const cached = await page.evaluate(async () => {
      const chats = [11, 12, 13].map((first) => Array.from({ length: 150 }, (_, index) => first + ((index * 7) % 300)));
      await fresh({ prompt: [9] });
      const cached = [];
      for (const chat of [...chats, ...chats]) {
        cached.push((await run({ prompt: chat, max_tokens: 1 })).cached);
        chat.push(20, 21);
      }
      return cached;
    });
    assert.deepEqual(cached, [0, 0, 0, 150, 150, 150]);
  });

  await t.test('a reply that was cut by length goes on from where it stopped', async () => {
    const cut = await page.evaluate((prompt) => fresh({ prompt, max_tokens: 3 }), SHORT.promptIds);
    assert.equal(cut.finish_reason, 'length');
    const prompt = [...SHORT.promptIds, ...SHORT.tokens.slice(0, 3)];
    const rest = await page.evaluate((fields) => run(fields), { prompt, max_tokens: SHORT.tokens.length - 3 });
    const expected = await page.evaluate((ids) => model.detokenize(ids), SHORT.tokens.slice(3));
    assert.deepEqual([rest.cached, rest.text], [prompt.length - 1, expected]);
  });

  await t.test('what an aborted reply had given is reused, and what ran ahead of it is not', async () => {
    const received = await page.evaluate(async (prompt) => {
      await fresh({ prompt: [9] });
      const controller = new AbortController();
      const request = { prompt, temperature: 0, ignore_eos: true, logprobs: 0, stream: true };
      let count = 0;
      await failure(async () => {
        for await (const { choices } of await model.completions.create(request, { signal: controller.signal })) {
          count += choices[0].logprobs.tokens.length;
          if (count >= 3) controller.abort();
        }
      });
      return count;
    }, SHORT.promptIds);
    const kept = [...SHORT.promptIds, ...SHORT.tokens.slice(0, received - 1)];
    assert.equal(await reuse({ prompt: [...kept, 11, 12, 13] }), kept.length);
  });

  await t.test('an abort in prefill leaves a cache that is right', async () => {
    const prompt = Array.from({ length: 700 }, (_, index) => 10 + ((index * 7) % 300));
    await page.evaluate(async (prompt) => {
      await fresh({ prompt: prompt.slice(0, 40) });
      const controller = new AbortController();
      // The prompt takes two chunks, and this comes as the first is encoded.
      const stop = (await import('/support/adapter.js')).intercept(GPUComputePassEncoder, 'end', () => {
        stop();
        queueMicrotask(() => controller.abort());
      });
      await failure(() => model.completions.create({ prompt, ignore_eos: true }, { signal: controller.signal }));
    }, prompt);
    const reused = await reuse({ prompt });
    assert.ok(reused >= 40 && reused < prompt.length - 1, `${reused} tokens were reused`);
  });

  await t.test(
    'a pool that grows keeps its keys, and holds at most a quarter of the old one beside the new',
    async () => {
      const { cached, texts, sizes, peak } = await page.evaluate(async () => {
        const prompt = Array.from({ length: 200 }, (_, index) => 10 + ((index * 13) % 300));
        const texts = [(await fresh({ prompt })).text];
        const { intercept } = await import('/support/adapter.js');
        const sizes = { made: 0, freed: 0 };
        let peak = 0;
        const count = (key, { label, size }) => {
          if (label.includes('KV cache')) sizes[key] += size;
          // The new pool is 16 times the old. This is how much of the old has its replacement and is still there.
          if (label.includes('KV cache') && key === 'made') peak = Math.max(peak, sizes.made / 16 - sizes.freed);
        };
        const stops = [
          intercept(GPUDevice, 'createBuffer', (descriptor) => count('made', descriptor)),
          intercept(GPUBuffer, 'destroy', function () {
            count('freed', this);
          }),
        ];
        await run({ prompt: Array(200).fill(7) });
        stops.forEach((stop) => stop());
        const { cached, text } = await run({ prompt });
        return { cached, texts: [...texts, text], sizes, peak };
      });
      assert.deepEqual([cached, texts[1], sizes.made / sizes.freed, peak], [199, texts[0], 16, sizes.freed / 4]);
    },
  );

  await t.test('a full context ends with length, and KV memory follows use', async () => {
    const { full, bytes } = await page.evaluate(async (source) => {
      const small = await holdfast.loadLanguageModel(source, { cache: false, runtime });
      await small.completions.create({ prompt: [5], max_tokens: 2 });
      const caches = new Map();
      const stop = (await import('/support/adapter.js')).intercept(GPUDevice, 'createBuffer', ({ label, size }) => {
        if (label.includes('KV cache')) caches.set(label, (caches.get(label) ?? 0) + size);
      });
      await small.completions.create({ prompt: Array(150).fill(5), max_tokens: 2 });
      const full = await small.completions.create({ prompt: Array(1020).fill(5), ignore_eos: true });
      stop();
      return { full, bytes: [...caches] };
    }, TINY_LLAMA);
    assert.deepEqual([full.choices[0].finish_reason, full.usage.total_tokens], ['length', 1024]);
    // The pool of the load served 150 tokens, and grew once: to what the full context needs beside the cached pages
    // of its own start. A token takes 32 halves of keys and of values in each of two layers.
    assert.deepEqual(bytes, [['a KV cache of 1152 tokens', 1152 * 2 * 2 * 32 * 2]]);
  });
});
