// Turns the pictures that an app passes into pixels, with the browser's decoders.

import { invalidArgument } from '../arguments.js';
import { HoldfastError } from '../errors.js';

/** A picture. A `Blob` or `File` may have any format that the browser decodes. */
export type ReferenceImage = StillPicture | HTMLCanvasElement | OffscreenCanvas;

/** A picture that can be sent to a worker. */
export type StillPicture = ImageData | ImageBitmap | Blob;

export interface Pixels {
  width: number;
  height: number;
  rgba: Uint8Array<ArrayBuffer>;
}

/** Unlike `instanceof`, this knows objects from another frame. */
export function isA(value: unknown, ...classes: string[]): boolean {
  return classes.includes(Object.prototype.toString.call(value).slice('[object '.length, -1));
}

export function checkAttached(place: string, bytes: ArrayBufferView | undefined): void {
  if ((bytes?.buffer as { detached?: boolean } | undefined)?.detached) {
    throw new HoldfastError('invalid-argument', `${place}: expected data, found a buffer that has been transferred`);
  }
}

/** A copy of the pixels as they are now. A request may wait long in line, while the app draws its next picture. */
export function snapshot(place: string, picture: unknown): StillPicture {
  if (isA(picture, 'HTMLCanvasElement', 'OffscreenCanvas')) {
    try {
      return draw(picture as OffscreenCanvas);
    } catch (cause) {
      const message = `${place}: expected a canvas with pixels that this page may read: ${String(cause)}`;
      throw new HoldfastError('invalid-argument', message, { cause });
    }
  }
  if (!isA(picture, 'ImageData', 'ImageBitmap', 'Blob', 'File')) {
    throw invalidArgument(place, 'an ImageData, an ImageBitmap, a canvas or a Blob', picture);
  }
  checkAttached(place, (picture as Partial<ImageData>).data);
  if (isA(picture, 'ImageBitmap') && (picture as ImageBitmap).width === 0) {
    throw new HoldfastError('invalid-argument', `${place}: expected an image, found a bitmap that is closed`);
  }
  return structuredClone(picture as StillPicture);
}

export function toImageData({ width, height, rgba }: Pixels): ImageData {
  return new ImageData(new Uint8ClampedArray(rgba.buffer, 0, rgba.length), width, height);
}

function draw(bitmap: ImageBitmap | OffscreenCanvas): ImageData {
  const { width, height } = bitmap;
  if (width === 0 || height === 0) throw new Error('it is empty');
  const context = new OffscreenCanvas(width, height).getContext('2d', { willReadFrequently: true });
  if (!context) throw new Error(`found no room for ${width} x ${height} pixels`);
  context.drawImage(bitmap, 0, 0);
  return context.getImageData(0, 0, width, height);
}

/** Upright sRGB bytes. */
export async function decodePicture(image: StillPicture): Promise<Pixels> {
  if ('close' in image) return decodePicture(draw(image));
  if ('data' in image && image.data.BYTES_PER_ELEMENT === 1 && image.colorSpace !== 'display-p3') {
    const { width, height, data } = image;
    return { width, height, rgba: new Uint8Array(data.buffer, data.byteOffset, data.length) };
  }
  if (!('createImageBitmap' in globalThis)) throw new Error('this host has no image decoder, which browsers have');
  const bitmap = await createImageBitmap(image);
  try {
    return await decodePicture(bitmap);
  } finally {
    bitmap.close();
  }
}
