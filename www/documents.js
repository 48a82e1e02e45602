// Text files to ask about: they are cut into passages, and each question gets those that are most like it.
import { loadEmbeddingModel } from 'holdfast';
import { showCache } from './cache-panel.js';
import { placeOptions } from './device.js';
import { formatBytes } from './dom.js';
import { Problem } from './problems.js';

/** @typedef {{ name: string, text: string, vector?: number[] }} Passage */

const MAX_BYTES = 2e6;
const PASSAGES_A_QUESTION = 3;
const PASSAGES_A_REQUEST = 64;
/** Up to 600 characters, which end at a paragraph if they can, or else at a sentence, a space or anywhere. */
const PASSAGE = /.{100,600}?\n\n|.{1,600}(?:[.!?]\s|[。\n]|$)|.{1,600}\s|.{1,600}/gsu;

/**
 * Unlike `file.text()`, a reader heeds the byte-order mark of UTF-16.
 * @param {File} file
 * @returns {Promise<string>}
 */
function readText(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Problem(`${file.name} could not be read.`, { cause: reader.error }));
    reader.readAsText(file);
  });
}

/**
 * @param {File} file
 * @returns {Promise<Passage[]>}
 */
export async function readPassages(file) {
  const { name } = file;
  if (file.size > MAX_BYTES) throw new Problem(`${name} is over ${formatBytes(MAX_BYTES)}. Attach a part of it.`);
  const text = await readText(file);
  if (text.includes('\0') || text.includes('\ufffd')) {
    throw new Problem(`${name} is neither a picture nor plain text. If it is text, save it as UTF-8.`);
  }
  const pieces = (text.replace(/\r\n?/g, '\n').match(PASSAGE) ?? []).map((piece) => piece.trim()).filter(Boolean);
  if (pieces.length === 0) throw new Problem(`${name} is empty.`);
  return pieces.map((text) => ({ name, text }));
}

/** Finds passages with an embedding model, which it loads for the first question that needs one. */
export class Retriever {
  #source;
  /** @type {import('holdfast').EmbeddingModel | undefined} */
  #model;

  /** @param {string} source */
  constructor(source) {
    this.#source = source;
  }

  stats() {
    return this.#model?.stats();
  }

  unload() {
    this.#model?.dispose();
    this.#model = undefined;
    return () => undefined;
  }

  pause() {}

  /**
   * The passages that are most like `question`, best first. Each is embedded once.
   * @param {Passage[]} passages
   * @param {string} question
   * @param {{ signal: AbortSignal, onStatus(text: string): void }} options
   */
  async search(passages, question, { signal, onStatus }) {
    if (passages.length <= PASSAGES_A_QUESTION) return passages;
    if (!this.#model) {
      onStatus('Loading a model to search the files…');
      this.#model = await loadEmbeddingModel(this.#source, { ...(await placeOptions('embedding')), signal });
      showCache();
    }
    const { embeddings } = this.#model;
    const unread = passages.filter((passage) => !passage.vector);
    for (let start = 0; start < unread.length; start += PASSAGES_A_REQUEST) {
      onStatus(`Reading passage ${start + 1} of ${unread.length}…`);
      const batch = unread.slice(start, start + PASSAGES_A_REQUEST);
      const { data } = await embeddings.create(
        { input: batch.map(({ text }) => text), prompt_name: 'document' },
        { signal },
      );
      for (const { index, embedding } of data) batch[index].vector = embedding;
    }
    const [{ embedding }] = (await embeddings.create({ input: question, prompt_name: 'query' }, { signal })).data;
    const scored = passages.map((passage) => {
      const vector = passage.vector ?? [];
      const dot = vector.reduce((sum, value, index) => sum + value * embedding[index], 0);
      return { passage, score: dot / Math.hypot(...vector) };
    });
    return scored
      .sort((a, b) => b.score - a.score)
      .slice(0, PASSAGES_A_QUESTION)
      .map(({ passage }) => passage);
  }
}
