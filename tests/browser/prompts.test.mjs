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
