// A model that can be chosen, and what the page says of it before it loads.
import { hasGpu, likelyMemory } from './device.js';
import { formatBytes } from './dom.js';

/**
 * @typedef {object} Choice
 * @property {string} name
 * @property {import('holdfast').Source} source
 * @property {import('holdfast').ImageModelOptions} [options]
 * @property {number} [bytes] About what a listed model downloads.
 */

/** @typedef {import('holdfast').ModelInfo} ModelInfo */

/** A download above this needs a second press, and one above that is worth asking the browser to keep. */
export const [ASKED_BYTES, PERSISTED_BYTES] = [1e9, 1e8];

/** @type {Record<ModelInfo['kind'], string>} */
export const BELONGS = {
  language: 'This is a chat model. Load it in the Chat tab.',
  image: 'This is an image model. Load it in the Images tab.',
  embedding: 'This model embeds texts, and cannot chat or draw. Choose one from the list.',
  rerank: 'This model ranks texts, and cannot chat or draw. Choose one from the list.',
};

/**
 * The list asks no server, so it judges by the download: running takes about a tenth more, and 0.3 GB.
 * @param {Choice} choice
 * @param {ModelInfo['kind']} kind
 */
export function label({ name, bytes }, kind) {
  if (!bytes) return name;
  const verdict = 1.1 * bytes + 0.3e9 <= likelyMemory() ? 'should fit' : 'may not fit';
  return `${name} · ${formatBytes(bytes)} · ${kind === 'image' && !hasGpu ? 'needs a GPU' : verdict}`;
}

/** @param {string} source */
export function nameOf(source) {
  return source.replace(location.origin, '').replace(/\/+$/, '');
}

/**
 * @param {Choice} choice
 * @param {ModelInfo} info
 */
export function downloadOf({ source }, { cached, downloadBytes }) {
  return cached || typeof source !== 'string' ? 0 : downloadBytes;
}

/** @param {ModelInfo} info */
export function isLikelyToFit({ fits, requiredBytes }) {
  return fits && requiredBytes <= likelyMemory();
}

/**
 * @param {Choice} choice
 * @param {ModelInfo} info
 */
export function describeNeeds(choice, info) {
  const download = downloadOf(choice, info);
  const first = download ? `downloads ${formatBytes(download)}` : 'has nothing to download';
  const use = info.kind === 'image' ? 'at 1024 px' : 'with its context full';
  const verdict = isLikelyToFit(info) ? 'That should fit this device' : 'That may not fit this device';
  return `${choice.name} ${first}, and takes ${formatBytes(info.requiredBytes)} of memory ${use}. ${verdict}.`;
}
