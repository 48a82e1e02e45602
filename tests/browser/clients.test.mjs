// The openai package, the Vercel AI SDK and LangChain on `model.fetch`. responses.test.mjs has the Responses API.
/* global clients, openai, embedder, provider, langChain, messages */
import assert from 'node:assert/strict';
import path from 'node:path';
import { test } from 'node:test';
import { FIXTURES, TINY_LLAMA, browserTest, expectedCases } from '../support/browser.mjs';
import { addClients } from '../support/clients.mjs';
import { SCHEMAS, assertFits, toolOf } from '../support/schemas.mjs';
import { typeErrors } from '../support/types.mjs';

const [SHORT, CHAT] = expectedCases('llama');
const TINY_ENCODER = '/fixtures/models/bert';
const GREEDY = { model: 'any', messages: CHAT.messages, temperature: 0, max_tokens: CHAT.tokens.length };

/** Gives the page the clients, and both models. */
async function setUp(page, mounts) {
  await addClients(page, mounts);
  await page.evaluate(
    async ([language, encoder, options, GREEDY]) => {
      Object.assign(globalThis, {
        GREEDY,
        messages: [{ role: 'user', content: 'Go' }],
        model: await holdfast.loadLanguageModel(language, options),
        embedder: await holdfast.loadEmbeddingModel(encoder, options),
      });
    },
    [TINY_LLAMA, TINY_ENCODER, { cache: false, backend: 'auto' }, GREEDY],
  );
}

test("the openai package's types compile as arguments", () => {
  assert.deepEqual(typeErrors(path.join(FIXTURES, 'openai-types.ts'), undefined, { skipLibCheck: true }), []);
});

