// What an image is made from besides its prompt: reference pictures and LoRAs.
import { addChip, element, make, thumbnail } from './dom.js';
import { paintOver } from './easel.js';
import { pictureSize } from './pictures.js';
import { Problem } from './problems.js';

const [MAX_REFERENCES, MAX_LORAS, MIN_SIDE, MAX_ASPECT] = [4, 8, 64, 8];

/** @type {Set<File>} */
const references = new Set();
/** @type {Map<File, HTMLInputElement>} Each with the field of its scale. */
const loras = new Map();

export function imageInputs() {
  const scaled = [...loras].map(([source, scale]) => ({ source, scale: scale.valueAsNumber }));
  return { images: [...references], loras: scaled };
}

/** @param {File} file */
async function addReference(file) {
  const [{ name }, { width, height }] = [file, await pictureSize(file)];
  const [short, long] = [Math.min(width, height), Math.max(width, height)];
  if (short < MIN_SIDE)
    throw new Problem(`${name} is ${width} × ${height}. Each side needs ${MIN_SIDE} pixels or more.`);
  if (long > MAX_ASPECT * short)
    throw new Problem(`${name} is over ${MAX_ASPECT} times as long as it is wide. Crop it.`);
  if (references.size === MAX_REFERENCES) throw new Problem(`${name} was not added: four references are the most.`);
  references.add(file);
  const onclick = () => paintOver(file).then(remove);
  const edit = make('button', { type: 'button', ariaLabel: `Paint over ${name}`, onclick }, 'Paint over');
  const remove = addChip(element('image-inputs'), name, [thumbnail(file), edit], () => references.delete(file));
}

/** @param {File} file */
function addLora(file) {
  const { name } = file;
  if (loras.size === MAX_LORAS) throw new Problem(`${name} was not added: eight LoRAs are the most.`);
  const limits = { type: 'number', value: 1, min: -100, max: 100, step: 'any', required: true };
  const scale = make('input', { ...limits, ariaLabel: `Scale of ${name}` });
  loras.set(file, scale);
  addChip(element('image-inputs'), name, [make('span', {}, name), scale], () => loras.delete(file));
}

/** @param {File} file */
export async function addImageInput(file) {
  return file.name.toLowerCase().endsWith('.safetensors') ? addLora(file) : addReference(file);
}
