// What is attached to a chat: pictures for the next message, and text files for every question.
import { readPassages } from './documents.js';
import { addChip, element, make, thumbnail } from './dom.js';
import { pictureSize } from './pictures.js';
import { Problem } from './problems.js';

/** @typedef {{ picture?: File, passages?: import('./documents.js').Passage[], remove(): void }} Attachment */

/** @type {Set<Attachment>} */
const attached = new Set();

/**
 * @param {string} name
 * @param {Node} shown
 * @param {Omit<Attachment, 'remove'>} contents
 */
function add(name, shown, contents) {
  /** @type {Attachment} */
  const attachment = {
    ...contents,
    remove: addChip(element('attachments'), name, [shown], () => attached.delete(attachment)),
  };
  attached.add(attachment);
}

/** @param {File} picture */
export function addPicture(picture) {
  add(picture.name, thumbnail(picture), { picture });
}

/** @param {File} file */
export async function attach(file) {
  if (file.type.startsWith('image/')) return pictureSize(file).then(() => addPicture(file));
  if (file.name.endsWith('.safetensors'))
    throw new Problem(`${file.name} is a part of a model. Open its whole folder.`);
  const passages = await readPassages(file);
  return add(file.name, make('span', {}, file.name), { passages });
}

/** Removes the pictures, and returns them. */
export function takePictures() {
  const taken = [...attached].filter(({ picture }) => picture);
  for (const { remove } of taken) remove();
  return taken.flatMap(({ picture }) => picture ?? []);
}

export function allPassages() {
  return [...attached].flatMap(({ passages }) => passages ?? []);
}

export function clearAttachments() {
  for (const { remove } of attached) remove();
}
