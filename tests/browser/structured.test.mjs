// Schemas and required calls, on a tiny model with random weights: whatever order there is comes from the mask.
/* global ask, commands */
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { FIXTURES, PACKAGE, TINY_LLAMA, browserTest, sendFile } from '../support/browser.mjs';
import { edited, fixtureFile } from '../support/edited.mjs';
import { SCHEMAS, assertFits, formatOf, record, toolOf } from '../support/schemas.mjs';

const TOOLS = [toolOf('tide', SCHEMAS.optional), toolOf('tide_table', SCHEMAS.nested), toolOf('now')];

/** Gives the page `model`, and `ask(fields)`, whose bias makes the model close what it opens sooner than by chance. */
async function load(page, source = TINY_LLAMA, backend = 'auto') {
  await page.evaluate(async ([source, backend]) => {
    const model = await holdfast.loadLanguageModel(source, { cache: false, backend });
    const ids = await Promise.all(['"', '}', ']', ',', '<|im_end|>'].map((text) => model.tokenize(text)));
    const closing = Object.fromEntries(ids.map(([id]) => [id, 4]));
    const defaults = { messages: [{ role: 'user', content: 'Go' }], max_tokens: 120, seed: 1, logit_bias: closing };
    const ask = (fields, options) => model.chat.completions.create({ ...defaults, ...fields }, options);
    Object.assign(globalThis, { model, ask });
  }, [source, backend]);
}

/** The first choice of each request. They are all made at once. */
function choices(page, requests) {
  return page.evaluate((all) => Promise.all(all.map(async (fields) => (await ask(fields)).choices[0])), requests);
}

/** A bias for these letters, strongest for the first. */
async function favour(page, letters) {
  const ids = await page.evaluate((letters) => Promise.all(letters.map((letter) => model.tokenize(letter))), letters);
  return Object.fromEntries(ids.map(([id], index) => [id, 100 - 20 * index]));
}

function assertCalls({ message, finish_reason }, tools) {
  assert.deepEqual([message.content, finish_reason], [null, 'tool_calls']);
  for (const { id, type, function: call } of message.tool_calls) {
    assert.match(`${type} ${id}`, /^function call_\w+$/);
    const { parameters = record({}) } = tools.find((tool) => tool.function.name === call.name).function;
    assertFits(parameters, call.arguments);
  }
}

browserTest('a lost device changes nothing in a reply with a schema', async (page) => {
  await page.evaluate(async () => void (globalThis.devices = (await import('/support/runtime.mjs')).watchDevices()));
  await load(page, TINY_LLAMA, 'webgpu');
  const [calm, disturbed, struck] = await page.evaluate(async (response_format) => {
    const { destroyAt } = await import('/support/model-loss.js');
    const text = async () => (await ask({ response_format })).choices[0].message.content;
    const calm = await text();
    const plan = destroyAt('decode', globalThis.devices);
    return [calm, await text(), plan.struck];
  }, formatOf(SCHEMAS.nested));
  assert.deepEqual([disturbed, struck], [calm, true]);
});

