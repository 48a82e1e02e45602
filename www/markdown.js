// Renders the Markdown that chat models write. markdown-it parses it, and its tokens become DOM nodes here. No HTML is
// parsed, so markup stays text, and an image becomes a link, so a reply cannot make the page fetch anything.
import MarkdownIt from 'markdown-it';
import { make } from './dom.js';

const parser = new MarkdownIt({ html: false });
parser.validateLink = (/** @type {string} */ url) => /^https?:\/\//i.test(url);

/** @typedef {ReturnType<typeof parser.parse>[number]} Token */

/** The page has the first two levels of headings itself. */
const HEADINGS = new Map([1, 2, 3, 4, 5, 6].map((level) => [`h${level}`, `h${Math.min(level + 2, 6)}`]));
/** Deeper elements are left out, and their text stays. */
const MAX_DEPTH = 24;

/**
 * @param {unknown} href
 * @param {...string} text
 */
function link(href, ...text) {
  return make('a', { href, target: '_blank', rel: 'noreferrer' }, ...text);
}

/** @param {Token} token */
function container(token) {
  if (token.tag === 'a') return link(token.attrGet('href'));
  const start = token.attrGet('start');
  return make(HEADINGS.get(token.tag) ?? token.tag, start == null ? {} : { start });
}

/** @param {Token} token */
function leaf(token) {
  const { type, tag, content, block } = token;
  if (type === 'image') return link(token.attrGet('src'), content);
  if (tag === 'code') return block ? make('pre', {}, make(tag, {}, content.trimEnd())) : make(tag, {}, content);
  if (tag === 'hr') return make(tag);
  return tag === 'br' ? '\n' : content;
}

/** @param {string} markdown */
export function renderMarkdown(markdown) {
  const open = [document.createDocumentFragment()];
  const tokens = parser
    .parse(markdown, {})
    .flatMap((token) => (token.type === 'inline' ? (token.children ?? []) : token));
  for (const token of tokens) {
    const parent = open[Math.min(open.length - 1, MAX_DEPTH)];
    if (token.nesting < 0) open.pop();
    else if (token.nesting === 0) parent.append(leaf(token));
    else open.push(open.length > MAX_DEPTH ? parent : parent.appendChild(container(token)));
  }
  return open[0];
}
