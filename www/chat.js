// The conversation: sending, stopping and starting again.
import { HoldfastError, loadLanguageModel } from 'holdfast';
import { addPicture, allPassages, attach, clearAttachments, takePictures } from './attachments.js';
import { buttonPair, chooseFiles, element, onSubmit, submitOnEnter } from './dom.js';
import { Problem, problemLine } from './problems.js';
import { describeSpeed, streamReply } from './reply.js';
import { addAnswer, addQuestion, clearTranscript } from './transcript.js';

/** @typedef {import('holdfast').LanguageModel} LanguageModel */
/** @typedef {import('holdfast').ChatMessage} Message */

/** Many files set nothing for sampling. A small model then draws from all its tokens, and soon talks nonsense. */
const MIN_P = 0.1;

const prompt = element('prompt');
const problems = problemLine(element('chat-problem'));
const showBusy = buttonPair(element('send'), element('stop'));
/** @type {LanguageModel | undefined} */
let model;
let isPaused = false;
/** @type {Message[]} */
let history = [];
/** @type {AbortController | undefined} Stops the reply that is being written. */
let replying;

function updateButtons() {
  element('send').disabled = !model || isPaused;
  showBusy(Boolean(replying));
}

/** @type {import('./model-picker.js').Tab<LanguageModel>} */
export const chatTab = {
  kind: 'language',
  options: { contextLength: 8192 },
  async load(source, options) {
    const loaded = await loadLanguageModel(source, options);
    try {
      await loaded.countTokens({ messages: [{ role: 'user', content: 'Hello' }] });
      return loaded;
    } catch (cause) {
      loaded.dispose();
      throw new Problem('This model has no chat template that works. Choose its Instruct or “it” version.', { cause });
    }
  },
  setModel(next) {
    replying?.abort();
    model = next;
    updateButtons();
  },
  pause(paused) {
    isPaused = paused;
    updateButtons();
  },
};

/** @param {File[]} files */
export async function attachToChat(files) {
  problems.clear();
  for (const file of files) await attach(file).catch(problems.show);
}

/**
 * @param {string} text
 * @param {File[]} pictures
 * @param {import('./documents.js').Passage[]} passages
 * @returns {Message}
 */
function userMessage(text, pictures, passages = []) {
  const quoted = passages.map((passage) => `From ${passage.name}:\n${passage.text}\n\n`).join('');
  const asked = quoted ? `${quoted}Using these passages, answer: ${text}` : text;
  const images = pictures.map((image) => /** @type {const} */ ({ type: 'image', image }));
  return { role: 'user', content: [...images, { type: 'text', text: asked }] };
}

/** @param {unknown} error */
function explain(error) {
  const isBlind = error instanceof HoldfastError && /cannot see/.test(error.message);
  return isBlind
    ? new Problem('This model cannot see. Load Qwen3.5 or SmolVLM, or start a new chat without pictures.')
    : error;
}

/** @param {import('./documents.js').Retriever} retriever */
async function send(retriever) {
  // "New chat" replaces the history, and a reply that is still ending must not reach the new one.
  const [text, speaker, turns] = [prompt.value, model, history];
  if (!speaker || isPaused || replying || !text.trim()) return;
  const [pictures, answer] = [takePictures(), { role: /** @type {const} */ ('assistant'), content: '' }];
  const [asked, answered] = [addQuestion(text, pictures), addAnswer()];
  const onText = (/** @type {string} */ piece) => answered.setText((answer.content += piece));
  const { signal } = (replying = new AbortController());
  prompt.value = '';
  problems.clear();
  updateButtons();
  try {
    const passages = await retriever.search(allPassages(), text, { signal, onStatus: answered.setText });
    answered.setText('');
    answered.showPassages(passages);
    const messages = [...turns, userMessage(text, pictures, passages)];
    const listeners = { onText, onReasoning: answered.addReasoning, signal };
    const reply = await streamReply(speaker, { messages, truncation: 'auto', min_p: MIN_P }, listeners);
    const isCut = reply.promptTokens < (await speaker.countTokens({ messages }).catch(() => Infinity));
    const dropped = isCut ? '. The context is full, so the model no longer sees the oldest turns.' : '';
    answered.finish(describeSpeed(reply) + dropped);
    // Later questions get passages of their own.
    turns.push(userMessage(text, pictures), answer);
  } catch (error) {
    const isLost = error instanceof HoldfastError && error.code === 'device-lost';
    if (signal.aborted || isLost) {
      answered.setText(answer.content);
      answered.finish(isLost ? 'Stopped, because the device was lost' : 'Stopped');
      turns.push(userMessage(text, pictures), answer);
    } else {
      // The turn is given back, so that it does not fail the next one as well.
      asked.remove();
      answered.remove();
      prompt.value ||= text;
      pictures.forEach(addPicture);
      problems.show(explain(error));
    }
  } finally {
    replying = undefined;
    updateButtons();
  }
}

/** @param {import('./documents.js').Retriever} retriever */
export function startChat(retriever) {
  onSubmit(prompt.form, () => send(retriever));
  submitOnEnter(prompt);
  chooseFiles(element('attach'), element('attached-files'), attachToChat);
  element('stop').addEventListener('click', () => replying?.abort());
  element('clear').addEventListener('click', () => {
    replying?.abort();
    history = [];
    clearTranscript();
    clearAttachments();
    problems.clear();
  });
}
