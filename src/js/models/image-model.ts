// An image model as an app sees it.

import { checkFunction, checkSignal, invalidArgument } from '../arguments.js';
import type { Backend } from './backend.js';
import { toJson } from './json.js';
import type { ReferenceImage } from './pictures.js';

/** What to make. */
export interface ImageRequest {
  prompt: string;
  /** A multiple of 16, up to 2048. Default: that of the first reference, or else 1024. */
  width?: number;
  /** A multiple of 16, up to 2048. Default: that of the first reference, or else 1024. */
  height?: number;
  /** Default: 4 for a distilled model, 50 for a base model. */
  steps?: number;
  /** Chooses the start noise: an integer from 0 to 2^53 - 1. Default: a random one. */
  seed?: number;
  /** How far a base model is pushed from the empty prompt. Default: 4. A distilled model ignores it. */
  guidance?: number;
  /** Up to four images to edit or draw from. Each has sides of at least 64 and an aspect ratio of at most 8. */
  images?: readonly ReferenceImage[];
  /** The start noise, `[channels, height / 16, width / 16]`, in place of the seed's. */
  latents?: Float32Array;
  /** The tokens that the prompt is cut or padded to. Default and most: 512. */
  maxSequenceLength?: number;
  /** Called when a step is done; `index` starts at 0. What it throws ends the request. */
  onStep?(step: { index: number; total: number }): void;
  /** Stops the request, queued or running, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** What was made. */
export interface ImageResult {
  image: ImageData;
  /** With the same request, it gives the same image again on this device. */
  seed: number;
}

/** Unlike `instanceof`, this knows objects from another frame. */
function isA(value: unknown, ...classes: string[]): boolean {
  return classes.includes(Object.prototype.toString.call(value).slice('[object '.length, -1));
}

function copyImages(images: unknown): ReferenceImage[] {
  if (!Array.isArray(images) && !isA(images, 'FileList')) throw invalidArgument('images', 'an array', images);
  return Array.from(images as ReferenceImage[], (image, index) => {
    if (isA(image, 'ImageData', 'ImageBitmap', 'Blob', 'File')) return image;
    throw invalidArgument(`images[${index}]`, 'an ImageData, an ImageBitmap or a Blob', image);
  });
}

/** A loaded image model, from `loadImageModel`. */
export class ImageModel {
  readonly #backend: Backend;

  /** @internal */
  constructor(backend: Backend) {
    this.#backend = backend;
  }

  /** Makes one image. Requests run one at a time, in the order of the calls. */
  async generate(request: ImageRequest): Promise<ImageResult> {
    if (typeof request !== 'object' || !request) throw invalidArgument('request', 'an object', request);
    const { images, latents, onStep, signal, ...settings } = request;
    if (onStep != null) checkFunction('onStep', onStep);
    if (latents != null && !isA(latents, 'Float32Array')) throw invalidArgument('latents', 'a Float32Array', latents);
    const options = { signal: checkSignal(signal), onEvent: onStep ?? undefined };
    const job = { json: toJson('request', settings), images: copyImages(images ?? []), latents: latents?.slice() };
    const { width, height, rgba, seed } = await this.#backend.call('generate', job, options);
    return { image: new ImageData(new Uint8ClampedArray(rgba.buffer, 0, rgba.length), width, height), seed };
  }

  /** Frees the model's GPU memory. Pending and later calls reject with `disposed`. A second call does nothing. */
  dispose(): void {
    this.#backend.dispose();
  }

  /** The same as `dispose`, for `using`. */
  [Symbol.dispose](): void {
    this.dispose();
  }
}
