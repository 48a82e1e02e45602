// What an ImageModel talks to. Jobs and results survive structured cloning, so the other side may be on another thread.

import { HoldfastError } from '../errors.js';
import type { wasm } from '../wasm.js';

/** A reference image. A `Blob` or `File` may have any format that the browser decodes. */
export type ReferenceImage = ImageData | ImageBitmap | Blob;

export interface ImageJob {
  /** The prompt and the numeric settings. */
  json: string;
  images: ReferenceImage[];
  latents?: Float32Array;
}

export interface Pixels {
  width: number;
  height: number;
  rgba: Uint8Array<ArrayBuffer>;
}

export type StepListener = (index: number, total: number) => void;

export interface ImageBackend {
  /** Queues a job. It rejects with what `onStep` throws, or with the signal's reason. */
  generate(job: ImageJob, onStep: StepListener, signal?: AbortSignal): Promise<Pixels & { seed: number }>;
  dispose(): void;
}

function draw(bitmap: ImageBitmap): ImageData {
  const { width, height } = bitmap;
  if (width === 0) throw new Error('the bitmap is closed');
  const context = new OffscreenCanvas(width, height).getContext('2d', { willReadFrequently: true });
  if (!context) throw new Error(`found no room for ${width} x ${height} pixels`);
  context.drawImage(bitmap, 0, 0);
  return context.getImageData(0, 0, width, height);
}

/** Upright sRGB bytes. */
async function decode(image: ReferenceImage): Promise<Pixels> {
  if ('close' in image) return decode(draw(image));
  if ('data' in image && image.data.BYTES_PER_ELEMENT === 1 && image.colorSpace !== 'display-p3') {
    const { width, height, data } = image;
    return { width, height, rgba: new Uint8Array(data.buffer, data.byteOffset, data.length) };
  }
  const bitmap = await createImageBitmap(image);
  try {
    return await decode(bitmap);
  } finally {
    bitmap.close();
  }
}

/** A model in this thread's wasm. */
export class LocalImageBackend implements ImageBackend {
  #handle: wasm.ImageHandle | undefined;
  /** Keeps the model from the garbage collector while it works. */
  readonly #running = new Set<Promise<unknown>>();

  constructor(handle: wasm.ImageHandle) {
    this.#handle = handle;
  }

  async generate(job: ImageJob, onStep: StepListener, signal?: AbortSignal): Promise<Pixels & { seed: number }> {
    if (!this.#handle) throw new HoldfastError('disposed', 'the image model has already been disposed');
    const decoders = job.images.map((image) => () => decode(image));
    const result = this.#handle.generate(job.json, decoders, job.latents, onStep, signal);
    this.#running.add(result);
    try {
      return (await result) as Pixels & { seed: number };
    } finally {
      this.#running.delete(result);
    }
  }

  dispose(): void {
    this.#handle?.free();
    this.#handle = undefined;
  }
}
