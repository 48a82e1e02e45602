// Runs the docs' examples: each code block that opens with ```js run is a module of its own, in a fresh page.
// A line `expression; // => json` asserts the expression's value, and typed arrays count as arrays.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import { test } from 'node:test';
import { ROOT } from '../../scripts/lib/project.mjs';
import { browserTest } from '../support/browser.mjs';
import { withLocalModels } from '../support/recipes.mjs';

const BLOCK = /^```js run\n(.*?)^```$/gms;
const CLAIM = /^(.*); +\/\/ => (.*)$/gm;

const pages = ['README.md', ...fs.readdirSync(path.join(ROOT, 'docs')).map((name) => `docs/${name}`)];
const examples = pages
  .filter((name) => name.endsWith('.md'))
  .flatMap((name) => {
    const text = fs.readFileSync(path.join(ROOT, name), 'utf8');
    const place = (match) => `${name}:${text.slice(0, match.index).split('\n').length}`;
    return [...text.matchAll(BLOCK)].map((match) => ({ place: place(match), code: match[1] }));
  });

test('the docs have examples to run', () => assert.notEqual(examples.length, 0));

for (const { place, code } of examples) {
  const module = withLocalModels(code).replaceAll("'holdfast'", "'/holdfast/index.js'").replace(CLAIM, 'observe($1);');
  const example = (_request, response) => response.writeHead(200, { 'content-type': 'text/javascript' }).end(module);
  browserTest(`the example at ${place}`, { mounts: { 'example.js': example } }, async (page) => {
    const observed = await page.evaluate(async () => {
      const values = [];
      globalThis.observe = (value) => values.push(ArrayBuffer.isView(value) ? Array.from(value) : value);
      await import('/example.js');
      return values;
    });
    const claimed = [...code.matchAll(CLAIM)].map((match) => JSON.parse(match[2]));
    assert.notEqual(claimed.length, 0, 'expected the example to claim a result');
    assert.deepEqual(observed, claimed);
  });
}