browserTest('schemas hold', async (page, { t }) => {
  await load(page);

  await t.test('100 seeded outputs fit their schema or end with length', async (t) => {
    const schemas = [...Object.values(SCHEMAS), { type: 'object' }];
    const schemaOf = (seed) => schemas[seed % schemas.length];
    const formatFor = (schema) => (schema === schemas.at(-1) ? { type: 'json_object' } : formatOf(schema));
    const requests = Array.from({ length: 100 }, (_, seed) => ({ seed, response_format: formatFor(schemaOf(seed)) }));
    const complete = [...(await choices(page, requests)).entries()].filter(([, one]) => one.finish_reason !== 'length');
    for (const [seed, { message, finish_reason }] of complete) {
      assert.equal(finish_reason, 'stop');
      assertFits(schemaOf(seed), message.content);
    }
    t.diagnostic(`${complete.length} of 100 are complete`);
    assert.equal(new Set(complete.map(([seed]) => schemaOf(seed))).size, schemas.length);
    assert.ok(complete.length >= 80 && new Set(complete.map(([, { message }]) => message.content)).size >= 60);
  });

  await t.test('a model that loves white space still gets to the end', async () => {
    const logit_bias = await favour(page, ['\n', ' ', '\t']);
    const schema = record({ a: { type: 'null' } });
    const [{ message }] = await choices(page, [{ logit_bias, response_format: formatOf(schema), max_tokens: 130 }]);
    assertFits(schema, message.content);
  });

  await t.test('each choice starts anew, streams join, and a free request follows unmasked', async () => {
    const { whole, streamed, before, after } = await page.evaluate(async (response_format) => {
      const free = async () => (await ask({ max_tokens: 8, logit_bias: null })).choices[0].message.content;
      const before = await free();
      const whole = (await ask({ response_format, n: 2 })).choices.map((choice) => choice.message.content);
      const streamed = ['', ''];
      for await (const { choices } of await ask({ response_format, n: 2, stream: true })) {
        streamed[choices[0].index] += choices[0].delta.content ?? '';
      }
      for await (const chunk of await ask({ response_format, stream: true })) if (chunk) break;
      return { whole, streamed, before, after: await free() };
    }, formatOf(SCHEMAS.unicode));
    for (const json of whole) assertFits(SCHEMAS.unicode, json);
    assert.deepEqual([streamed, after], [whole, before]);
  });

  await t.test('a schema that cannot be enforced is refused by name, and harms no other request', async (t) => {
    const chain = (length, link) => {
      const links = Array.from({ length }, (_, index) => [`d${index}`, link({ $ref: `#/$defs/d${index + 1}` })]);
      return { $ref: '#/$defs/d0', $defs: { ...Object.fromEntries(links), [`d${length}`]: { type: 'null' } } };
    };
    const pair = (index) => ({ anyOf: [{ required: [`a${index}`] }, { required: [`b${index}`] }] });
    const schemas = [
      [{ type: 'array', uniqueItems: true }, /uniqueItems/],
      [{ type: 'seaweed' }, /seaweed/],
      [{ type: 'string', pattern: '(?=a)' }, /look-around/],
      [{ type: 'string', format: 'kelp' }, /kelp/],
      [{ type: 'integer', minimum: 2, maximum: 1 }, /minimum/],
      [{ $ref: '#/$defs/missing' }, /missing/],
      [{ $ref: 'https://schemas.invalid/a.json' }, /\$ref/],
      [{ $ref: '#' }, /no text/],
      [{ oneOf: [{ type: 'integer' }, { type: 'number' }], 'x-guidance': { lenient: true } }, /oneOf/],
      [{ type: 'string', pattern: ['a', `a${'é'.repeat(99)}`] }],
      [{ type: 'integer', multipleOf: 999_999_937, minimum: 1, maximum: 1e15 }],
      [{ enum: Array.from({ length: 200_000 }, (_, index) => `v${index}`) }, /too large/],
      [{ type: 'string', pattern: '^(((a{999}){999}){999}){999}b{9999999999}$' }],
      [{ type: 'object', allOf: Array.from({ length: 40 }, (_, index) => pair(index)) }],
      [chain(20_000, (next) => ({ allOf: [next, { type: 'null' }] })), /too large/],
    ];
    const { errors, bystander, slowest } = await page.evaluate(
      async ([formats, response_format]) => {
        const running = ask({ response_format });
        const errors = [];
        let slowest = 0;
        for (const response_format of JSON.parse(formats)) {
          const start = performance.now();
          errors.push(await failure(() => ask({ response_format, stream: true })).catch(() => ({})));
          slowest = Math.max(slowest, performance.now() - start);
        }
        return { errors, slowest, bystander: (await running).choices[0].message.content };
      },
      [JSON.stringify(schemas.map(([schema]) => formatOf(schema))), formatOf(SCHEMAS.nested)],
    );
    t.diagnostic(`the slowest refusal took ${Math.round(slowest)} ms`);
    for (const [index, { code, message }] of errors.entries()) {
      assert.match(`${code} ${message}`, /^invalid-argument response_format\.json_schema\.schema: /, `schema ${index}`);
      assert.match(message, schemas[index][1] ?? /./);
    }
    assertFits(SCHEMAS.nested, bystander);

    const tools = [TOOLS[0], toolOf('odd', { not: {} })];
    const error = await page.evaluate((tools) => failure(() => ask({ tools, tool_choice: 'required' })), tools);
    assert.match(error.message, /^tools\[1\]\.function\.parameters: .*not/);
  });
});