browserTest('OpenAI clients', async (page, { mounts, t }) => {
  await setUp(page, mounts);
  const input = ['kelp', 'a holdfast grips the rock'];
  const { data } = await page.evaluate((input) => embedder.embeddings.create({ input }), input);
  const vectors = data.map(({ embedding }) => embedding.map(Math.fround));

  await t.test('openai: chat, streams, completions, embeddings and models', async () => {
    const found = await page.evaluate(
      async ([prompt, max_tokens, input]) => {
        const client = openai(model);
        const whole = await client.chat.completions.create(GREEDY);
        const stream = client.chat.completions.stream({ ...GREEDY, stream_options: { include_usage: true } });
        const streamed = await stream.finalChatCompletion();
        const completion = await client.completions.create({ model: 'any', prompt, max_tokens, temperature: 0 });
        const { data } = await openai(embedder).embeddings.create({ model: 'any', input });
        const listed = (await client.models.list()).data.map(({ id }) => id);
        return {
          texts: [whole.choices[0].message.content, streamed.choices[0].message.content, completion.choices[0].text],
          tokens: streamed.usage.completion_tokens,
          vectors: data.map(({ embedding }) => Array.from(embedding)),
          isListed: [listed.join(), (await client.models.retrieve(whole.model)).id].map((id) => id === whole.model),
        };
      },
      [SHORT.prompt, SHORT.tokens.length, input],
    );
    const texts = [CHAT.text, CHAT.text, SHORT.text];
    assert.deepEqual(found, { texts, tokens: CHAT.tokens.length, vectors, isListed: [true, true] });
  });

  await t.test('openai: a streamed call is put together, and sent back', async () => {
    const tools = [toolOf('tide', SCHEMAS.enums, { strict: true })];
    const { choice, next } = await page.evaluate(async (tools) => {
      const { completions } = openai(model).chat;
      const tool_choice = { type: 'function', function: { name: 'tide' } };
      const stream = completions.stream({ model: 'any', messages, tools, tool_choice, seed: 1 });
      const [choice] = (await stream.finalChatCompletion()).choices;
      const result = { role: 'tool', tool_call_id: choice.message.tool_calls[0].id, content: 'low' };
      const next = await completions.create({ ...GREEDY, tools, messages: [...messages, choice.message, result] });
      return { choice, next: next.object };
    }, tools);
    const [{ function: call }] = choice.message.tool_calls;
    assert.deepEqual([choice.finish_reason, call.name, next], ['tool_calls', 'tide', 'chat.completion']);
    assertFits(SCHEMAS.enums, call.arguments);
  });

  await t.test('openai: errors have their class, status, field and code', async () => {
    const errors = await page.evaluate(async () => {
      const client = openai(model);
      const requests = [
        client.chat.completions.create({ ...GREEDY, temperature: 9, stream: true }),
        client.completions.create({ model: 'any', prompt: Array(2000).fill(5) }),
        client.embeddings.create({ model: 'any', input: 'a' }),
        client.models.retrieve('other'),
        client.get('/completions'),
      ];
      const describe = (error) => [error instanceof clients.OpenAI.APIError, error.status, error.param, error.code];
      return Promise.all(requests.map((request) => request.catch(describe)));
    });
    assert.deepEqual(errors, [
      [true, 400, 'temperature', 'invalid-argument'],
      [true, 400, 'prompt', 'context_length_exceeded'],
      [true, 404, null, 'unknown_url'],
      [true, 404, null, 'model_not_found'],
      [true, 405, null, 'method_not_allowed'],
    ]);
  });

  await t.test('the AI SDK: text, streams, objects, embeddings and errors', async () => {
    const { object, ...found } = await page.evaluate(
      async ([schema, input]) => {
        const { Output, embedMany, generateText, jsonSchema, streamText } = clients;
        const chat = provider(model)('any');
        const greedy = { model: chat, messages: GREEDY.messages, temperature: 0, maxOutputTokens: GREEDY.max_tokens };
        const stream = streamText({ ...greedy, allowSystemInMessages: true });
        const streamed = (await Array.fromAsync(stream.textStream)).join('');
        const output = Output.object({ schema: jsonSchema(schema) });
        return {
          texts: [(await generateText({ ...greedy, allowSystemInMessages: true })).text, streamed],
          end: [await stream.finishReason, (await stream.usage).outputTokens],
          object: (await generateText({ model: chat, messages, seed: 1, output })).output,
          vectors: (await embedMany({ model: provider(embedder).embeddingModel('any'), values: input })).embeddings,
          status: await generateText({ model: chat, messages, topP: 7 }).catch((error) => error.statusCode),
        };
      },
      [SCHEMAS.nested, input],
    );
    assertFits(SCHEMAS.nested, JSON.stringify(object));
    found.vectors = found.vectors.map((vector) => vector.map(Math.fround));
    const end = ['length', CHAT.tokens.length];
    assert.deepEqual(found, { texts: [CHAT.text, CHAT.text], end, vectors, status: 400 });
  });

  await t.test('the AI SDK: a tool runs, and its result goes back to the model', async () => {
    const runs = await page.evaluate(async (schema) => {
      const { generateText, jsonSchema, stepCountIs, streamText, tool } = clients;
      const runs = [];
      for (const run of [generateText, streamText]) {
        const inputs = [];
        const execute = (input) => ({ count: inputs.push(input) });
        const result = await run({
          model: provider(model)('any'),
          messages,
          seed: 1,
          tools: { tide: tool({ description: 'The tide', inputSchema: jsonSchema(schema), execute }) },
          toolChoice: { type: 'tool', toolName: 'tide' },
          stopWhen: stepCountIs(2),
        });
        runs.push({ reasons: (await result.steps).map((step) => step.finishReason), inputs });
      }
      return runs;
    }, SCHEMAS.enums);
    assert.deepEqual([runs[0].reasons, runs[0].inputs.length, runs[1]], [['tool-calls', 'tool-calls'], 2, runs[0]]);
    for (const input of runs[0].inputs) assertFits(SCHEMAS.enums, JSON.stringify(input));
  });

  for (const useResponsesApi of [false, true]) {
    await t.test(`LangChain, with useResponsesApi: ${useResponsesApi}`, async () => {
      const { object, calls, ...found } = await page.evaluate(
        async ([useResponsesApi, schema, tool]) => {
          const chat = langChain(model, { useResponsesApi, temperature: 0, maxTokens: GREEDY.max_tokens });
          const pieces = await Array.fromAsync(await chat.stream(GREEDY.messages));
          const free = langChain(model, { useResponsesApi, modelKwargs: { seed: 1 } });
          const called = await free.bindTools([tool], { tool_choice: 'tide' }).invoke(messages);
          const result = { role: 'tool', tool_call_id: called.tool_calls[0].id, content: 'low' };
          return {
            texts: [(await chat.invoke(GREEDY.messages)).text, pieces.map((piece) => piece.text).join('')],
            object: await free.withStructuredOutput(schema, { method: 'jsonSchema' }).invoke(messages),
            calls: called.tool_calls,
            next: (await chat.bindTools([tool]).invoke([...messages, called, result])).type,
            overflow: await chat.invoke('~'.repeat(2000)).catch((error) => error.name),
          };
        },
        [useResponsesApi, SCHEMAS.nested, toolOf('tide', SCHEMAS.enums)],
      );
      assertFits(SCHEMAS.nested, JSON.stringify(object));
      assertFits(SCHEMAS.enums, JSON.stringify(calls[0].args));
      assert.deepEqual(found, { texts: [CHAT.text, CHAT.text], next: 'ai', overflow: 'ContextOverflowError' });
    });
  }

  await t.test("LangChain's embeddings", async () => {
    const found = await page.evaluate((input) => {
      const configuration = { fetch: embedder.fetch, baseURL: 'http://holdfast.invalid/v1' };
      return new clients.OpenAIEmbeddings({ apiKey: 'none', configuration }).embedDocuments(input);
    }, input);
    assert.deepEqual(found, vectors);
  });

  await t.test('an abort or a cancelled body stops the model', async () => {
    const found = await page.evaluate(async (source) => {
      const model = await holdfast.loadLanguageModel(source, { parallel: 1, backend: 'auto' });
      let token = 70;
      const endless = () => ({ prompt: [token], logit_bias: { [token]: 100 }, ignore_eos: true, stream: true });
      const post = (fields, signal) => {
        const init = { method: 'POST', body: JSON.stringify({ ...endless(), ...fields }), signal };
        return model.fetch(new Request('http://holdfast.invalid/v1/completions', init));
      };
      // This waits for a reply that runs on, and would then find all of its tokens cached.
      const hasStopped = async () => {
        const { usage } = await model.completions.create({ prompt: Array(400).fill(token++), max_tokens: 1 });
        return usage.prompt_tokens_details.cached_tokens < 300;
      };
      const found = {};
      await (await post()).body.cancel();
      found.cancel = await hasStopped();

      for await (const chunk of await openai(model).completions.create(endless())) if (chunk) break;
      found.break = await hasStopped();

      const controller = new AbortController();
      const reader = (await post({}, controller.signal)).body.getReader();
      const queued = post({ stream: false }, controller.signal).catch((reason) => reason);
      await reader.read();
      controller.abort('why');
      found.reasons = [await reader.read().catch((reason) => reason), await queued];
      found.abort = await hasStopped();
      return found;
    }, TINY_LLAMA);
    assert.deepEqual(found, { cancel: true, break: true, reasons: ['why', 'why'], abort: true });
  });

  await t.test('the wire: events, a body that is no JSON, and a failure in mid-stream', async () => {
    const { type, events, broken, codes } = await page.evaluate(async () => {
      const post = (body) => model.fetch('/v1/chat/completions', { method: 'POST', body });
      const response = await post(JSON.stringify({ ...GREEDY, stream: true }));
      const found = { type: response.headers.get('content-type'), events: await response.text() };
      found.broken = (await post('{')).status;
      const client = openai(model);
      const stream = await client.completions.create({ prompt: 'a', ignore_eos: true, stream: true });
      const running = await failure(async () => {
        for await (const chunk of stream) if (chunk) model.dispose();
      });
      const later = await client.chat.completions.create(GREEDY).catch((error) => error);
      return { ...found, codes: [running.code, later.code, later.status] };
    });
    assert.match(events, /^(data: \{.*\}\n\n)+data: \[DONE\]\n\n$/s);
    assert.deepEqual([type, broken, codes], ['text/event-stream', 400, ['disposed', 'disposed', 410]]);
  });
});
