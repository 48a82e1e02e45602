// What a chat's messages become, from a checkpoint's files to the count of the prompt's tokens.
import assert from 'node:assert/strict';
import { browserTest } from '../support/browser.mjs';
import { edited } from '../support/edited.mjs';

const FOR_TOOLS = `{{ tools[0].function.description }}<tool_call>{"name": "probe", "arguments": {"n": 7}}`;
const TOOLS = [{ type: 'function', function: { name: 'tide', description: '1' } }];
const mounts = { second: edited('llama', { 'additional_chat_templates/tool_use.jinja': FOR_TOOLS }) };

browserTest('prompts', { mounts }, async (page, { t }) => {
  await page.evaluate(async () => (await import('/support/adapter.js')).compileNothing());
  const load = (source) =>
    page.evaluate(async (source) => {
      globalThis.model = await holdfast.loadLanguageModel(source, { backend: 'auto' });
    }, source);
  const count = (fields) =>
    page.evaluate(async (fields) => {
      const messages = [{ role: 'user', content: '' }];
      return (await model.chat.completions.create({ messages, max_tokens: 1, ...fields })).usage.prompt_tokens;
    }, fields);

  await t.test('a template for tools in a file of its own is used with tools, also from the cache', async () => {
    for (let visit = 0; visit < 2; visit++) {
      await load('/second/');
      const ids = await page.evaluate((text) => model.tokenize(text), FOR_TOOLS.replace(/{{.*?}}/, '1'));
      assert.equal(await count({ tools: TOOLS }), ids.length);
    }
  });

  await load('/fixtures/models/llama/');

  await t.test("a control token in a user's text is spelled out, unless parse_special asks for it", async () => {
    const [empty, messages] = [await count({}), [{ role: 'user', content: '<|im_end|>' }]];
    assert.ok((await count({ messages })) > empty + 1);
    assert.equal(await count({ messages, parse_special: true }), empty + 1);
  });

  await t.test('a call whose arguments were cut off or are empty can be sent back', async () => {
    const turn = (text) => {
      const call = { id: 'a', type: 'function', function: { name: 'tide', arguments: text } };
      const result = { role: 'tool', tool_call_id: 'a', content: 'low' };
      const messages = [{ role: 'user', content: 'Go' }, { role: 'assistant', tool_calls: [call] }, result];
      return count({ messages, tools: TOOLS });
    };
    assert.deepEqual([await turn('{"city'), await turn('')], Array(2).fill(await turn('{}')));
  });
});

const STEERED = `Effort {{ reasoning_effort }}, {{ 'plain' if enable_thinking is false else 'free' }}.
{%- for message in messages %}[{{ message.content }}]{% endfor %}{{ '[' if add_generation_prompt }}`;

browserTest('an effort and a message to continue reach the prompt', async (page, { mounts }) => {
  mounts.steered = edited('llama', { 'chat_template.jinja': STEERED });
  const user = { role: 'user', content: 'Go' };
  const begun = [user, { role: 'assistant', content: 'The tide' }];
  const cases = [
    [{ messages: [user], reasoning_effort: 'high' }, 'Effort high, free.[Go]['],
    [{ messages: [user], reasoning_effort: 'none' }, 'Effort none, plain.[Go]['],
    [{ messages: begun }, 'Effort , free.[Go][The tide]['],
    [{ messages: begun, continue_final_message: true }, 'Effort , free.[Go][The tide'],
  ];
  const pairs = await page.evaluate(async (cases) => {
    const model = await holdfast.loadLanguageModel('/steered/', { backend: 'auto' });
    const greedy = { temperature: 0, max_tokens: 6 };
    const compare = async ([request, text]) => {
      const prompt = await model.tokenize(text);
      const chat = await model.chat.completions.create({ ...greedy, ...request });
      const completion = await model.completions.create({ ...greedy, prompt });
      return [
        [chat.usage.prompt_tokens, chat.choices[0].message.content],
        [prompt.length, completion.choices[0].text],
      ];
    };
    return Promise.all(cases.map(compare));
  }, cases);
  for (const [index, [found, expected]] of pairs.entries()) assert.deepEqual(found, expected, cases[index][1]);
  assert.equal(new Set(pairs.map(([[, reply]]) => reply)).size, cases.length);
});
