// The demo's Markdown renderer.
import assert from 'node:assert/strict';
import { browserTest } from '../support/browser.mjs';
import { open } from '../support/demo.mjs';

const link = (url, text) => `<a href="${url}" target="_blank" rel="noreferrer">${text}</a>`;
const row = (cell, text) => `<tr><${cell}>${text}</${cell}></tr>`;

/** Emphasis is as the CommonMark specification has it, also where a writer may have meant none. */
const CASES = [
  ['a\nb\n\nc', '<p>a\nb</p><p>c</p>'],
  ['# Title\n---', '<h3>Title</h3><hr>'],
  ['**a** *b* _c_ ~~d~~', '<p><strong>a</strong> <em>b</em> <em>c</em> <s>d</s></p>'],
  ['**a *b* c** ***d***', '<p><strong>a <em>b</em> c</strong> <em><strong>d</strong></em></p>'],
  ['2 * 3 * 4, snake_case_name, \\*a\\*, **open', '<p>2 * 3 * 4, snake_case_name, *a*, **open</p>'],
  ['2*3*4 __init__.py `__init__.py`', '<p>2<em>3</em>4 <strong>init</strong>.py <code>__init__.py</code></p>'],
  ['`*a*` ``b`c``', '<p><code>*a*</code> <code>b`c</code></p>'],
  ['```js\nif (a < b)\n\n  *c*\n```\nd', '<pre><code>if (a &lt; b)\n\n  *c*</code></pre><p>d</p>'],
  ['```\nstill open', '<pre><code>still open</code></pre>'],
  ['x:\n- a\n  - b\n- c', '<p>x:</p><ul><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ul>'],
  ['3. a\n\n4. b\n\nc', '<ol start="3"><li><p>a</p></li><li><p>b</p></li></ol><p>c</p>'],
  ['> a\n> b', '<blockquote><p>a\nb</p></blockquote>'],
  ['| a |\n|:-:|\n| 1 |', `<table><thead>${row('th', 'a')}</thead><tbody>${row('td', 1)}</tbody></table>`],
  ['[a](https://example.com/b_(c))', `<p>${link('https://example.com/b_(c)', 'a')}</p>`],
  ['![a](https://example.com/a.png)', `<p>${link('https://example.com/a.png', 'a')}</p>`],
  ['[a](javascript:alert(1)) [b](data:text/html,b)', '<p>[a](javascript:alert(1)) [b](data:text/html,b)</p>'],
  ['<img src=x onerror=alert(1)>', '<p>&lt;img src=x onerror=alert(1)&gt;</p>'],
];

browserTest('Markdown becomes the expected elements', async (page, { url }) => {
  await open(page, url);
  const found = await page.evaluate(async (cases) => {
    const { renderMarkdown } = await import('/www/markdown.js');
    return cases.map(([text]) => [text, Array.from(renderMarkdown(text).children, (node) => node.outerHTML).join('')]);
  }, CASES);
  assert.deepEqual(found, CASES);
});

browserTest('any text renders, as harmless elements only', async (page, { url }) => {
  await open(page, url);
  const { tags, schemes } = await page.evaluate(async () => {
    const { renderMarkdown } = await import('/www/markdown.js');
    const pieces = ['\n', '\n', ' ', 'a', '*', '**', '_', '`', '```', '- ', '1. ', '> ', '# ', '|', '|-|', '\\', '\t'];
    pieces.push('[a]', '![', ']', '(javascript:a)', '(https://example.com)', '<script>', '<img src=a>', '\u2028');
    let state = 1;
    const piece = () => pieces[(state = (state * 48271) % 0x7fffffff) % pieces.length];
    const texts = Array.from({ length: 3000 }, () => Array.from({ length: 24 }, piece).join(''));
    const root = document.createElement('div');
    for (const text of [...texts, ...pieces.map((piece) => piece.repeat(3000))]) root.append(renderMarkdown(text));
    const distinct = (selector, key) => [...new Set(Array.from(root.querySelectorAll(selector), (node) => node[key]))];
    return { tags: distinct('*', 'localName'), schemes: distinct('a', 'protocol') };
  });
  const harmless = /^(a|blockquote|code|em|h[3-6r]|li|ol|p|pre|s|strong|table|t[dhr]|thead|tbody|ul)$/;
  assert.deepEqual(tags.filter((tag) => !harmless.test(tag)), []);
  assert.deepEqual(schemes, ['https:']);
});
