// `/v1/responses`, read by the openai package and by the AI SDK's provider for OpenAI, on their default settings.
/* global clients, openai, sdk */
import assert from 'node:assert/strict';
import { TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';
import { addClients } from '../support/clients.mjs';
import { edited } from '../support/edited.mjs';
import { SCHEMAS, assertFits } from '../support/schemas.mjs';
import { VISION, chatsOf } from '../support/vision.mjs';

const [, CHAT] = expectedCases('llama');
const [SYSTEM, QUESTION] = CHAT.messages.map((message) => message.content);
const GREEDY = { instructions: SYSTEM, input: QUESTION, temperature: 0, max_output_tokens: CHAT.tokens.length };

/** Gives the page a `model`, and the AI SDK's default model for it as `sdk`. */
function load(page, source, options) {
  return page.evaluate(
    async ([source, options]) => {
      globalThis.model?.dispose();
      globalThis.model = await holdfast.loadLanguageModel(source, { cache: false, backend: 'auto', ...options });
      globalThis.sdk = clients.createOpenAI({ fetch: model.fetch, apiKey: 'none' })('local');
    },
    [source, options],
  );
}

browserTest('the Responses API', async (page, { mounts, t }) => {
  await addClients(page, mounts);
  await load(page, TINY_LLAMA, { worker: true });

  await t.test('openai: text, whole and streamed', async () => {
    const found = await page.evaluate(async (request) => {
      const { responses } = openai(model);
      const [whole, stream] = [await responses.create(request), responses.stream(request)];
      const deltas = (await Array.fromAsync(stream)).map((event) => event.delta ?? '').join('');
      const streamed = await stream.finalResponse();
      return {
        texts: [whole.output_text, deltas, streamed.output[0].content[0].text],
        end: [whole.status, whole.usage.input_tokens, streamed.usage.output_tokens],
      };
    }, GREEDY);
    const end = ['incomplete', CHAT.promptIds.length, CHAT.tokens.length];
    assert.deepEqual(found, { texts: Array(3).fill(CHAT.text), end });
  });

  await t.test('openai: a schema, and a streamed call that is sent back', async () => {
    const { json, call, next } = await page.evaluate(async ({ nested, enums }) => {
      const { responses } = openai(model);
      const format = { type: 'json_schema', name: 'answer', schema: nested, strict: true };
      const { output_text: json } = await responses.create({ input: 'Go', seed: 1, text: { format } });
      const tools = [{ type: 'function', name: 'tide', parameters: enums, strict: true }];
      const asked = { input: 'Go', seed: 1, tools, tool_choice: { type: 'function', name: 'tide' } };
      const { output } = await responses.stream(asked).finalResponse();
      const result = { type: 'function_call_output', call_id: output[0].call_id, output: 'low' };
      const input = [{ role: 'user', content: 'Go' }, ...output, result];
      return { json, call: output[0], next: (await responses.create({ input, tools, max_output_tokens: 2 })).object };
    }, SCHEMAS);
    assertFits(SCHEMAS.nested, json);
    assertFits(SCHEMAS.enums, call.arguments);
    assert.deepEqual([call.name, call.status, next], ['tide', 'completed', 'response']);
  });

  await t.test('the AI SDK: text, a second turn, an object, and a tool that runs twice', async () => {
    const { object, turns, ...found } = await page.evaluate(
      async ([GREEDY, { nested, enums }]) => {
        const { Output, generateText, jsonSchema, stepCountIs, streamText, tool } = clients;
        const greedy = { model: sdk, system: GREEDY.instructions, temperature: 0 };
        greedy.maxOutputTokens = GREEDY.max_output_tokens;
        const [question, more] = [GREEDY.input, 'And?'].map((content) => ({ role: 'user', content }));
        const found = { texts: [], turns: [], steps: [] };
        for (const run of [generateText, streamText]) {
          const first = await run({ ...greedy, messages: [question] });
          found.texts.push(await first.text);
          // The SDK sends the first of these back as an id alone.
          for (const reply of [(await first.response).messages[0], { role: 'assistant', content: await first.text }]) {
            const next = await run({ ...greedy, messages: [question, reply, more] });
            found.turns.push([await next.text, (await next.usage).inputTokens]);
          }
          const tools = { tide: tool({ inputSchema: jsonSchema(enums), execute: () => 'low' }) };
          const toolChoice = { type: 'tool', toolName: 'tide' };
          const called = await run({
            model: sdk,
            prompt: 'Go',
            temperature: 0,
            tools,
            toolChoice,
            stopWhen: stepCountIs(2),
          });
          found.steps.push(...(await called.steps).map((step) => step.toolResults[0].output));
        }
        const output = Output.object({ schema: jsonSchema(nested) });
        return { ...found, object: (await generateText({ model: sdk, prompt: 'Go', temperature: 0, output })).output };
      },
      [GREEDY, SCHEMAS],
    );
    assertFits(SCHEMAS.nested, JSON.stringify(object));
    assert.deepEqual(turns, Array(4).fill(turns[1]));
    assert.deepEqual(found, { texts: [CHAT.text, CHAT.text], steps: Array(4).fill('low') });
  });

  await t.test('errors, before a stream and in it', async () => {
    const found = await page.evaluate(async () => {
      const { responses } = openai(model);
      const describe = (error) => [error.status, error.param, error.code];
      const requests = [{ input: 'a', previous_response_id: 'resp_1' }, { input: '~'.repeat(2000) }];
      const errors = await Promise.all(requests.map((request) => responses.create(request).catch(describe)));
      const stream = await responses.create({ input: 'a', logit_bias: { 70: 100 }, stream: true });
      const running = await failure(async () => {
        for await (const event of stream) if (event.delta) model.dispose();
      });
      return [...errors, running.code];
    });
    const refused = [400, 'previous_response_id', 'invalid-argument'];
    assert.deepEqual(found, [refused, [400, 'input', 'context_length_exceeded'], 'disposed']);
  });

  await t.test('both clients get the reasoning', async () => {
    mounts.thinker = edited('llama', { 'chat_template.jinja': '{{ messages[-1].content }}<think>' });
    await load(page, '/thinker');
    const { expected, texts, tokens } = await page.evaluate(async () => {
      const messages = [{ role: 'user', content: 'Go' }];
      const { choices } = await model.chat.completions.create({ messages, temperature: 0, max_tokens: 9 });
      const request = { input: 'Go', temperature: 0, max_output_tokens: 9, reasoning: { effort: 'low' } };
      const { output, usage } = await openai(model).responses.stream(request).finalResponse();
      const asked = { model: sdk, messages, temperature: 0, maxOutputTokens: 9 };
      const bySdk = [(await clients.generateText(asked)).reasoningText, await clients.streamText(asked).reasoningText];
      const tokens = usage.output_tokens_details.reasoning_tokens;
      return { expected: choices[0].message.reasoning_content, texts: [output[0].summary[0].text, ...bySdk], tokens };
    });
    assert.ok(expected.length > 0);
    assert.deepEqual([texts, tokens], [Array(3).fill(expected), 9]);
  });

  await t.test('a picture is seen as in a chat', async () => {
    const [, { messages, promptIds }] = chatsOf('smolvlm');
    await load(page, `${VISION}/smolvlm`);
    const found = await page.evaluate(async ([system, user]) => {
      const { choices } = await model.chat.completions.create({
        messages: [system, user],
        temperature: 0,
        max_tokens: 4,
      });
      const [{ image_url: picture }, { text }] = user.content;
      const content = [
        { type: 'input_image', image_url: picture.url, detail: 'auto' },
        { type: 'input_text', text },
      ];
      const request = { input: [system, { role: 'user', content }], temperature: 0, max_output_tokens: 4 };
      const { output_text, usage } = await openai(model).responses.create(request);
      return { isSame: output_text === choices[0].message.content, tokens: usage.input_tokens };
    }, messages);
    assert.deepEqual(found, { isSame: true, tokens: promptIds.length });
  });
});