const template = (name) => fs.readFileSync(path.join(FIXTURES, `text/tool_templates/${name}.jinja`), 'utf8');
/** The tokenizer with a tag as token 0, which is special. */
const withTag = (tag) => String(fixtureFile('llama', 'tokenizer.json')).replaceAll('<|endoftext|>', tag);
const unthinking = template('hermes').replace('<think>', '');
const mounts = {
  hermes: edited('llama', { 'chat_template.jinja': unthinking }),
  tagged: edited('llama', { 'chat_template.jinja': unthinking, 'tokenizer.json': withTag('<tool_call>') }),
  thinking: edited('llama', { 'chat_template.jinja': template('hermes'), 'tokenizer.json': withTag('</think>') }),
  llama: edited('llama', { 'chat_template.jinja': template('llama') }),
};

browserTest('calls hold', { mounts }, async (page, { url, t }) => {
  for (const source of [TINY_LLAMA, '/llama/', '/hermes/']) {
    await load(page, url + source);
    await t.test(`a required or named call fits its schema, and can be sent back: ${source}`, async () => {
      const required = { tools: TOOLS, tool_choice: 'required', max_tokens: 300, parallel_tool_calls: false };
      const named = { ...required, tool_choice: { type: 'function', function: { name: 'tide_table' } } };
      const found = await choices(page, [named, ...[1, 2].map((seed) => ({ ...required, seed }))]);
      for (const choice of found) assertCalls(choice, TOOLS);
      const [{ message }] = found;
      assert.deepEqual([message.tool_calls.length, message.tool_calls[0].function.name], [1, 'tide_table']);

      const result = { role: 'tool', tool_call_id: message.tool_calls[0].id, content: 'low' };
      const messages = [{ role: 'user', content: 'Go' }, message, result];
      const { usage } = await page.evaluate((fields) => ask(fields), { messages, tools: TOOLS, max_tokens: 1 });
      assert.ok(usage.prompt_tokens_details.cached_tokens > 100, 'expected the tools to stay in the cache');
    });

    await t.test(`beside a format the reply is that JSON or a call: ${source}`, async () => {
      const schema = record({ nab: { const: 'x' } });
      const fields = { tools: [TOOLS[2]], response_format: formatOf(schema), parallel_tool_calls: false };
      // A Llama call begins as this answer does, up to the third letter of its key.
      const favoured = source === '/llama/' ? [['"', 'n', 'a', 'm'], ['"', 'n', 'a', 'b']] : [['<'], ['{']];
      const biases = await Promise.all(favoured.map((letters) => favour(page, letters)));
      const found = await choices(page, biases.map((logit_bias) => ({ ...fields, logit_bias })));
      assertCalls(found[0], TOOLS);
      assertFits(schema, found[1].message.content);
    });
  }

  await t.test('calls may come in parallel', async () => {
    const logit_bias = await favour(page, ['\n']);
    const fields = { tools: [TOOLS[2]], tool_choice: 'required', logit_bias, max_tokens: 130 };
    const [{ message, finish_reason }] = await choices(page, [fields]);
    assert.deepEqual([message.tool_calls.length > 1, finish_reason], [true, 'length']);
    assertFits(record({}), message.tool_calls[0].function.arguments);
  });

  await t.test('with a strict tool the model may talk, and a call that it begins is held', async () => {
    const fields = { tools: [toolOf('tide', SCHEMAS.enums, { strict: true })], parallel_tool_calls: false };
    await load(page, `${url}/tagged/`);
    const [talk, call] = await choices(page, [
      { ...fields, logit_bias: await favour(page, ['a']), max_tokens: 3 },
      { ...fields, logit_bias: { 0: 100 } },
    ]);
    assert.deepEqual([talk.message.content, talk.message.tool_calls], ['aaa', undefined]);
    assertCalls(call, fields.tools);
  });

  await t.test('a thinking model reasons freely, and then keeps to the schema', async () => {
    await load(page, `${url}/thinking/`);
    const thinking = { chat_template_kwargs: { enable_thinking: true } };
    // The penalty lets "a" lead for a few tokens, and then the closing tag.
    const logit_bias = { ...(await favour(page, ['a'])), 0: 80 };
    const fields = { ...thinking, logit_bias, frequency_penalty: 2 };
    const [json, call] = await choices(page, [
      { ...fields, response_format: formatOf(SCHEMAS.enums) },
      { ...fields, tools: [TOOLS[2]], tool_choice: 'required', parallel_tool_calls: false },
    ]);
    for (const { message } of [json, call]) assert.match(message.reasoning_content, /^a+$/);
    assertFits(SCHEMAS.enums, json.message.content);
    assertCalls(call, TOOLS);
  });
});

