// The schemas that zod writes, held to zod's own parser, and schemas that are merely wide.
import assert from 'node:assert/strict';
import { z } from 'zod';
import { TINY_LLAMA, browserTest } from '../support/browser.mjs';
import { assertFits, formatOf } from '../support/schemas.mjs';

const TYPES = {
  record: z.record(z.string(), z.boolean()),
  enumRecord: z.record(z.enum(['a', 'b']), z.boolean()),
  partialRecord: z.partialRecord(z.enum(['a', 'b']), z.boolean()),
  patternRecord: z.record(z.string().regex(/^[a-c]{1,3}$/), z.boolean()),
  lengthRecord: z.record(z.string().min(2).max(3), z.null()),
  startsWith: z.string().startsWith('ke').max(6),
  bothEnds: z.string().startsWith('k').endsWith('p').max(6),
  includes: z.string().includes('el').max(6),
  ...Object.fromEntries(
    ['base64', 'base64url', 'hostname', 'email', 'hex', 'cuid2', 'ulid', 'e164', 'ipv4'].map((name) => [
      name,
      z[name](),
    ]),
  ),
  duration: z.iso.duration(),
  union: z.discriminatedUnion('t', [z.object({ t: z.literal('a') }), z.object({ t: z.literal('b') })]),
};

browserTest('schemas from libraries', async (page, { t }) => {
  const ask = await page.evaluateHandle(async (source) => {
    const model = await holdfast.loadLanguageModel(source, { backend: 'auto' });
    const ids = await Promise.all(['"', '}', ']', '@', '.', '<|im_end|>'].map((text) => model.tokenize(text)));
    const logit_bias = Object.fromEntries(ids.map(([id]) => [id, 5]));
    const defaults = { messages: [{ role: 'user', content: 'Go' }], max_tokens: 80, seed: 1, n: 3, logit_bias };
    return (fields) =>
      model.chat.completions
        .create({ ...defaults, ...fields })
        .catch(({ code, message }) => ({ refusal: `${code} ${message}` }));
  }, TINY_LLAMA);
  const reply = (schema, fields) =>
    ask.evaluate((ask, fields) => ask(fields), { response_format: formatOf(schema), ...fields });
  const complete = async (schema) => {
    const { refusal, choices } = await reply(schema);
    assert.equal(refusal, undefined);
    const texts = choices.filter(({ finish_reason }) => finish_reason === 'stop').map(({ message }) => message.content);
    assert.notEqual(texts.length, 0, JSON.stringify(choices));
    return texts;
  };

  for (const [name, type] of Object.entries(TYPES)) {
    await t.test(`zod's ${name} is enforced`, async () => {
      const object = z.object({ v: type });
      for (const text of await complete(z.toJSONSchema(object)))
        assert.ok(object.safeParse(JSON.parse(text)).success, text);
    });
  }

  await t.test('uniqueItems: false and a leading look-ahead are enforced', async () => {
    for (const schema of [
      { type: 'array', items: { type: 'null' }, maxItems: 2, uniqueItems: false },
      { type: 'string', pattern: '^(?=.*7)(?=.*[a-c])[a-c0-9]{2,4}$' },
    ]) {
      for (const text of await complete(schema)) assertFits(schema, text);
    }
  });

  await t.test('what is refused is named by its path', async () => {
    const inner = {
      tags: { type: 'array', uniqueItems: true },
      token: z.toJSONSchema(z.jwt()),
      name: { type: 'string', format: 'email', pattern: '^(?!admin)' },
    };
    for (const [name, schema] of Object.entries(inner)) {
      const { refusal } = await reply({
        type: 'object',
        properties: { list: { type: 'array', items: { type: 'object', properties: { [name]: schema } } } },
      });
      assert.ok(
        refusal.startsWith(
          `invalid-argument response_format.json_schema.schema.properties.list.items.properties.${name}: `,
        ),
        refusal,
      );
    }
  });

  await t.test('many optional properties get a reply, or a refusal from create', async () => {
    const wide = (count) => {
      const properties = Object.fromEntries(
        Array.from({ length: count }, (_, index) => [`p${index}`, { type: 'null' }]),
      );
      return { type: 'object', properties, additionalProperties: false };
    };
    for (const count of [520, 1000]) {
      const { refusal, choices } = await reply(wide(count), { n: 2, max_tokens: 40, logit_bias: null });
      assert.equal(refusal, undefined);
      assert.ok(
        choices.some(({ message }) => /"p\d+"/.test(message.content)),
        JSON.stringify(choices),
      );
    }
    assert.match((await reply(wide(1001))).refusal, /^invalid-argument .*at most 1000 optional properties/);
  });
});
