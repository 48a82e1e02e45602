// An image model as an app sees it.

import { checkFunction, checkSignal, copyFields, invalidArgument } from '../arguments.js';
import { HoldfastError } from '../errors.js';
import type { RequestOptions } from './endpoint.js';
import { toJson } from './json.js';
import { Model } from './model.js';
import type { ReferenceImage } from './pictures.js';

const MAX_IMAGES = 4;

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

/** A copy of the pixels as they are now. A request may wait long in line, while the app draws its next picture. */
function snapshot<T>(place: string, value: T): T {
  const bytes = (value as { data?: ArrayBufferView }).data ?? (value as ArrayBufferView);
  if ((bytes.buffer as { detached?: boolean } | undefined)?.detached) {
    throw new HoldfastError('invalid-argument', `${place}: expected data, found a buffer that has been transferred`);
  }
  if (isA(value, 'ImageBitmap') && (value as ImageBitmap).width === 0) {
    throw new HoldfastError('invalid-argument', `${place}: expected an image, found a bitmap that is closed`);
  }
  return isA(value, 'Float32Array') ? ((value as Float32Array).slice() as T) : structuredClone(value);
}

function copyImages(images: unknown): ReferenceImage[] {
  if (!Array.isArray(images) && !isA(images, 'FileList')) throw invalidArgument('images', 'an array', images);
  const { length } = images as ReferenceImage[];
  if (length > MAX_IMAGES) throw invalidArgument('images', `at most ${MAX_IMAGES}`, length);
  return Array.from(images as ReferenceImage[], (image, index) => {
    if (isA(image, 'ImageData', 'ImageBitmap', 'Blob', 'File')) return snapshot(`images[${index}]`, image);
    throw invalidArgument(`images[${index}]`, 'an ImageData, an ImageBitmap or a Blob', image);
  });
}

/** A loaded image model, from `loadImageModel`. */
export class ImageModel extends Model {
  /** Makes one image. Requests run one at a time, in the order of the calls. */
  async generate(request: ImageRequest, options?: RequestOptions): Promise<ImageResult> {
    if (typeof request !== 'object' || !request) throw invalidArgument('request', 'an object', request);
    const { images, latents, onStep = request.onStep, signal, ...settings } = copyFields(request);
    if (onStep != null) checkFunction('onStep', onStep);
    if (latents != null && !isA(latents, 'Float32Array')) throw invalidArgument('latents', 'a Float32Array', latents);
    const signals = [checkSignal(signal), checkSignal(options?.signal)].filter((given) => given !== undefined);
    const call = { signal: signals.length > 1 ? AbortSignal.any(signals) : signals[0], onEvent: onStep ?? undefined };
    const job = {
      json: toJson('request', settings),
      images: copyImages(images ?? []),
      latents: latents == null ? undefined : snapshot('latents', latents),
      optionNames: Object.keys(options ?? {}),
    };
    try {
      const { width, height, rgba, seed } = await this.backend().call('generate', job, call);
      return { image: new ImageData(new Uint8ClampedArray(rgba.buffer, 0, rgba.length), width, height), seed };
    } finally {
      for (const image of job.images) if ('close' in image) image.close();
    }
  }
}