browserTest('the grammar engine is fetched on first use, again after a failure, and once', async (page, { mounts }) => {
  const fetched = [];
  let available = false;
  mounts.holdfast = (request, response, name) => {
    const isEngine = /grammar\/(grammar\.wasm|embedded-)/.test(name);
    if (isEngine) fetched.push(name);
    if (isEngine && !available) response.writeHead(503).end();
    else sendFile(request, response, path.join(PACKAGE, 'dist', name));
  };
  await load(page);
  await choices(page, [{ tools: TOOLS, max_tokens: 2 }]);
  assert.deepEqual(fetched, []);

  const fields = { response_format: formatOf(SCHEMAS.scalar) };
  assert.equal((await page.evaluate((fields) => failure(() => ask(fields)), fields)).code, 'network');
  available = true;
  fetched.length = 0;
  const order = await page.evaluate(async (fields) => {
    const order = [];
    await Promise.all([fields, { max_tokens: 1 }, fields].map((one, index) => ask(one).then(() => order.push(index))));
    return order;
  }, fields);
  // The request without a schema does not wait for the engine. Either of the others may end first.
  assert.deepEqual([order[0], order.slice(1).sort()], [1, [0, 2]]);
  // A part of the embedded copy may still arrive from the attempt that failed.
  assert.deepEqual(fetched.filter((name) => name.endsWith('.xz')), ['generated/grammar/grammar.wasm.xz']);
});

browserTest('the grammar engine', async (page, { t }) => {
  await page.evaluate(() => {
    // Lets the test see and break the commands that run on the page's own thread.
    const { Instance } = WebAssembly;
    globalThis.commands = [];
    WebAssembly.Instance = function (module, imports) {
      const { exports } = new Instance(module, imports);
      const watched = (name) => () => {
        commands.push(name);
        if (globalThis.trapsAt?.(name)) throw new WebAssembly.RuntimeError('unreachable');
        return exports[name]();
      };
      const names = exports.mask ? ['vocabulary', 'mask', 'accept'] : [];
      return { exports: { ...exports, ...Object.fromEntries(names.map((name) => [name, watched(name)])) } };
    };
  });
  await load(page);
  const requests = [1, 2, 3].map((seed) => ({ seed, response_format: formatOf(SCHEMAS.nested) }));
  const calm = await choices(page, requests);

  await t.test('it indexes the vocabulary in a worker, or on the page where a policy forbids that', async () => {
    const indexings = () => page.evaluate(() => commands.filter((name) => name === 'vocabulary').length);
    assert.equal(await indexings(), 0);
    const policy = { httpEquiv: 'Content-Security-Policy', content: "worker-src 'none'" };
    await page.evaluate((meta) => document.head.append(Object.assign(document.createElement('meta'), meta)), policy);
    await load(page);
    assert.deepEqual([await choices(page, requests), await indexings()], [calm, 1]);
  });

  await t.test('a trap in one reply leaves the others as they would have been', async () => {
    const outcomes = await page.evaluate((requests) => {
      let masks = 0;
      globalThis.trapsAt = (name) => name === 'mask' && ++masks === 12;
      return Promise.all(requests.map((fields) => ask(fields).then(({ choices }) => choices[0], ({ code }) => code)));
    }, requests);
    assert.deepEqual(outcomes, calm.with(outcomes.indexOf('invalid-argument'), 'invalid-argument'));
  });

  await t.test('forced text is spelled as the tokenizer would, and takes neither masks nor steps', async () => {
    const text = 'The kelp above it grows towards the light, and small animals shelter between its branches';
    const { spelled, replies, masks } = await page.evaluate(
      async ([json, response_format]) => {
        const { untilStepsAtMost } = await import('/support/company.js');
        const spelled = (await model.tokenize(json)).length;
        const reply = (fields) => ask({ response_format, logit_bias: null, ...fields });
        const quick = await untilStepsAtMost(spelled / 3, () => ((commands.length = 0), reply()));
        const masks = commands.filter((name) => name === 'mask').length;
        return { spelled, masks, replies: [quick, await reply({ logprobs: true })] };
      },
      [JSON.stringify(text), formatOf({ const: text })],
    );
    for (const { choices, usage } of replies) {
      assert.deepEqual([JSON.parse(choices[0].message.content), usage.completion_tokens], [text, spelled]);
    }
    assert.ok(replies[1].choices[0].logprobs.content.every(({ logprob }) => logprob < 0));
    assert.ok(masks <= 3, `${masks} masks`);
  });
});
