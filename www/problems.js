// Says what to do about a failure, with the library's own words below that.
import { HoldfastError } from 'holdfast';
import { make } from './dom.js';

/** @type {Partial<Record<import('holdfast').HoldfastErrorCode, string>>} */
const ADVICE = {
  network: 'A file could not be fetched. Check the name or the address, and your connection, and try again.',
  'invalid-model':
    'That is not a whole model. Give owner/name from Hugging Face, a .gguf file, or a folder with a config.json.',
  'unsupported-model': 'Holdfast cannot run this model here. Choose one from the list.',
  'out-of-memory': 'This device has too little memory for that. Choose a smaller model or a smaller image.',
  'webgpu-unavailable': 'There is no WebGPU here. For chat, set “Models run” to the CPU.',
  'context-overflow': 'This message is too long for the model by itself. Shorten it, or attach it as a text file.',
  'device-lost': 'The GPU was lost meanwhile. Try again once it is back.',
  'invalid-argument': 'Holdfast could not use that as it was given. Correct it, and try again.',
};

/** A failure that the page has put in its own words. */
export class Problem extends Error {}

/**
 * Shows failures in `line`, and brings it into view.
 * @param {HTMLElement} line
 */
export function problemLine(line) {
  return {
    /** @param {unknown} error */
    show(error) {
      const cause = error instanceof Problem ? error.cause : error;
      const known = error instanceof HoldfastError ? ADVICE[error.code] : undefined;
      line.replaceChildren(error instanceof Problem ? error.message : (known ?? 'Something went wrong. Try again.'));
      if (cause instanceof Error) line.append(make('small', {}, cause.message));
      line.hidden = false;
      line.scrollIntoView({ block: 'nearest' });
    },
    clear() {
      line.hidden = true;
    },
  };
}
