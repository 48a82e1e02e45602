// The picture in the image tab, and the mask that can be painted over it.
import { element } from './dom.js';

/** @type {HTMLCanvasElement[]} */
const [view, mask] = ['picture', 'mask'].map(element);
const [paint, clear, save] = ['paint', 'clear-mask', 'save'].map(element);
/** The mask's longer side, and the brush's width on it. */
const [MASK_SIDE, BRUSH] = [512, 44];

/** @type {ImageBitmap | undefined} */
let current;
let hasStrokes = false;

/** @param {HTMLCanvasElement} canvas */
const contextOf = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));

/** @param {ImageBitmap | ImageData} picture */
export function draw(picture) {
  Object.assign(view, { width: picture.width, height: picture.height, hidden: false });
  if (picture instanceof ImageData) contextOf(view).putImageData(picture, 0, 0);
  else contextOf(view).drawImage(picture, 0, 0);
}

/** Takes a preview away again. */
export function restore() {
  if (current) draw(current);
  else view.hidden = true;
}

/** @param {boolean} isOn */
function setPainting(isOn) {
  paint.ariaPressed = String(isOn);
  mask.classList.toggle('painting', isOn);
}

function clearMask() {
  contextOf(mask).reset();
  hasStrokes = false;
  clear.hidden = true;
  element('image-form').classList.remove('repainting');
}

/**
 * @param {ImageData | File} picture
 * @param {string} description
 */
async function setPicture(picture, description) {
  const bitmap = await createImageBitmap(picture);
  current?.close();
  draw((current = bitmap));
  view.ariaLabel = description;
  const scale = MASK_SIDE / Math.max(bitmap.width, bitmap.height);
  Object.assign(mask, { width: Math.round(bitmap.width * scale), height: Math.round(bitmap.height * scale) });
  clearMask();
  paint.hidden = false;
}

/**
 * @param {import('holdfast').ImageResult} result
 * @param {string} prompt
 */
export async function showResult({ image, seed }, prompt) {
  await setPicture(image, prompt);
  setPainting(false);
  const png = await new Promise((resolve) => view.toBlob(resolve));
  URL.revokeObjectURL(save.href);
  Object.assign(save, { href: URL.createObjectURL(png), download: `holdfast-${seed}.png`, hidden: false });
}

/** @param {File} file */
export async function paintOver(file) {
  await setPicture(file, file.name);
  setPainting(true);
  save.hidden = true;
  element('result').scrollIntoView({ block: 'nearest' });
}

/** The fields of a request that repaints what the mask covers, if it covers anything. */
export function repainting() {
  return hasStrokes ? { init: current, mask, strength: 1 } : undefined;
}

/**
 * The canvas is shown whole, in the middle of its box.
 * @param {PointerEvent} event
 * @returns {[number, number]}
 */
function pointOf({ offsetX, offsetY }) {
  const { width, height, clientWidth, clientHeight } = mask;
  const scale = Math.max(width / clientWidth, height / clientHeight);
  return [(offsetX - clientWidth / 2) * scale + width / 2, (offsetY - clientHeight / 2) * scale + height / 2];
}

export function startEasel() {
  paint.addEventListener('click', () => setPainting(paint.ariaPressed !== 'true'));
  clear.addEventListener('click', clearMask);
  const brush = contextOf(mask);
  /** @param {PointerEvent} event */
  const stroke = (event) => {
    brush.lineTo(...pointOf(event));
    brush.stroke();
  };
  mask.addEventListener('pointerdown', (event) => {
    mask.setPointerCapture(event.pointerId);
    Object.assign(brush, { strokeStyle: 'white', lineWidth: BRUSH, lineCap: 'round', lineJoin: 'round' });
    brush.beginPath();
    const [x, y] = pointOf(event);
    // A line of no length is not drawn.
    brush.moveTo(x - 0.1, y);
    stroke(event);
    hasStrokes = true;
    clear.hidden = false;
    element('image-form').classList.add('repainting');
  });
  mask.addEventListener('pointermove', (event) => mask.hasPointerCapture(event.pointerId) && stroke(event));
}
