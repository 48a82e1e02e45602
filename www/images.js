// The image tab: making and stopping an image.
import { HoldfastError, loadImageModel } from 'holdfast';
import { buttonPair, chooseFiles, element, onSubmit, secondsSince, submitOnEnter } from './dom.js';
import { draw, repainting, restore, showResult, startEasel } from './easel.js';
import { addImageInput, imageInputs } from './image-inputs.js';
import { Problem, problemLine } from './problems.js';

const [form, progress, status] = ['image-form', 'image-progress', 'image-status'].map(element);
const problems = problemLine(element('image-problem'));
const showBusy = buttonPair(element('generate'), element('stop-image'));
/** @type {import('holdfast').ImageModel | undefined} */
let model;
let isPaused = false;
/** @type {AbortController | undefined} Stops the image that is being made. */
let making;

function updateControls() {
  element('generate').disabled = !model || isPaused;
  showBusy(Boolean(making));
  element('easel').inert = Boolean(making);
  progress.hidden = !making;
  progress.removeAttribute('value');
}

/** @type {import('./model-picker.js').Tab<import('holdfast').ImageModel>} */
export const imageTab = {
  kind: 'image',
  options: {},
  load: loadImageModel,
  setModel(next) {
    making?.abort();
    model = next;
    updateControls();
  },
  pause(paused) {
    isPaused = paused;
    updateControls();
  },
};

/** @param {File[]} files */
export async function addToImages(files) {
  problems.clear();
  for (const file of files) await addImageInput(file).catch(problems.show);
}

function readRequest() {
  const { prompt, width, height, seed } = form.elements;
  return {
    prompt: prompt.value,
    seed: seed.value === '' ? undefined : seed.valueAsNumber,
    ...(repainting() ?? { width: width.valueAsNumber, height: height.valueAsNumber }),
    ...imageInputs(),
  };
}

/** @param {{ index: number, total: number, preview?: ImageData }} step */
function showStep({ index, total, preview }) {
  progress.value = (index + 1) / total;
  status.textContent = index + 1 < total ? `Step ${index + 1} of ${total} is done…` : 'Decoding…';
  if (preview) draw(preview);
}

/**
 * The library knows a LoRA only by its place in the request.
 * @param {unknown} cause
 * @param {{ source: File }[]} loras
 */
function explain(cause, loras) {
  const index = cause instanceof HoldfastError ? /^loras\[(\d+)\]/.exec(cause.message)?.[1] : undefined;
  const name = index && loras[Number(index)].source.name;
  return name ? new Problem(`${name} is not a LoRA that this model can use. Remove it.`, { cause }) : cause;
}

async function generate() {
  if (!model || isPaused || making) return;
  const { signal } = (making = new AbortController());
  const [request, start] = [readRequest(), performance.now()];
  problems.clear();
  updateControls();
  status.textContent = 'Reading the prompt…';
  element('output').scrollIntoView({ block: 'nearest' });
  try {
    const result = await model.generate({ ...request, preview: true, onStep: showStep, signal });
    const time = secondsSince(start);
    await showResult(result, request.prompt);
    status.textContent = `${result.image.width} × ${result.image.height}, seed ${result.seed}, made in ${time}.`;
    element('output').scrollIntoView({ block: 'nearest' });
  } catch (error) {
    const isLost = error instanceof HoldfastError && error.code === 'device-lost';
    restore();
    status.textContent = isLost ? 'Stopped, because the device was lost.' : signal.aborted ? 'Stopped.' : '';
    if (!signal.aborted && !isLost) problems.show(explain(error, request.loras));
  } finally {
    making = undefined;
    updateControls();
  }
}

export function startImages() {
  onSubmit(form, generate);
  submitOnEnter(form.elements.prompt);
  chooseFiles(element('add-inputs'), element('input-files'), addToImages);
  element('stop-image').addEventListener('click', () => making?.abort());
  startEasel();
}
