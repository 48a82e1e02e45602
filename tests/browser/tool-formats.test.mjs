// Required calls in each model's own format, on random weights: whatever order there is comes from the grammar.
// The native tests have the parser and the prompts.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { FIXTURES, browserTest } from '../support/browser.mjs';
import { edited, fixtureFile } from '../support/edited.mjs';
import { SCHEMAS, assertFits, record, toolOf } from '../support/schemas.mjs';

const text = { type: 'string' };
const PLAIN = record(
  {
    port: { ...text, description: 'A name' },
    'tide kind': { enum: ['low', 'lower', '1'] },
    note: { type: ['string', 'null'] },
    ok: { type: 'boolean' },
    boats: { type: 'array', minItems: 1, items: { $ref: '#/$defs/boat' } },
    either: { anyOf: [text, { type: 'integer', minimum: 5, maximum: 9 }] },
  },
  ['port', 'tide kind', 'boats', 'either'],
);
PLAIN.$defs = { boat: record({ sails: { type: 'boolean' }, flag: { const: 'red' } }, ['flag']) };
const { nested, enums, optional, unicode, numbers, recursive, arrays, pattern, union } = SCHEMAS;
const PARAMETERS = [
  PLAIN,
  nested,
  enums,
  optional,
  unicode,
  numbers,
  recursive,
  record({ arrays, pattern, union }),
  record({}),
];

/** The template, the tags that become special tokens, and what ends a string. */
const FORMATS = {
  tags: ['tags', ['</parameter>'], '</parameter>'],
  gemma: ['gemma', ['<|"|>', '<|tool_call>', '<tool_call|>'], '<|"|>'],
  python: ['callless', ['<|tool_call_start|>', '<|tool_call_end|>'], '"'],
  mistral: ['mistral', ['[TOOL_CALLS]', '[ARGS]'], '"'],
  'mistral-list': ['mistral_list', ['[TOOL_CALLS]'], '"'],
};

/** A random model that may reason does so until its tokens run out. */
const REASONING_TAGS = /<\/?think>|<\|channel>|<channel\|>|\[\/?THINK\]/g;

/** The tiny Llama, whose last tokens give way to `tags`. */
function mountOf([template, tags]) {
  const tokenizer = JSON.parse(fixtureFile('llama', 'tokenizer.json'));
  const { model, added_tokens: added } = tokenizer;
  for (const content of tags) {
    const merged = model.merges.pop().join('');
    added.push({ ...added[0], id: model.vocab[merged], content });
    model.vocab[content] = model.vocab[merged];
    delete model.vocab[merged];
  }
  // Qwen spells this tag with ordinary tokens.
  added.at(-1).special = template !== 'tags';
  const source = fs.readFileSync(path.join(FIXTURES, `text/tool_templates/${template}.jinja`), 'utf8');
  return edited('llama', {
    'chat_template.jinja': source.replace(REASONING_TAGS, ''),
    'tokenizer.json': tokenizer,
  });
}

async function callAll([source, closing, tools]) {
  const model = await holdfast.loadLanguageModel(source, { cache: false, backend: 'auto' });
  const ids = await Promise.all([closing, '"', '}', ']', ','].map((text) => model.tokenize(text)));
  // The model closes what it opens sooner than by chance.
  const logit_bias = Object.fromEntries(ids.map(([id], index) => [id, [9, 6, 6, 6, 3][index]]).reverse());
  const messages = [{ role: 'user', content: 'Go' }];
  const call = async (tool, seed) => {
    const fields = { tools: [tool], tool_choice: 'required', parallel_tool_calls: false, logit_bias, seed, n: 2 };
    const { choices } = await model.chat.completions.create({ messages, max_tokens: 400, ...fields });
    const result = { role: 'tool', tool_call_id: choices[0].message.tool_calls?.[0].id, content: 'low' };
    const next = [...messages, choices[0].message, result];
    await model.chat.completions.create({ messages: next, tools: [tool], max_tokens: 1 });
    return choices;
  };
  return Promise.all(tools.map(call)).finally(() => model.dispose());
}

browserTest('a required call fits its schema in each format', { timeout: 600_000 }, async (page, { mounts, t }) => {
  const tools = PARAMETERS.map((schema) => toolOf('f', schema));
  for (const [name, format] of Object.entries(FORMATS)) {
    await t.test(name, async () => {
      mounts[name] = mountOf(format);
      const found = await page.evaluate(callAll, [`/${name}/`, format[2], tools]);
      for (const [index, choices] of found.entries()) {
        const complete = choices.filter(({ finish_reason }) => finish_reason !== 'length');
        assert.ok(complete.length > 0, JSON.stringify(choices));
        for (const { message, finish_reason } of complete) {
          assert.deepEqual([message.content, finish_reason, message.tool_calls?.length], [null, 'tool_calls', 1]);
          assertFits(PARAMETERS[index], message.tool_calls[0].function.arguments);
        }
      }
    });
  }

  await t.test('a top level that cannot be written argument by argument is refused', async () => {
    const tools = [toolOf('f', { ...optional, minProperties: 2 })];
    const error = await page.evaluate(callAll, ['/python/', '"', tools]).catch((error) => error);
    assert.match(error.message, /tools\[0\].function.parameters: expected a schema that can be enforced/);
  });
});
