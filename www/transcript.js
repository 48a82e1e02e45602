// Draws the conversation.
import { element, make, thumbnail } from './dom.js';
import { renderMarkdown } from './markdown.js';

const transcript = element('transcript');

/**
 * Makes a change, and follows it down unless the reader has scrolled up.
 * @param {() => unknown} change
 */
function following(change) {
  const atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 48;
  change();
  if (atEnd) transcript.scrollTop = transcript.scrollHeight;
}

/**
 * @param {string} role
 * @param {...Node} children
 */
function addMessage(role, ...children) {
  const message = transcript.appendChild(make('article', { className: `message ${role}` }, ...children));
  transcript.scrollTop = transcript.scrollHeight;
  return message;
}

/**
 * @param {string} text
 * @param {File[]} pictures
 */
export function addQuestion(text, pictures) {
  return addMessage('user', ...pictures.map(thumbnail), make('p', { className: 'text' }, text));
}

/** Adds an empty reply, and returns the means to write, finish and remove it. */
export function addAnswer() {
  const thoughts = make('p');
  const reasoning = make('details', { className: 'note', hidden: true }, make('summary', {}, 'Reasoning'), thoughts);
  const text = make('div', { className: 'text' });
  const note = make('p', { className: 'note speed' });
  const sources = make('details', { className: 'note passages', open: true, hidden: true });
  // The transcript follows its end, so the passages come first: on a phone they would push the reply out of view.
  const message = addMessage('assistant', sources, reasoning, text, note);
  // A screen reader waits for the whole reply.
  message.ariaBusy = 'true';

  let markdown = '';
  /** Tokens can come much faster than frames. */
  let frame = 0;
  const draw = () => {
    cancelAnimationFrame(frame);
    frame = 0;
    following(() => text.replaceChildren(renderMarkdown(markdown)));
  };
  return {
    /** @param {string} content */
    setText(content) {
      markdown = content;
      frame ||= requestAnimationFrame(draw);
    },
    /** @param {import('./documents.js').Passage[]} passages */
    showPassages(passages) {
      const quotes = passages.map(({ name, text }) => make('blockquote', {}, make('cite', {}, name), text));
      sources.replaceChildren(make('summary', {}, 'Passages that the model was given'), ...quotes);
      following(() => (sources.hidden = passages.length === 0));
    },
    /** @param {string} piece */
    addReasoning(piece) {
      reasoning.hidden = false;
      following(() => thoughts.append(piece));
    },
    /** @param {string} remark */
    finish(remark) {
      draw();
      following(() => (note.textContent = remark));
      message.ariaBusy = 'false';
    },
    remove: () => message.remove(),
  };
}

export function clearTranscript() {
  transcript.replaceChildren();
}
