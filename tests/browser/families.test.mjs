// Each family of language models against transformers, from files as they are published.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { assertAgrees, runtimeOn } from '../support/agreement.mjs';
import { GPT2, browserTest, expectedCases, sendFile } from '../support/browser.mjs';
import { edited, fixtureFile, safetensorsHeader, splitSafetensors } from '../support/edited.mjs';
import { temporaryFolder } from '../support/folders.mjs';

const FAMILIES = ['llama3', 'mistral', 'qwen2', 'qwen3', 'phi3', 'gemma3_text', 'gemma3', 'smollm3', 'gpt2'];
const source = (name) => `/fixtures/models/${name}`;

/** Load options under which all models share a device, and so their shaders. */
async function sharedOptions(page, tier = 'own', bindingBytes = 0) {
  return { runtime: await runtimeOn(page, tier, bindingBytes), cache: false };
}

/** The checkpoint with other names for its tensors. */
function renamed(name, rename) {
  const { header, data } = splitSafetensors(fixtureFile(name, 'model.safetensors'));
  const entries = Object.entries(header).map(([key, tensor]) => [rename(key), tensor]);
  assert.notDeepEqual(entries, Object.entries(header));
  return edited(name, { 'model.safetensors': Buffer.concat([safetensorsHeader(Object.fromEntries(entries)), data]) });
}

browserTest('tiny checkpoints agree with transformers', { timeout: 900_000 }, async (page, { t, mounts }) => {
  const options = await sharedOptions(page);
  for (const name of FAMILIES) {
    await t.test(name, async (t) => {
      t.diagnostic(`largest difference: ${await assertAgrees(page, source(name), expectedCases(name), { options })}`);
    });
  }

  await t.test('longrope switches in mid-reply, and reuses no key from the other side', async () => {
    const [short] = expectedCases('phi3');
    const original = JSON.parse(fixtureFile('phi3', 'config.json')).original_max_position_embeddings;
    const before = original - short.promptIds.length;
    assert.ok(before > 1 && before < short.tokens.length - 2);
    const from = (step) => {
      const [prompt, rest] = [[...short.promptIds, ...short.tokens.slice(0, step)], short.tokens.slice(step)];
      const top = short.top.slice(step);
      const text = top.map(([best]) => best.token).join('');
      return { name: `from ${step}`, prompt, promptIds: prompt, tokens: rest, top, text };
    };
    await assertAgrees(page, source('phi3'), [0, before, before + 1, before - 1].map(from), { options });
  });

  await t.test('before attention splits, a layer takes at most six dispatches in the families like Llama', async () => {
    for (const name of ['mistral', 'qwen2', 'qwen3', 'phi3', 'smollm3']) {
      const perToken = await page.evaluate(
        async ([source, options]) => {
          // In a context this short, attention is one dispatch on every adapter.
          const model = await holdfast.loadLanguageModel(source, { ...options, contextLength: 100 });
          const measure = async (tokens) => {
            const before = options.runtime.stats().dispatches;
            await model.completions.create({ prompt: [5], temperature: 0, max_tokens: tokens, ignore_eos: true });
            return options.runtime.stats().dispatches - before;
          };
          const extra = (await measure(6)) - (await measure(2));
          model.dispose();
          return extra / 4;
        },
        [source(name), options],
      );
      const layers = 2;
      assert.ok(perToken >= 5 * layers && perToken <= 6 * layers + 3, `${name}: ${perToken} dispatches a token`);
    }
  });

  const agreesBriefly = (name, mount) => {
    mounts.edited = mount;
    return assertAgrees(page, '/edited', expectedCases(name).slice(0, 2), { options });
  };

  await t.test('tensors have the prefix of whichever class saved them', async () => {
    await agreesBriefly('gpt2', renamed('gpt2', (key) => key.replace('transformer.', '')));
    await agreesBriefly('qwen2', renamed('qwen2', (key) => key.replace(/^model\./, '')));
    const swap = (key) => key.replace('language_model.model.', 'model.language_model.');
    await agreesBriefly('gemma3', renamed('gemma3', swap));
    // The class without a head, as pipelines save their text encoders.
    const bare = (key) => key.replace('language_model.model.', 'language_model.');
    await agreesBriefly('gemma3', renamed('gemma3', bare));
  });

  await t.test('JSON that was saved on Windows reads the same', async () => {
    const names = ['config', 'generation_config', 'tokenizer', 'tokenizer_config', 'model.safetensors.index'];
    const resaved = (name) => `\ufeff${JSON.stringify(JSON.parse(fixtureFile('llama3', name)), null, 1)}\n`;
    const files = names.map((name) => [`${name}.json`, resaved(`${name}.json`).replaceAll('\n', '\r\n')]);
    await agreesBriefly('llama3', edited('llama3', Object.fromEntries(files)));
  });

  await t.test('the template may be a file of its own, or one of a named list', async () => {
    const template = JSON.parse(fixtureFile('mistral', 'tokenizer_config.json')).chat_template;
    const list = [
      { name: 'tool_use', template: 'wrong' },
      { name: 'default', template },
    ];
    await agreesBriefly('mistral', edited('mistral', { 'tokenizer_config.json': { chat_template: list } }));
    const apart = { 'tokenizer_config.json': { chat_template: 'wrong' }, 'chat_template.jinja': template };
    await agreesBriefly('mistral', edited('mistral', apart));
  });

  await t.test('tensors lie beyond 4 GiB in their file', async (t) => {
    const { header, data } = splitSafetensors(fixtureFile('mistral', 'model.safetensors'));
    const gap = 2 ** 32 + 1000;
    for (const tensor of Object.values(header)) tensor.data_offsets &&= tensor.data_offsets.map((at) => at + gap);
    const start = safetensorsHeader({ unused: { dtype: 'F16', shape: [gap / 2], data_offsets: [0, gap] }, ...header });
    // The gap is a hole, which takes no room on disk.
    const file = path.join(temporaryFolder(t), 'model.safetensors');
    const descriptor = fs.openSync(file, 'w');
    fs.writeSync(descriptor, start);
    fs.writeSync(descriptor, data, 0, data.length, start.length + gap);
    fs.closeSync(descriptor);
    const send = (request, response) => sendFile(request, response, file);
    await agreesBriefly('mistral', edited('mistral', { 'model.safetensors': send }));
  });

  await t.test('an option that Holdfast lacks is refused by name', async () => {
    mounts.edited = edited('gemma3_text', { 'config.json': { final_logit_softcapping: 30 } });
    const load = (options) => failure(() => holdfast.loadLanguageModel('/edited', options));
    const error = await page.evaluate(load, options);
    assert.match(`${error.code}: ${error.message}`, /^unsupported-model: config.json: .*final_logit_softcapping.*30/);
  });
});

browserTest('windows, partial rotation and head norms agree on the kernels of real GPUs', async (page) => {
  const options = await sharedOptions(page, 'hardware');
  for (const name of ['phi3', 'gemma3']) {
    await assertAgrees(page, source(name), expectedCases(name).slice(2), { options });
  }
});

browserTest('transposed and fused weights split to fit a binding', async (page) => {
  const options = { ...(await sharedOptions(page, 'own', 16_000)), contextLength: 24 };
  for (const name of ['gpt2', 'phi3']) {
    await assertAgrees(page, source(name), expectedCases(name).slice(0, 1), { options });
  }
});

browserTest('GPT-2 agrees with transformers', async (page, { t }) => {
  const options = { cache: false, backend: 'auto' };
  const largest = await assertAgrees(page, GPT2, expectedCases('gpt2-real'), { options });
  t.diagnostic(`largest difference: ${largest}`);
});
